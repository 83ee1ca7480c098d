"""What a table's columns are for, going by their names. Files and data frames are read alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from hama_ops.errors import InputError
from hama_ops.formats.sources import quoted

SOURCES = ("src", "source", "from", "origin", "node1", "vertex1", "id1")
TARGETS = ("dst", "dest", "target", "tgt", "to", "destination", "node2", "vertex2", "id2")
WEIGHTS = ("weight", "weights", "cost", "distance", "length", "value")
_OWN_NUMBERS = ("id", "index", "edge", "unnamed0")
# With these, `from` and `to` bound a span.
_SPANS = {"valid", "active", "effective", "period", "range", "age", "year", "month", "week", "day"}
_SPANS |= {"hour", "date", "time", "datetime", "timestamp", "ts", "dt"}


def key(name: str) -> str:
    """A column's name without what varies: `Source_ID` and `FromNodeId` are source and from."""
    return re.sub(r"(?<=.)(node|vertex)?(id|index|idx)?$", "", re.sub(r"[\W_]", "", name.lower()))


def is_id(name: str) -> bool:
    """Whether a column is named like `user_id` or `movieId`."""
    return bool(re.search(r"[_ ](id|Id|ID)$|[a-z]I[dD]$", name))


def numbers_rows(name: str) -> bool:
    return key(name) in _OWN_NUMBERS


def find(names: Sequence[str] | None, known: Collection[str]) -> int | None:
    """The column with the first of the known names that occurs."""
    keys = [key(name) for name in names or ()]
    return next((keys.index(name) for name in known if name in keys), None)


def _words(name: str) -> tuple[str, ...]:
    return tuple(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)))


def is_time(name: str) -> bool:
    return not _SPANS.isdisjoint(_words(name))


def end_pairs(names: Sequence[str] | None) -> Iterator[tuple[int, int]]:
    """Columns that differ in one word, as `from_user` and `to_user` do."""
    places = {_words(name): k for k, name in enumerate(names or ())}
    for words, k in places.items():
        for at in (at for at, word in enumerate(words) if word in SOURCES and len(words) > 1):
            for end in TARGETS:
                if (other := (*words[:at], end, *words[at + 1 :])) in places:
                    yield k, places[other]


def edge_places(
    names: Sequence[str] | None,
    width: int,
    chosen: dict[str, int],
    weighted: bool,
    has_numbers: Callable[[int], bool],
    error: Callable[[str], InputError] = InputError,
    ordered: bool = True,
) -> list[int]:
    """The places of the source, the target and any weight, of which the user has chosen some.

    Unless the columns are `ordered`, only their names can tell the ends.
    """

    def unclear() -> InputError:
        listed = ", ".join(map(quoted, [name for name in names or () if name][:12]))
        return error(
            f"it is not clear which of {listed} are an edge's ends; "
            "set the source option and the target option"
        )

    places = dict(chosen)
    if len(set(places.values())) < len(places):
        raise error("the source, target and weight options must name different columns")
    pairs = list(end_pairs(names))
    for role, other in (("source", "target"), ("target", "source")):
        partners = {k for pair in pairs if chosen.get(role) in pair for k in pair}
        if partners := partners - {*places.values()}:
            places.setdefault(other, min(partners))
    for role, known in (("source", SOURCES), ("target", TARGETS), ("weight", WEIGHTS)):
        k = find(names, known)
        if role not in places and k is not None and k not in places.values():
            places[role] = k
    missing = [role for role in ("source", "target") if role not in places]
    if names and pairs and missing and not chosen.keys() & {"source", "target"}:
        pair = pairs[0]
        # One end by itself may be no end, such as a `source` that tells where a row is from.
        if len(missing) == 1 or _has_rivals(names, pair) or places.get("weight") in pair:
            raise unclear()
        places["source"], places["target"], missing = *pair, []
    free = [k for k in range(width) if (not names or names[k]) and k not in places.values()]
    if len(free) < len(missing):
        role = missing[len(free)]
        raise error(f"an edge needs a column for its {role}; set the {role} option")
    if names and _are_unlikely_ends([names[k] for k in free], len(missing)):
        raise unclear()
    if missing and not ordered:
        raise unclear()
    places.update((role, free.pop(0)) for role in missing)
    ends = [places["source"], places["target"]]
    if not weighted or "weight" in places:
        return [*ends, places["weight"]] if weighted else ends
    if names:
        free = [k for k in free if not is_id(names[k]) and not numbers_rows(names[k])]
    else:  # a column in front of the ends is the edge's own number
        free = [k for k in free if k > min(ends)]
    if (weight := next(filter(has_numbers, free), None)) is None:
        return ends
    of_an_end = names and _is_of_an_end(names[weight])
    if of_an_end or not ordered or weight != free[0] or weight < min(ends):
        name = quoted(names[weight]) if names else f"column {weight + 1}"
        raise error(f"{name} may hold the weights; set the weight option, or turn weights off")
    return [*ends, weight]


def _is_of_an_end(name: str) -> bool:
    """As `source_port` and `valid_from` are, but not `days_to_ship` or `distance_to_target`."""
    words = _words(name)
    return {"from", "to"}.isdisjoint(words[1:-1]) and not {*SOURCES, *TARGETS}.isdisjoint(words)


def _has_rivals(names: Sequence[str], pair: tuple[int, int]) -> bool:
    """Whether two other columns may be the ends: ids before the pair, or any beside a span."""
    if is_time(names[pair[0]]):
        return sum(map(bool, names)) - len(pair) > 1
    return sum(is_id(name) and not numbers_rows(name) for name in names[: min(pair)]) > 1


def _are_unlikely_ends(names: Sequence[str], count: int) -> bool:
    """Whether the first `count` columns number the rows, or later ones look as much like ids."""
    if not 0 < count < len(names):
        return False
    numbered = any(map(numbers_rows, names[:count])) or all(map(is_id, names[: count + 1]))
    return numbered or sum(map(is_id, names[:count])) < count <= sum(map(is_id, names))
