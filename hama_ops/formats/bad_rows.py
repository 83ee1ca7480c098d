"""Rows that `on_bad_rows="skip"` leaves out: how many there were, and the first few."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from hama_ops.errors import InputError

SHOWN = 5
OnBadRows = Literal["error", "skip"]


@dataclass(frozen=True)
class BadRows:
    """The rows that were skipped while a table was read.

    Attributes
    ----------
    count : int
        How many there were.
    first : tuple of str
        The file, the line and the fault of up to five.

    Examples
    --------
    >>> ws.graph(["a", None], ["b", "c"], on_bad_rows="skip").bad_rows
    BadRows(count=1, first=('the frame, row 2: column 1 is empty or NaN',))
    """

    count: int = 0
    first: tuple[str, ...] = ()

    @classmethod
    def of(cls, parameters: dict[str, Any]) -> BadRows:
        """Internal: from the parameters of a lineage."""
        listed = parameters.get("bad_rows", {})
        return cls(listed.get("count", 0), tuple(listed.get("first", ())))


NONE = BadRows()


def skips(on_bad_rows: str | None) -> bool:
    if on_bad_rows not in (None, "error", "skip"):
        raise InputError(f"the on_bad_rows option must be error or skip, not {on_bad_rows!r}")
    return on_bad_rows == "skip"


def in_turn(found: Iterable[BadRows]) -> BadRows:
    """Those of pieces that follow each other."""
    found = list(found)
    first = [message for some in found for message in some.first]
    return BadRows(sum(some.count for some in found), tuple(first[:SHOWN]))


def interleaved(one: BadRows, other: BadRows) -> BadRows:
    """Those that two checks found in one piece."""
    first = sorted(one.first + other.first, key=_line)
    return BadRows(one.count + other.count, tuple(first[:SHOWN]))


def _line(message: str) -> list[int]:
    return list(map(int, re.findall(r", (?:line|row) (\d+): ", message)))
