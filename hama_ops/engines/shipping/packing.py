"""Users' functions and data as bytes, which only the vertex that uses them unpacks.

A script's functions are copied for each partition. What a job uses of importable modules is its
`Library`, which a worker loads once for the job, as it would have imported the modules once.
"""

from __future__ import annotations

import io
import pickle
import sys
import uuid
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from types import ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from hama_ops.engines.shipping import classes
from hama_ops.engines.shipping.pickling import CodePickler, ModulePickler, travels
from hama_ops.errors import InputError

_libraries: WeakValueDictionary[str, Library] = WeakValueDictionary()  # in this process, by job


class Library:
    """One job's copy of the user's modules, in one process."""

    def __init__(self, job: str) -> None:
        self.job = job
        self.data = b""
        self.sentinels: dict[int, object] = {}  # each `object()` is one object to all partitions
        self._members: list[Any] | None = None
        _libraries[job] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _library, (self.job, self.data)

    def __sizeof__(self) -> int:
        return len(self.data)

    def members(self) -> list[Any]:
        with classes.loading:
            if self._members is None:
                self._members = pickle.loads(self.data) if self.data else []
            return self._members


def _library(job: str, data: bytes) -> Library:
    library = _libraries.get(job) or Library(job)
    library.data = library.data or data
    return library


def _member(job: str, index: int) -> Any:
    return _libraries[job].members()[index]


def _sentinel(job: str, key: int) -> object:
    return _libraries[job].sentinels.setdefault(key, object())


class Cargo:
    """All that one job takes to the workers. Each method refuses what cannot be sent."""

    def __init__(self) -> None:
        self.library = Library(uuid.uuid4().hex)
        self.apart = False  # whether the library travels as an input, and not with each task
        self.classes: set[type] = set()
        self._members: dict[int, tuple[int, Any]] = {}  # of the library, by id
        self._names: set[str] = set()

    def check(self, name: str, value: Any) -> bool:
        """Whether the value holds code of the user's."""
        nowhere = SimpleNamespace(write=bool)
        pickler = _JobPickler(self, nowhere, False, lambda _: None)
        self._dump(name, value, pickler)
        return bool(pickler.refers or pickler.functions or pickler.classes)

    def pickled(self, name: str, value: Any, code: bool = False) -> bytes:
        self._dump(name, value, _JobPickler(self, stream := io.BytesIO(), code))
        return stream.getvalue()

    def code(self, name: str, value: Any) -> Packed:
        """Functions as they are now, also for a vertex that runs again much later."""
        return Packed(self.pickled(name, value, code=True), self)

    def data(self, name: str, value: Any) -> Any:
        """A value that holds code is packed, and must be opened after the job's functions."""
        return Packed(self.pickled(name, value), None) if self.check(name, value) else value

    def seal(self) -> Library:
        """The library, as the modules are now. All code and data must have been packed."""
        if self._members and not self.library.data:
            try:
                self.library.data = self._modules(unnamed_code=True)
            except InputError:  # perhaps only from a function that the driver alone calls
                self.library.data = self._modules(unnamed_code=False)
        return self.library

    def _modules(self, unnamed_code: bool) -> bytes:
        members, names = [member for _, member in self._members.values()], set(self._names)
        while True:
            pickler = _LibraryPickler(self, stream := io.BytesIO(), names)
            pickler.unnamed_code = unnamed_code
            self._dump("your module's code", members, pickler)
            listed = set(map(id, members))
            if more := [member for member in pickler.unnamed() if id(member) not in listed]:
                members += more
            elif pickler.complete():
                return stream.getvalue()

    def refer(self, member: Any) -> tuple[Any, ...]:
        """Add to the library."""
        index, _ = self._members.setdefault(id(member), (len(self._members), member))
        return _member, (self.library.job, index)

    def sentinel(self, value: object) -> tuple[Any, ...]:
        self.library.sentinels[id(value)] = value
        return _sentinel, (self.library.job, id(value))

    def _dump(self, name: str, value: Any, pickler: CodePickler) -> None:
        try:
            pickler.dump(value)
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to the workers ({pickler.culprit()}{error}): it must not "
                "refer to a workspace, a lock or an open file; open those inside your function"
            ) from error
        self._names |= pickler.names
        self.classes.update(pickler.classes)


class _JobPickler(CodePickler):
    def __init__(self, cargo: Cargo, stream: Any, refill: bool, buffers: Any = None) -> None:
        super().__init__(stream, cargo.library.job, refill, buffers)
        self.refers = False
        self._cargo = cargo

    def reducer_override(self, value: Any) -> Any:
        if type(value) is object:
            self.refers = True
            return self._cargo.sentinel(value)
        if travels(value) if isinstance(value, ModuleType) else callable(value) and _named(value):
            self.refers = True
            return self._cargo.refer(value)
        return super().reducer_override(value)


class _LibraryPickler(ModulePickler):
    def __init__(self, cargo: Cargo, stream: Any, names: set[str]) -> None:
        super().__init__(stream, cargo.library.job, True, names)
        self._cargo = cargo

    def reducer_override(self, value: Any) -> Any:
        if type(value) is object:
            return self._cargo.sentinel(value)
        return super().reducer_override(value)


def _named(value: Any) -> bool:
    """Whether `import` reaches it in a module of the user's. Airflow's DAG files are scripts."""
    home = str(getattr(value, "__module__", ""))
    if home != "__main__" and travels(module := sys.modules.get(home)):
        with suppress(AttributeError):
            found = attrgetter(value.__qualname__)(module)
            return found is value and _importable(home.partition(".")[0], tuple(sys.path))
    return False


@lru_cache(256)
def _importable(name: str, _path: tuple[str, ...]) -> bool:
    return any(finder.find_spec(name, None) for finder in sys.meta_path)


class Packed:
    def __init__(self, data: bytes, origin: Cargo | Library | None, apart: bool = False) -> None:
        self._data = data
        self._origin = origin
        self._apart = apart  # a scheduler in the driver's process has the library all the same

    def __reduce__(self) -> tuple[Any, ...]:
        library, apart = self._origin, self._apart
        if isinstance(library, Cargo):
            apart, library = library.apart, library.seal()
        if not library:
            return Packed, (self._data, None)
        return _arrived, (self._data, library.job, b"" if apart else library.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packed) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)

    def __sizeof__(self) -> int:
        return len(self._data)

    def open(self) -> Any:
        """A new copy of the value."""
        library = self._origin.seal() if isinstance(self._origin, Cargo) else self._origin
        try:
            with classes.loading:
                if library:
                    classes.running_job.set(library.job)
                    library.members()
                return pickle.loads(self._data)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"a worker cannot load the functions ({type(error).__name__}: {error}): it must "
                "have the installed packages that they use"
            ) from None


def _arrived(data: bytes, job: str, library: bytes) -> Packed:
    return Packed(data, _library(job, library), apart=not library)


class Portable:
    """A record of users' functions, which the driver reads and the workers get packed."""

    def pack(self, name: str, cargo: Cargo) -> None:
        vars(self)["_packed"] = cargo.code(name, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        packed = vars(self).get("_packed")
        return packed.__reduce__() if packed else super().__reduce_ex__(protocol)
