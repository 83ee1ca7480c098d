"""`.loc`, of tables and of labelled matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from hama_ops.errors import InputError


class NotFound(InputError, KeyError):
    """An id, a label or a column's name is not there."""

    __str__ = InputError.__str__  # KeyError would put the message in quotes


class Locator:
    """What `.loc` gives: it takes ids or labels in square brackets.

    Examples
    --------
    >>> hama.degrees(ws.graph(["a", "a"], ["b", "c"])).loc["a"]
    2
    """

    __iter__ = None  # or Python would ask for the ids 0, 1, 2, ...

    def __init__(self, locate: Callable[[Any], Any]) -> None:
        self._locate = locate

    def __getitem__(self, key: Any) -> Any:
        return self._locate(key)


def is_all(key: Any) -> bool:
    if isinstance(key, slice) and key != slice(None):
        raise InputError("loc takes no range: give a list, or a mask")
    return isinstance(key, slice)


def is_several(key: Any) -> bool:
    return isinstance(key, Iterable) and not isinstance(key, str | bytes)


def listed(key: Any) -> list[Any]:
    """One id or several, as Python's values."""
    if not is_several(key):
        return [key]
    for name in ("to_pylist", "tolist"):
        if hasattr(key, name):
            return getattr(key, name)()
    return list(key)
