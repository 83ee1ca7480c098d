"""Getting users' functions to the workers."""

from __future__ import annotations

import io
import marshal
import pickle
import random
import uuid
from operator import attrgetter
from types import CodeType, ModuleType
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from hama_ops.engines.modules import Survey, send_if_hidden, users_module
from hama_ops.errors import InputError

_PROCESS = uuid.uuid4().hex
# `from random import random` binds one of these. With copies, all vertices would draw alike.
_GENERATORS = {
    id(attrgetter(name)(module)): (attrgetter(name), (module,))
    for module, name in ((random, "_inst"), (np.random, "mtrand._rand"))
}


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.used: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) or callable(value):
            self.used.append(value)
            home = getattr(value, "__module__" if callable(value) else "__name__", None)
            if module := users_module(home):
                send_if_hidden(module)
        return _GENERATORS.get(id(value)) or super().reducer_override(value)


def _dump(value: Any) -> tuple[Survey, bytes]:
    pickler = _Pickler(stream := io.BytesIO())
    pickler.dump(value)
    return Survey.of(pickler.used), stream.getvalue()


class Portable:
    """Holds users' functions. Dask would pickle some by a name that no worker can import."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A scheduler passes on what it got.
        return _arrive, vars(self).get("_sent") or (type(self), _PROCESS, *_dump(vars(self)))


def _arrive(kind: type, process: str, survey: Survey, data: bytes) -> Any:
    sent = kind, process, survey, data
    try:
        if process != _PROCESS:
            survey.apply()
        fields = pickle.loads(data)
    except (Exception, SystemExit) as error:
        kind, fields = _Stranded, {"_cause": f"{type(error).__name__}: {error}"}
    arrived: Any = object.__new__(kind)
    vars(arrived).update(fields, _sent=sent)
    return arrived


class _Stranded(Portable):
    """Fails when it is used. Dask would log an error in a message, and wait for ever."""

    def __call__(self, *_: Any) -> NoReturn:
        raise InputError(
            f"a worker cannot load the functions ({self._cause}): it must be able to import "
            "the modules that they come from"
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self()


def require_portable(name: str, value: Any) -> None:
    """Refuse what cannot be sent to a worker, in better words than Dask's."""
    try:
        _dump(value)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to the workers ({error}): it must not refer to a workspace, "
            "a lock or an open file; open those inside it"
        ) from error
