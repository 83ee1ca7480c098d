"""Digests of a job's settings and inputs, by content, so that only the same job resumes.

Two different values never share a digest. Equal ones nearly always do; when they do not, or when a
value is of an unknown kind, the job only starts afresh. A function's globals are not looked at:
ours belong to the release, and programs/identity.py covers those of users.
"""

from __future__ import annotations

import dataclasses
import pickle
import uuid
from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import version
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import xxhash

ATOMS = frozenset({type(None), bool, int, float, str, bytes, pickle.PickleBuffer})
_NATIVE = ATOMS | {list, tuple, dict}
# Data of any other class has methods that may have changed since the checkpoint.
_PACKAGES = "builtins", "hama_ops", "numpy", "pyarrow", "scipy"
# The metadata of a dataclass field that a resumed loop may raise. Digests leave such fields out.
ITERATION_LIMIT = {"hama_iteration_limit": True}

release = cache(partial(version, "hama-ops"))


def digest(value: Any, limits: list[int] | None = None) -> str:
    """With `limits`, the value is a loop's settings: it may hold functions and users' classes,
    and its ITERATION_LIMIT fields go to `limits`."""
    return Hasher(limits).digest([value]) or uuid.uuid4().hex


class Hasher(pickle.Pickler):
    """Pickles into a hash. `persistent_id` gives the content of what pickle must not write."""

    def __init__(self, limits: list[int] | None = None) -> None:
        self._hash = xxhash.xxh3_128()
        super().__init__(SimpleNamespace(write=self._hash.update), 5)
        self.fast = True  # no memo, which would depend on whether equal values are one object
        self._limits = limits
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, values: Iterable[Any]) -> str:
        """Of the values, one at a time. Empty if one cannot be read."""
        for value in values:
            try:
                self.dump(value)
            except Exception:
                return ""
        return self._hash.hexdigest()

    def repeat(self, value: Any) -> list[Any] | None:
        """A back reference, if this object was met before."""
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        return None

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NATIVE:
            return None
        if self._limits is None:
            owner = value if isinstance(value, type) else kind
            if owner.__module__.partition(".")[0] not in _PACKAGES:
                raise TypeError(owner)
        # Every partition has the same program and rules, and a second walk would say nothing new.
        elif (callable(value) or dataclasses.is_dataclass(value)) and (again := self.repeat(value)):
            return again
        return [kind.__qualname__, self._content(value)]

    def _content(self, value: Any) -> Any:
        if isinstance(value, int | float | complex | str | bytes | slice | range | np.dtype):
            return repr(value)
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and (
            not value.dtype.hasobject
        ):
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return [value.dtype, value.shape, _uncopied(data)]
        if isinstance(value, pa.Array) and not (value.type.num_fields or hasattr(value, "indices")):
            buffers = (_uncopied(buffer or b"") for buffer in value.buffers())
            return [str(value.type), value.offset, len(value), *buffers]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if sp.issparse(value) and value.format == "csr":
            return [value.shape, value.indptr, value.indices, value.data]
        if isinstance(value, type | np.ufunc):
            return [getattr(value, "__module__", ""), value.__name__]
        if dataclasses.is_dataclass(value):
            content = []
            for field in dataclasses.fields(value):
                child = getattr(value, field.name)
                if self._limits is not None and field.metadata == ITERATION_LIMIT:
                    self._limits.append(child)
                else:
                    content.append(child)
            return content
        if self._limits is not None:  # a function among the data may read globals that changed
            value = getattr(value, "py_func", value)  # of a compiled function
            if isinstance(value, partial):
                return [value.func, value.args, value.keywords]
            if isinstance(value, FunctionType):
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                defaults = value.__defaults__, value.__kwdefaults__
                return [value.__qualname__, value.__code__, defaults, cells]
            if isinstance(value, CodeType):
                return [value.co_code, value.co_consts, value.co_names]
        raise TypeError(type(value))


def _uncopied(data: Any) -> pickle.PickleBuffer:
    return pickle.PickleBuffer(memoryview(data).toreadonly())  # pickle marks writable ones
