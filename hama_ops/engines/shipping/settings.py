"""The small, plain globals of a user's module, of which workers get the driver's values."""

from __future__ import annotations

import dataclasses
import pickle
from argparse import Namespace
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import reduce
from pathlib import PurePath
from types import ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

MOST_ITEMS = 10_000
MOST_BYTES = 1 << 20  # of its texts and arrays
CONTAINERS = list, tuple, set, frozenset, dict
_SCALARS = type(None), bool, int, float, complex, range, Decimal, Fraction
_TEXTS = str, bytes, np.str_
_VALUES = PurePath, Enum, date, time, timedelta, np.number, np.bool, np.datetime64
_ABSENT = object()


def pickled(value: Any) -> bytes | None:
    """None unless the value is a setting."""
    items, size = [value], 0
    for item in items:  # which grows
        inner = _inside(item)
        size += _size(item)
        if inner is None or len(items) + len(inner) > MOST_ITEMS or size > MOST_BYTES:
            return None
        items += [*inner, *inner.values()] if type(inner) is dict else inner
    return cloudpickle.dumps(value)


def _size(value: Any) -> int:
    if type(value) is np.ndarray:
        return value.nbytes
    return len(value) if type(value) in _TEXTS else 0


def _inside(value: Any) -> Any:
    """The container of what a plain value holds, or None for any other value."""
    kind = type(value)
    if kind in CONTAINERS or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return value
    if kind in _SCALARS or kind in _TEXTS or issubclass(kind, _VALUES):
        return ()
    if kind is np.ndarray:
        return None if value.dtype.hasobject else ()
    if kind in (SimpleNamespace, Namespace):
        return vars(value)
    if dataclasses.is_dataclass(kind):
        fields = (getattr(value, field.name, None) for field in dataclasses.fields(kind))
        return [*fields, getattr(value, "__dict__", None)]
    return None


def put(module: ModuleType, path: str, data: bytes | None) -> None:
    """Set `NAME` or `Class.NAME`. Without data, it is again what the module's file made it."""
    applied = vars(module).setdefault("__hama_settings__", {})
    before, own = applied.get(path, (None, _ABSENT))
    if data == before:  # so a cache that a function fills stays
        return
    *classes, name = path.split(".")
    owner = reduce(getattr, classes, module)
    found = vars(owner).get(name, _ABSENT)
    value = own if data is None else pickle.loads(data)
    applied[path] = data, found if before is None else own
    if value is _ABSENT:
        delattr(owner, name)
    elif data is None or pickled(found) != data:  # an equal one stays: other names may share it
        setattr(owner, name, value)
