"""A digest of users' functions: their code, and the values and functions that they refer to.

Compiled code and checkpoints are found by it, so a program that was edited never gets old ones.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hama_ops.engines.fingerprint import ATOMS, Hasher
from hama_ops.engines.shipping import names_in
from hama_ops.programs.sealing import require_sealed
from hama_ops.runtime.ownership import in_library

Visit = Callable[[Any], object]  # sees what the functions use, and may raise
SHORT = 16  # whether two such tuples are one object may differ between runs


def digest_of(*values: Any) -> str:
    """Equal digests mean equal code and values. What cannot be read gets one that never repeats."""
    return _CodeHasher(id).with_members(values) or uuid.uuid4().hex


def sealed_digest(*values: Any) -> str:
    """Equal digests mean equal results. Empty if the functions may reach outside the job."""
    return _CodeHasher(require_sealed).with_members(values)


def run_digest(*values: Any) -> str:
    """For a loop's checkpoints: later runs find them only if the functions are sealed."""
    return sealed_digest(*values) or uuid.uuid4().hex


def references(function: FunctionType) -> dict[str, Any]:
    """What a function uses from outside itself, by name. A module's members are `module.name`."""
    names = names_in(function.__code__)
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    found |= _cells(function)
    for prefix, module in list(found.items()):
        if isinstance(module, ModuleType) and not in_library(module):
            found |= {f"{prefix}.{n}": vars(module)[n] for n in names if n in vars(module)}
    return found


def _cells(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


class _CodeHasher(Hasher):
    """Pickle reaches into every object. The code that it would merely name is spelled out."""

    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self._visit = visit
        self._data: set[type] = set()  # kinds that need no second look
        self._names: set[str] = set()
        self._unread: dict[str, dict[str, Any]] = {}  # of each user's module

    def with_members(self, values: Any) -> str:
        return self.digest(chain([values], iter(self._further_members, [])))

    def _further_members(self) -> list[Any]:
        """Those of users' modules that any code so far names: a module may be passed around."""
        return [
            (module, name, members.pop(name))
            for module, members in self._unread.items()
            for name in sorted(members.keys() & self._names)
        ]

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS or (kind is tuple and len(value) < SHORT):
            return None
        if again := self.repeat(value):
            return again
        if kind in self._data:
            return None
        self._visit(value)
        if isinstance(value, frozenset | set):
            return [type(value).__name__, sorted(value, key=repr)]
        if isinstance(value, CodeType):
            self._names.update(value.co_names, (c for c in value.co_consts if type(c) is str))
            code = value.co_code, value.co_exceptiontable
            return [code, value.co_names, value.co_varnames, value.co_consts]
        if isinstance(value, ModuleType):
            if not in_library(value):
                members = {n: m for n, m in vars(value).items() if not n.startswith("__")}
                self._unread.setdefault(value.__name__, members)
            return ["module", value.__name__]
        if isinstance(value, property | cached_property | classmethod | staticmethod):
            return [getattr(value, name, None) for name in ("fget", "fset", "func", "__func__")]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # by a cache, or by numba
            if in_library(sys.modules.get(kind.__module__)):
                return [kind.__name__, value.__wrapped__]
            return [kind, vars(value)]
        if not callable(value):
            self._data.add(kind)
        return None

    def _definition(self, value: FunctionType | type) -> list[Any]:
        name = value.__module__, value.__qualname__
        ours = not in_library(sys.modules.get(value.__module__))
        if isinstance(value, type):
            members = {n: m for n, m in vars(value).items() if ours and _matters(n, m)}
            return [name, value.__bases__ if ours else (), members]
        if ours and not in_library(sys.modules.get(value.__globals__.get("__name__", ""))):
            defaults = value.__defaults__, value.__kwdefaults__
            return [value.__code__, defaults, vars(value), references(value)]
        # A decorator of a library may hold the user's function.
        return [name, _cells(value) if ours or "<locals>" in name[1] else None]


def _matters(name: str, member: Any) -> bool:
    is_code = isinstance(member, FunctionType | classmethod | staticmethod)
    return is_code or not name.startswith(("__", "_abc_"))
