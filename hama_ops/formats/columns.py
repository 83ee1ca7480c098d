"""The one rule for what a table's columns are for. docs/formats.md states it under Tables."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pyarrow as pa

from hama_ops.formats.cells import is_number
from hama_ops.formats.table import Table, is_numeric

Pairs = Sequence[tuple[Collection[str], Collection[str]]]

_SOURCES = ("src", "source", "from", "origin", "node1", "vertex1", "id1")
_TARGETS = ("dst", "dest", "target", "tgt", "to", "destination", "node2", "vertex2", "id2")
_ENDS: Pairs = (
    (_SOURCES, _TARGETS),
    (["row", "rows"], ["column", "col", "columns", "cols"]),
    ([":start"], [":end"]),
    (["caller"], ["callee"]),
    (["follower"], ["followee", "followed"]),
    (["sender"], ["receiver", "recipient"]),
)
_TIMES = {"epoch", "ts", "dt", "year", "month", "week", "day", "hour", "period", "valid", "active"}
_TIMES |= {"time", "timestamp", "datetime", "date", "effective", "created", "updated", "modified"}
_TIMES |= {"since", "until", "when"}
_AMOUNTS = ("weight", "weights", "cost", "distance", "length", "value")
_ROW_NUMBERS = ("id", "index", "row", "edge", "link", "key")


@dataclass(frozen=True)
class Roles:
    """Two columns that place an edge or an entry, and one that measures it."""

    options: tuple[str, str, str]
    pairs: Pairs  # the usual names of the first two
    amounts: Sequence[str]  # and of the third


EDGE = Roles(("source", "target", "weight"), _ENDS, _AMOUNTS)
ENTRY = Roles(
    ("row", "column", "value"),
    (*_ENDS, (["i"], ["j"])),
    ("value", "val", "values", "data", "weight", "rating", "score", "count", "v", "x"),
)


def _plain(name: str) -> str:
    """Without letter case, punctuation, or the type that Neo4j puts after a name."""
    return re.sub(r"[\W_]|:(int|long|short|float|double)$", "", name.lower())


def key(name: str) -> str:
    """`Source_ID`, `FromNodeId` and Neo4j's `:START_ID(Person)` are source, from and :start."""
    if neo4j := re.search(r"(?i)(:start|:end)_id\b", name):
        return neo4j[1].lower()
    return re.sub(r"(?<=.)(node|vertex)?(id|index|idx)?$", "", _plain(name))


def find(names: Sequence[str], known: Collection[str]) -> int | None:
    """The column with the first of the known names that occurs."""
    keys = [key(name) for name in names]
    return next((keys.index(name) for name in known if name in keys), None)


def _words(name: str) -> tuple[str, ...]:
    return tuple(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)))


def is_id(name: str) -> bool:
    """Whether a column is named like `user_id` or `movieId`."""
    return bool(re.search(r"[_ .](id|Id|ID)$|[a-z]I[dD]$", name))


def _is_time(name: str) -> bool:
    words = _words(name)
    joined = re.search(r"(time|stamp|(?<!candi)date|seen)$", _plain(name))  # as in starttime
    return bool(joined) or not _TIMES.isdisjoint(words) or words[1:][-1:] in (("at",), ("on",))


def _is_key(name: str) -> bool:
    named = re.search(r"(?<!pa)(?<!b)ids?$|(key|index|idx)$", _plain(name))
    return bool(named) or _words(name)[-1:] in (("id",), ("port",), ("code",), ("no",))


def usual_pairs(names: Sequence[str], pairs: Pairs, affixed: bool = True) -> list[tuple[int, int]]:
    """Columns with the usual names, or else that differ in one, as `from_user` and `to_user` do."""
    keys = list(enumerate(map(key, names)))
    found = [
        (first, second)
        for pair in pairs
        for first, second in product(*([k for k, key in keys if key in side][:9] for side in pair))
    ]
    if found or not affixed:
        return found
    places = {_words(name): k for k, name in enumerate(names) if not _is_time(name)}
    return [
        (k, places[other])
        for words, k in places.items()
        for at in range(len(words))
        if words[at] in _SOURCES
        for other in ((*words[:at], end, *words[at + 1 :]) for end in _TARGETS)
        if other in places
    ]


def is_header(roles: Roles, choices: Sequence[Any], names: Sequence[str]) -> bool:
    """Whether a row of text has the usual names, or one that an option gives."""
    named = {c.casefold() for c in choices if isinstance(c, str) and not c.isdecimal()}
    if not named.isdisjoint(map(str.casefold, names)):
        return True
    ids = len(names) > 1 and all(map(is_id, names[:2]))
    return ids or (len(names) <= 200 and bool(usual_pairs(names, roles.pairs)))


def headless_ends(choices: Sequence[Any]) -> list[int]:
    """The columns that hold the ids if a table has no header."""
    return [int(c) - 1 if str(c).isdecimal() else k for k, c in enumerate(choices[:2])]


def assign(table: Table, roles: Roles, choices: Sequence[Any]) -> tuple[list[int], str]:
    """The places of the two ends and of any amount, and the question if that is in doubt.

    `choices` are the three options. The last may be False, for no amount.
    """
    first, second, amount = chosen = [
        None if isinstance(choice, bool | None) else table.column(choice, option)
        for choice, option in zip(choices, roles.options, strict=True)
    ]
    if len({*chosen} - {None}) < 3 - chosen.count(None):
        raise table.error(
            "the {}, {} and {} options must name different columns".format(*roles.options)
        )
    # A folder for each day holds no end, and does not make a table of three columns one of four.
    columns = [k for k in table.data if not (k in table.unplaced and _is_time(table.names[k]))]
    usual = [k for k in range(table.width) if _plain(table.names[k]) in roles.amounts]
    usual = [k for k in usual if k not in chosen]
    usual = [k for k in usual if _plain(table.names[k]) == roles.amounts[0]] or usual
    if amount is None and len(usual) == 1 and len(columns) + table.width - len(table.data) > 2:
        amount = usual[0]
    if first is None or second is None:
        first, second = _ends(table, roles, columns, amount, first, second)
    ends, spare = [first, second], [k for k in columns if k not in (first, second)]
    if choices[2] is False or amount is not None:
        return ends if choices[2] is False or amount is None else [*ends, amount], ""
    if spare and (len(spare) == 1 or not table.headed) and _is_third(table, ends, spare[0]):
        return [*ends, spare[0]], ""
    if not any(_may_measure(table, k) for k in spare):
        return ends, ""
    option = roles.options[2]
    remedy = f"set the {option} option to one, or pass {option}=False (--{option} none)"
    return ends, str(table.question(f"it is not clear which column holds the {option}s", remedy))


def _ends(
    table: Table,
    roles: Roles,
    columns: list[int],
    amount: int | None,
    first: int | None,
    second: int | None,
) -> tuple[int, int]:
    names, given = table.names, {first, second} - {None}
    pairs = [pair for pair in usual_pairs(names, roles.pairs) if {*pair} >= given]
    pairs = [pair for pair in pairs if amount not in pair]
    if not given and roles is EDGE:  # as in payer_id,payee_id,from_bank,to_bank
        pairs = [
            p for p in pairs if sum(map(is_id, names[: min(p)])) < 2 or _side(roles, names[p[0]])
        ]
    rest = [k for k in columns if k != amount]
    if len(rest) < 2 and not pairs:
        remedy = "set the separator option" if table.separator else "add one"
        raise table.question("two columns of ids are needed", remedy)
    if not pairs and _are_placed(table, roles, columns, rest) and {*rest[:2]} >= given:
        sides = [_side(roles, names[k]) for k in rest[:2]]
        pairs = [(rest[1], rest[0]) if sides[0] > sides[1] else (rest[0], rest[1])]
    if len(pairs) != 1:
        one, other, _ = roles.options
        doubt = f"it is not clear which columns are the {one} and the {other}"
        raise table.question(doubt, f"set the {one} option and the {other} option")
    start, end = pairs[0]
    return (end, start) if first == end or second == start else (start, end)


def _side(roles: Roles, name: str) -> int:
    """-1 for a usual name of the first end, 1 for one of the second, else 0."""
    return sum((key(name) in second) - (key(name) in first) for first, second in roles.pairs)


def _are_placed(table: Table, roles: Roles, columns: list[int], rest: list[int]) -> bool:
    """Whether the first two of the `rest` are the ends: nothing says otherwise, and no more fit."""
    aside = (*table.index, *table.outer)
    if any(k in table.unplaced for k in rest) or any(table.names[k] for k in aside):
        return False
    if _is_amount(table, rest[0]) != _is_amount(table, rest[1]):
        return False
    if len(rest) == 2 or not table.headed:
        return True
    one, two, three = (table.names[k] for k in rest[:3])
    numbered = _is_time(one) or _is_time(two) or key(one) in _ROW_NUMBERS
    rival = (is_id(two) and is_id(three)) or _side(roles, three)
    return len(columns) == 3 and not (numbered or rival)


def _is_amount(table: Table, k: int) -> bool:
    """Whether a column is named as a weight, or holds numbers of which some have fractions."""
    cells = table.sample(k)
    fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]0*", cell) for cell in cells)
    named = _plain(table.names[k]) in (*_AMOUNTS, "rating", "score", "count")
    return named or (fractions and all(map(is_number, cells)))


def _is_third(table: Table, ends: list[int], k: int) -> bool:
    """Whether a column follows the ends, holds numbers, and is not named as a time or a key."""
    order = [place for place in table.data if place not in table.unplaced]
    if k not in order or {*order[: order.index(k)]} != {*ends} & {*order}:
        return False
    return not (_is_time(table.names[k]) or _is_key(table.names[k])) and table.has_numbers(k)


def _may_measure(table: Table, k: int) -> bool:
    """A column of words does not, but one of strings may hold numbers."""
    if not table.is_text(k):
        return is_numeric(kind := table.type(k)) or pa.types.is_temporal(kind)
    return not any(cells := table.sample(k)) or any(re.match(r"\W*\d", cell) for cell in cells)
