"""Keeps a worker's copies of a user's modules in step with the driver's.

Pickle only names a function of an importable module. A worker would run the version that it
imported once, without what the user has reloaded or set since.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import psutil

from hama_ops.runtime.ownership import in_library

SETTING_ITEMS = 10_000
SETTING_LENGTH = 1 << 20  # of a text
STAMP = "hama_written"
_SCALARS = type(None), bool, int, float, complex
_WRAPPED = "__wrapped__", "__func__", "fget", "func"
_CONTAINERS = list, tuple, set, frozenset, dict

_lock = threading.RLock()
_fresh_since = psutil.Process().create_time()  # all of the user's modules were imported after this
_applied: dict[tuple[str, str], bytes] = {}


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code, or a function inside it, names."""
    inner = [names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return sorted(set(code.co_names).union(*inner))


def users_module(name: Any) -> ModuleType | None:
    """The module of that name, if it is the user's and not the script itself."""
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return module if isinstance(module, ModuleType) and not in_library(module) else None


def send_if_hidden(module: ModuleType) -> None:
    """One that was loaded from a path, as Airflow loads a DAG, has to travel whole."""
    top = module.__name__.partition(".")[0]
    if not _findable(top, tuple(sys.path)):
        cloudpickle.register_pickle_by_value(sys.modules.get(top, module))


@lru_cache(256)
def _findable(name: str, _path: tuple[str, ...]) -> bool:
    return any(finder.find_spec(name, None) for finder in sys.meta_path)


def _travels(name: str) -> bool:
    whole = cloudpickle.list_registry_pickle_by_value()
    return any(f"{name}.".startswith(f"{package}.") for package in whole)


@dataclass
class Survey:
    """What the driver has of the modules that some functions use."""

    written: float = 0.0  # the time of the user's newest file, when these were last loaded
    folders: set[str] = field(default_factory=set)  # to import them from
    settings: dict[tuple[str, str], bytes] = field(default_factory=dict)  # small, plain globals

    @classmethod
    def of(cls, used: Iterable[Any]) -> Survey:
        survey, names, modules = cls(), set[str](), dict[str, ModuleType]()
        waiting, seen = list(used), dict[int, Any]()
        while waiting:
            while waiting:
                if id(value := waiting.pop()) not in seen:
                    seen[id(value)] = value
                    waiting += _follow(value, names, modules)
            for home, module in modules.items():
                for name in names & vars(module).keys():
                    if not _is_setting(member := vars(module)[name]):
                        waiting += [] if id(member) in seen else [member]
                    elif not (name.startswith("__") or _travels(home)):
                        survey.settings[home, name] = pickle.dumps(member)
        for name, module in modules.items():
            if (spec := module.__spec__) and spec.origin and not _travels(name):
                if STAMP not in vars(spec):  # a reload makes a new one
                    vars(spec)[STAMP] = max(map(_written, _users_files().values()), default=0.0)
                survey.written = max(survey.written, vars(spec)[STAMP])
                depth = name.count(".") + hasattr(module, "__path__")
                survey.folders.update(map(str, Path(spec.origin).parents[depth : depth + 1]))
        return survey

    def apply(self) -> None:
        """On a worker, before the functions are unpickled."""
        with _lock:
            sys.path += [f for f in sorted(self.folders) if f not in sys.path and os.path.isdir(f)]
            if self.written > _fresh_since:
                _forget_modules(self.written)
            for (home, name), data in self.settings.items():
                if _applied.get((home, name)) != data:  # so a cache that a function fills stays
                    _applied[home, name], module = data, importlib.import_module(home)
                    if not _same(vars(module).get(name), data):
                        setattr(module, name, pickle.loads(data))


def _follow(value: Any, names: set[str], modules: dict[str, ModuleType]) -> Iterable[Any]:
    """Note the value's module and the names in its code, and give what else it leads to."""
    if type(value) in _CONTAINERS:
        items = value.values() if type(value) is dict else value
        return filter(callable, islice(items, SETTING_ITEMS))
    is_module = isinstance(value, ModuleType)
    home = value.__name__ if is_module else getattr(value, "__module__", None)
    if module := users_module(home):
        modules[module.__name__] = module
    further: list[Any] = list(filter(callable, (_own(value, name) for name in _WRAPPED)))
    if isinstance(value, FunctionType) and (module or home == "__main__"):
        names.update(named := names_in(value.__code__))
        further += filter(None, map(users_module, named))  # it may import them itself
    elif module and isinstance(value, type):
        further += [*value.__bases__, *vars(value).values()]
    elif module:
        further.append(type(value))
    return further


def _users_files() -> dict[str, str]:
    """The sources of the user's modules that this process has imported."""
    modules = {name: users_module(name) for name in list(sys.modules)}
    files = {name: str(vars(module).get("__file__")) for name, module in modules.items() if module}
    return {name: file for name, file in files.items() if not file.endswith(".so")}


def _written(file: str) -> float:
    return os.path.getmtime(file) if os.path.exists(file) else 0.0


def _forget_modules(written: float) -> None:
    """All of the user's, since one may hold names that it imported from another."""
    global _fresh_since
    _fresh_since = written
    _applied.clear()
    for name in _users_files():
        del sys.modules[name]
    importlib.invalidate_caches()


def _own(value: Any, name: str) -> Any:
    """An attribute, without waking a proxy's `__getattr__`."""
    with suppress(AttributeError, TypeError):
        return object.__getattribute__(value, name)


def _same(value: Any, data: bytes) -> bool:
    return _is_setting(value) and repr(value) == repr(pickle.loads(data))


def _is_setting(value: Any) -> bool:
    items = [value]
    for item in items:  # which grows
        if type(item) in _CONTAINERS:
            if len(items) + len(item) > SETTING_ITEMS:
                return False
            items += [*item, *item.values()] if type(item) is dict else item
        elif type(item) in (str, bytes):
            if len(item) > SETTING_LENGTH:
                return False
        elif type(item) not in _SCALARS and not isinstance(item, Path):
            return False
    return True
