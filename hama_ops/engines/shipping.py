"""Getting users' functions to the workers as they are in the driver now.

Pickle sends a function of an importable module by name, and a worker would run the version that it
imported once, without what the user has edited or set since. So functions travel as code, with
the values that they use. Classes go by name, as their instances must, and a worker reloads their
module when its file has changed.
"""

from __future__ import annotations

import importlib
import io
import marshal
import os
import pickle
import sys
import uuid
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import psutil

from hama_ops.errors import InputError
from hama_ops.runtime.ownership import in_library

_PROCESS = uuid.uuid4().hex
_loaded: dict[str, float] = {}  # when each module's file was written, as of its last reload


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code, or a function inside it, names."""
    inner = [names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return sorted(set(code.co_names).union(*inner))


def _is_importable(name: Any) -> bool:
    """Whether it is a user's module that a worker would import."""
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    sent = cloudpickle.list_registry_pickle_by_value()
    return module is not None and not in_library(module) and name not in sent


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, members: set[str]) -> None:
        super().__init__(stream)
        self.members = members  # what a copy of a module holds
        self.names: set[str] = set()
        self.imports: dict[str, None] = {}
        self.copies_modules = False

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which a traceback needs
            self.names.update(names_in(value))
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is ModuleType and _is_importable(value.__name__):
            self.copies_modules, wanted = True, {"__file__", *self.members}
            copied = {name: member for name, member in vars(value).items() if name in wanted}
            return ModuleType, (value.__name__,), copied | {"__getattr__": _lookup(value)}
        if callable(value) and _is_importable(home := getattr(value, "__module__", None)):
            if type(value) is FunctionType and not is_wrapper(value):
                return self._dynamic_function_reduce(value)
            self.imports[str(home)] = None
        return super().reducer_override(value)


def is_wrapper(function: FunctionType) -> bool:
    """Whether a library's decorator made it, and only its name is the user's."""
    return in_library(sys.modules.get(function.__globals__.get("__name__", "")))


def _lookup(module: ModuleType) -> Any:
    return partial(_imported, module.__name__)


def _imported(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(module), name)


def _dump(value: Any) -> tuple[list[str], bytes]:
    """The users' modules that it needs, and its pickle."""
    members: set[str] = set()
    while True:  # a module's members may name further members
        pickler = _Pickler(stream := io.BytesIO(), members)
        pickler.dump(value)
        if not pickler.copies_modules or pickler.names <= members:
            return list(pickler.imports), stream.getvalue()
        members = members | pickler.names


def _refresh(name: str) -> None:
    module = sys.modules.get(name) or importlib.import_module(name)
    with suppress(OSError):
        written = os.stat(module.__file__ or "").st_mtime
        if written > _loaded.setdefault(name, psutil.Process().create_time()):
            _loaded[name] = written
            importlib.reload(module)


class Portable:
    """Holds users' functions."""

    def __getstate__(self) -> tuple[str, list[str], bytes]:
        return _PROCESS, *_dump(vars(self))

    def __setstate__(self, state: tuple[str, list[str], bytes]) -> None:
        process, imports, data = state
        for name in imports if process != _PROCESS else ():
            _refresh(name)
        vars(self).update(pickle.loads(data))


def require_portable(name: str, value: Any) -> None:
    """Refuse what cannot be sent to a worker, in better words than Dask's."""
    try:
        _dump(value)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to the workers ({error}): it must not refer to a workspace, "
            "a lock or an open file; open those inside it"
        ) from error
