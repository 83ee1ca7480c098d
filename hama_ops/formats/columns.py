"""What a table's columns are for, going by their names. Files and data frames are read alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from hama_ops.errors import InputError
from hama_ops.formats.sources import quoted

SOURCES = ("src", "source", "from", "origin", "node1", "vertex1", "id1")
TARGETS = ("dst", "dest", "target", "tgt", "to", "destination", "node2", "vertex2", "id2")
WEIGHTS = ("weight", "weights", "cost", "distance", "length", "value")
_OWN_NUMBERS = ("id", "index", "edge", "unnamed0")


def key(name: str) -> str:
    """A column's name without what varies: `Source_ID` and `FromNodeId` are source and from."""
    return re.sub(r"(?<=.)(node|vertex)?(id|index|idx)?$", "", re.sub(r"[\W_]", "", name.lower()))


def is_id(name: str) -> bool:
    """Whether a column is named like `user_id` or `movieId`."""
    return bool(re.search(r"[_ ](id|Id|ID)$|[a-z]I[dD]$", name))


def find(names: Sequence[str] | None, known: Collection[str]) -> int | None:
    """The column with the first of the known names that occurs."""
    keys = [key(name) for name in names or ()]
    return next((keys.index(name) for name in known if name in keys), None)


def find_ends(names: Sequence[str] | None) -> tuple[int, int] | None:
    """Two columns that differ in one word, as `from_user` and `to_user` do."""
    places = {
        tuple(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name))): k
        for k, name in enumerate(names or ())
    }
    for words, k in places.items():
        for at in (at for at, word in enumerate(words) if word in SOURCES and len(words) > 1):
            for end in TARGETS:
                if (other := (*words[:at], end, *words[at + 1 :])) in places:
                    return k, places[other]
    return None


def edge_places(
    names: Sequence[str] | None,
    width: int,
    chosen: dict[str, int],
    weighted: bool,
    has_numbers: Callable[[int], bool],
    error: Callable[[str], InputError] = InputError,
) -> list[int]:
    """The places of the source, the target and any weight, of which the user has chosen some."""
    places = dict(chosen)
    if len(set(places.values())) < len(places):
        raise error("the source, target and weight options must name different columns")
    for role, known in (("source", SOURCES), ("target", TARGETS), ("weight", WEIGHTS)):
        k = find(names, known)
        if role not in places and k is not None and k not in places.values():
            places[role] = k
    missing = [role for role in ("source", "target") if role not in places]
    if len(missing) == 2 and (pair := find_ends(names)):
        places["source"], places["target"], missing = *pair, []
    free = [k for k in range(width) if (not names or names[k]) and k not in places.values()]
    if len(free) < len(missing):
        role = missing[len(free)]
        raise error(f"an edge needs a column for its {role}; set the {role} option")
    if names and _are_unlikely_ends(left := [names[k] for k in free], len(missing)):
        raise error(
            f"it is not clear which of {', '.join(map(quoted, left[:12]))} are an edge's ends; "
            "set the source option and the target option"
        )
    places.update((role, free.pop(0)) for role in missing)
    ends = [places["source"], places["target"]]
    if not weighted or "weight" in places:
        return [*ends, places["weight"]] if weighted else ends
    if names:
        free = [k for k in free if not is_id(names[k]) and key(names[k]) not in _OWN_NUMBERS]
    else:  # a column in front of the ends is the edge's own number
        free = [k for k in free if k > min(ends)]
    if (weight := next(filter(has_numbers, free), None)) is None:
        return ends
    if weight != free[0] or weight < min(ends):
        name = quoted(names[weight]) if names else f"column {weight + 1}"
        raise error(f"{name} may hold the weights; set the weight option, or turn weights off")
    return [*ends, weight]


def _are_unlikely_ends(names: Sequence[str], count: int) -> bool:
    """Whether the first `count` columns number the rows, or later ones look more like ids."""
    if not 0 < count < len(names):
        return False
    numbered = any(key(name) in _OWN_NUMBERS for name in names[:count])
    return numbered or sum(map(is_id, names[:count])) < count <= sum(map(is_id, names))
