"""Users' functions and data as bytes, which only the vertex that uses them unpacks."""

from __future__ import annotations

import io
import marshal
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from hama_ops.engines.shipping import imports
from hama_ops.engines.shipping.sources import send_if_hidden, users_module
from hama_ops.engines.shipping.survey import PROCESS, Survey, survey_of
from hama_ops.errors import InputError
from hama_ops.runtime.ownership import in_library

# `from random import random` binds one of these. With copies, all vertices would draw alike.
_GENERATORS = {
    id(attrgetter(name)(module)): (attrgetter(name), (module,))
    for module, name in ((random, "_inst"), (np.random, "mtrand._rand"))
}


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: Any, buffer_callback: Callable[[Any], Any] | None) -> None:
        super().__init__(stream, buffer_callback=buffer_callback)
        self.used: list[Any] = []  # the functions, classes and modules that are no library's

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) or callable(value):
            home = getattr(value, "__module__" if callable(value) else "__name__", None)
            if module := users_module(home):
                send_if_hidden(module)
            if not in_library(sys.modules.get(str(home or "builtins"))):
                self.used.append(value)
        return _GENERATORS.get(id(value)) or super().reducer_override(value)


class Cargo:
    """All that one job takes to the workers. Each method refuses what cannot be sent."""

    def __init__(self) -> None:
        self._used: list[Any] = []

    @cached_property
    def survey(self) -> Survey:
        """Taken as the first function leaves, so it covers the classes of the data too."""
        used, self._used = self._used, []
        return survey_of(used)

    def check(self, name: str, value: Any) -> bool:
        """Whether the value holds code of the user's."""
        return self._dump(name, value, SimpleNamespace(write=bool), lambda _: None)

    def pickled(self, name: str, value: Any) -> bytes:
        self._dump(name, value, stream := io.BytesIO(), None)
        return stream.getvalue()

    def code(self, name: str, value: Any) -> Packed:
        """Functions as they are now, also for a vertex that runs again much later."""
        return Packed(self.pickled(name, value), self)

    def data(self, name: str, value: Any) -> Any:
        """A value that holds code is packed, and must be opened after the job's functions."""
        return Packed(self.pickled(name, value), None) if self.check(name, value) else value

    def _dump(self, name: str, value: Any, stream: Any, buffers: Any) -> bool:
        pickler = _Pickler(stream, buffers)
        try:
            pickler.dump(value)
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to the workers ({error}): it must not refer to a "
                "workspace, a lock or an open file; open those inside your function"
            ) from error
        self._used += pickler.used
        return bool(pickler.used)


class Packed:
    def __init__(self, data: bytes, origin: Cargo | Survey | None) -> None:
        self._data = data
        self._origin = origin
        self._modules: dict[str, ModuleType] = {}
        if survey := self._foreign():
            # Results of the job's other vertices are unpickled as they come, before this is opened.
            with suppress(Exception):  # it would end the worker here, and `open` tells it
                imports.refresh(survey)

    def __reduce__(self) -> tuple[Any, ...]:
        origin = self._origin
        return Packed, (self._data, origin.survey if isinstance(origin, Cargo) else origin)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packed) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)

    def __sizeof__(self) -> int:
        return len(self._data)

    def _foreign(self) -> Survey | None:
        """The survey, if it tells of another process's modules."""
        survey = self._origin
        if isinstance(survey, Survey) and survey.sources and survey.driver != PROCESS:
            return survey
        return None

    def open(self) -> Any:
        """A new copy of the value."""
        try:
            if survey := self._foreign():
                self._modules = imports.modules_of(survey)
                self.settle()
            return pickle.loads(self._data)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"a worker cannot load the functions ({type(error).__name__}: {error}): it must "
                "be able to import the modules that they come from"
            ) from None

    def settle(self) -> None:
        """Give the opened value its settings again, after another job may have run."""
        if survey := self._foreign():
            imports.settle(survey, self._modules)


class Portable:
    """A record of users' functions, which the driver reads and the workers get packed."""

    def pack(self, name: str, cargo: Cargo) -> None:
        vars(self)["_packed"] = cargo.code(name, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        packed = vars(self).get("_packed")
        return packed.__reduce__() if packed else super().__reduce_ex__(protocol)
