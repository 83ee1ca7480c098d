"""Picklers that write users' functions, classes and modules by value."""

from __future__ import annotations

import dataclasses
import functools
import io
import marshal
import os
import random
import struct
import sys
import threading
from contextlib import suppress
from operator import attrgetter, call
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NewType, ParamSpec, TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from hama_ops.engines.shipping import classes
from hama_ops.errors import InputError
from hama_ops.runtime.ownership import in_library

OUTLINE_BYTES = 1 << 14  # of each global and attribute
# `from random import random` binds a generator. With copies, all vertices would draw alike.
_SINGLETONS = {
    id(attrgetter(name)(module)): (attrgetter(name), (module,))
    for module, name in ((random, "_inst"), (np.random, "mtrand._rand"), (dataclasses, "MISSING"))
}
# A module's locks and thread-local data serve its state on one worker, so each gets new ones.
_FRESH = {type(make()): make for make in (threading.Lock, threading.RLock, threading.local)}
_CACHED = type(functools.cache(len))
_LOOKUPS = {"getattr", "hasattr", "vars", "dir", "__dict__", "eval", "globals"}  # reach any member


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code, or a function inside it, names."""
    inner = [names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return sorted(set(code.co_names).union(*inner))


def travels(module: Any) -> bool:
    """Whether this is a module of the user's. Workers import installed and compiled ones."""
    if not isinstance(module, ModuleType) or in_library(module):
        return False
    return not str(vars(module).get("__file__")).endswith((".so", ".pyd"))


def dumps(value: Any) -> bytes:
    """`cloudpickle.dumps` for what users' functions give. Loading it changes no class."""
    _ResultPickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


class _ResultPickler(cloudpickle.Pickler):
    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._plain: Any = functools.cache(classes.reduces_as_object)

    def reducer_override(self, value: Any) -> Any:
        if not issubclass(kind := type(value), type):
            if self._plain(kind):  # the fast way, since the class itself is dealt with below
                return object.__reduce_ex__(value, cloudpickle.DEFAULT_PROTOCOL)
            return super().reducer_override(value)
        if reference := classes.references.get(value):
            return reference.__reduce__()
        if not classes.is_by_value(reduced := super().reducer_override(value)):
            return reduced
        return classes.tracked(value, reduced, classes.running_job.get(), False, outline_of)


class CodePickler(cloudpickle.Pickler):
    """Writes all of the user's functions and classes as cloudpickle writes those of a script."""

    def __init__(self, stream: Any, job: str, refill: bool, buffers: Any = None) -> None:
        super().__init__(stream, buffer_callback=buffers)
        self.job = job
        self.names: set[str] = set()  # in the code so far
        self.classes: list[type] = []
        self.functions: list[FunctionType] = []
        self._refill = refill

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:  # cloudpickle drops the file's name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        if kind is FunctionType and not in_library(sys.modules.get(value.__module__)):
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is classes.ClassReference:
            return same, (value.resolve(),)
        # Pickle would name these in the user's module.
        if kind is _CACHED and not in_library(sys.modules.get(value.__module__)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind in (TypeVar, ParamSpec, TypeVarTuple):
            return kind, (value.__name__,)
        if kind is struct.Struct:
            return kind, (value.format,)
        if kind is NewType:
            return kind, (value.__name__, value.__supertype__)
        if kind is WeakKeyDictionary:  # as in a function of `functools.singledispatch`
            return kind, (dict(value),)
        return _SINGLETONS.get(id(value)) or super().reducer_override(value)

    def _function(self, function: FunctionType, scope: dict[str, Any] | None = None) -> Any:
        self.functions.append(function)
        self.names.update(names_in(function.__code__))
        scope = function.__globals__ if scope is None else scope
        twin = FunctionType(
            function.__code__, scope, None, function.__defaults__, function.__closure__
        )
        functools.update_wrapper(twin, function)
        # Under the module's name, pickle and numba would import the module on the worker.
        twin.__module__, twin.__kwdefaults__ = "__main__", function.__kwdefaults__
        twin.__dict__ = vars(function)
        return super().reducer_override(twin)

    def _class(self, kind: type) -> Any:
        module = sys.modules.get(kind.__module__)
        with classes.loading:  # the registry is the whole process's, so it is left as it was
            register = travels(module) and (
                kind.__module__ not in cloudpickle.list_registry_pickle_by_value()
            )
            if register:
                cloudpickle.register_pickle_by_value(module)
            try:
                reduced = super().reducer_override(kind)
            finally:
                if register:
                    cloudpickle.unregister_pickle_by_value(module)
        if not classes.is_by_value(reduced):
            return reduced
        self.classes.append(kind)
        return classes.tracked(kind, self._trimmed(reduced), self.job, self._refill, outline_of)

    def _trimmed(self, reduced: Any) -> Any:
        return reduced

    def culprit(self) -> str:
        """After a failure, the global that caused it, if one did."""
        for function in reversed(self.functions):
            for name in function.__globals__.keys() & names_in(function.__code__):
                if not _fits(function.__globals__[name]):
                    return f"the global {name} of {function.__qualname__}: "
        return ""


class ModulePickler(CodePickler):
    """Also writes the user's modules, each with the members that `names` or any code names."""

    def __init__(self, stream: Any, job: str, refill: bool, names: set[str]) -> None:
        super().__init__(stream, job, refill)
        self.unnamed_code = True  # whether `getattr` and the like make functions travel too
        self.names = names
        self._namespaces: dict[int, classes.Reduced] = {}
        self._written: dict[ModuleType, list[str]] = {}

    def complete(self) -> bool:
        """False if code named a member after its module was written. Then write all again."""
        return all(self._wanted(module) == names for module, names in self._written.items())

    def unnamed(self) -> list[Any]:
        """Classes and modules that the code reaches without naming them, and that are missing."""
        askers = (f for f in self.functions if "globals" in names_in(f.__code__))
        found: list[Any] = [sys.modules.get(function.__module__) for function in askers]
        found = [module for module in found if travels(module) and module not in self._written]
        for kind in self.classes if "__subclasses__" in self.names else ():
            heirs: list[type] = type.__subclasses__(kind)
            found += (heir for heir in heirs if heir not in self.classes)
        return found

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in _FRESH:
            return call, (_FRESH[kind],)
        if value is os.environ:  # the worker's own: the driver's may hold secrets
            return getattr, (os, "environ")
        if issubclass(kind, ModuleType) and travels(value):
            wanted = self._written[value] = self._wanted(value)
            found = vars(value)
            members = {name: found[name] for name in wanted if self._takes(found[name])}
            left = {name for name in found if not name.startswith("__")} - members.keys()
            return same, (self._module(found),), (members, left), None, None, _set_members
        return super().reducer_override(value)

    def _wanted(self, module: ModuleType) -> list[str]:
        every = not self.names.isdisjoint(_LOOKUPS)
        named = [
            name
            for name, member in vars(module).items()
            if not name.startswith("__")
            if name in self.names or (every and (self.unnamed_code or not callable(member)))
        ]
        return named + sorted(vars(module).keys() & {"__getattr__", "__version__", "__all__"})

    def _takes(self, member: Any) -> bool:
        """A name may match by chance, so a member that cannot travel fails only when it is used."""
        return _fits(member)

    def _module(self, scope: dict[str, Any]) -> classes.Reduced:
        if id(scope) not in self._namespaces:
            about = {n: scope[n] for n in ("__name__", "__package__", "__file__") if n in scope}
            self._namespaces[id(scope)] = classes.Reduced(_empty_module, (about,))
        return self._namespaces[id(scope)]

    def _function(self, function: FunctionType, scope: dict[str, Any] | None = None) -> Any:
        # Its globals are its module's members, so that each sees what is set through the other.
        make, (code, _, *others), *state = super()._function(function, scope)
        namespace = classes.Reduced(vars, (self._module(function.__globals__),))
        return make, (code, namespace, *others), *state


class _OutlinePickler(ModulePickler):
    """Leaves out what is large, or was opened on the worker."""

    def _takes(self, member: Any) -> bool:
        return _fits(member, OUTLINE_BYTES)

    def _function(self, function: FunctionType, scope: dict[str, Any] | None = None) -> Any:
        found = function.__globals__
        used = found.keys() & names_in(function.__code__)
        return super()._function(function, {n: found[n] for n in used if self._takes(found[n])})

    def _trimmed(self, reduced: Any) -> Any:
        make, shape, (members, slots), *others = reduced
        light = {name: member for name, member in members.items() if self._takes(member)}
        return make, shape, (light, slots), *others


def outline_of(kind: type, job: str) -> bytes:
    """Enough of a copied class to unpickle its objects."""
    names: set[str] = set()
    while True:
        pickler = _OutlinePickler(stream := io.BytesIO(), job, False, names)
        pickler.dump(kind)
        if pickler.complete():
            return stream.getvalue()


class _Trial(ModulePickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type | ModuleType | classes.ClassReference):
            by_name = in_library(sys.modules.get(getattr(value, "__module__", "")))
            return super().reducer_override(value) if by_name else (_stand_in, ())
        return super().reducer_override(value)


def _fits(value: Any, most: float = np.inf) -> bool:
    """Whether the value, apart from any code in it, pickles into so many bytes."""
    size = 0

    def write(data: Any) -> None:
        nonlocal size
        if (size := size + memoryview(data).nbytes) > most:
            raise OverflowError

    with suppress(Exception):
        _Trial(SimpleNamespace(write=write), "", False, set()).dump(value)
        return True
    return False


def _stand_in() -> None:
    pass


def same(value: Any) -> Any:
    return value


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _empty_module(about: dict[str, Any]) -> ModuleType:
    module = ModuleType(about.get("__name__", "__main__"))
    vars(module).update({"__file__": module.__name__, **about})  # a file marks it as the user's
    return module


def _set_members(module: ModuleType, state: tuple[dict[str, Any], set[str]]) -> None:
    members, left = state
    vars(module).update(members)
    vars(module).setdefault("__getattr__", functools.partial(_absent, module.__name__, left))


def _absent(module: str, left: set[str], name: str) -> None:
    if name in left:
        raise InputError(
            f"{module}.{name} was not sent to the workers: a function must name it, and it must "
            "not hold a connection or an open file; open those inside your function"
        )
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
