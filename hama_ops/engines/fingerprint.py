"""Digests of a job's settings and inputs, by content, so that only the same job resumes.

Two different values never share a digest. Equal ones nearly always do; when they do not, or when a
value is of an unknown kind, the job only starts afresh. A function's globals are not looked at:
ours belong to the release, and programs/identity.py covers those of users.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import version
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import xxhash

MAX_DEPTH = 40
PLAIN = int, float, complex, str, bytes, slice, range, np.dtype

release = cache(partial(version, "hama-ops"))


class _Unknown(Exception):
    pass


def digest(value: Any, limits: list[int] | None = None) -> str:
    """With `limits`, the value is a loop's settings, and may hold functions.

    The integer fields of our own dataclasses that are not compared then go to `limits` instead.
    """
    state = xxhash.xxh3_128()
    try:
        for piece in _pieces(value, limits, 0, {}):
            text = type(piece) is str
            data = memoryview(piece.encode("utf-8", "surrogatepass") if text else piece)
            state.update(data.nbytes.to_bytes(8))
            state.update(data)
    except (_Unknown, ValueError):  # the latter from a closure's empty cell
        return uuid.uuid4().hex
    return state.hexdigest()


def _pieces(
    value: Any, limits: list[int] | None, depth: int, seen: dict[int, tuple[int, Any]]
) -> Iterator[Any]:
    if depth > MAX_DEPTH:  # which also ends a cycle
        raise _Unknown
    yield type(value).__qualname__
    if value is None or isinstance(value, PLAIN):
        yield repr(value)
    elif type(value) is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject:
            raise _Unknown
        yield f"{value.dtype!r}{value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, pa.Array) and pa.types.is_large_string(value.type):
        yield f"{value.offset} {len(value)}"
        yield from (buffer or b"" for buffer in value.buffers())
    elif id(value) in seen:
        yield f"as number {seen[id(value)][0]}"
    else:
        children = _children(value, limits)
        yield str(len(children))
        for child in children:
            yield from _pieces(child, limits, depth + 1, seen)
        # Every partition has the same program and rules, and a second walk would say nothing new.
        if limits is not None and (callable(value) or dataclasses.is_dataclass(value)):
            seen[id(value)] = len(seen), value


def _children(value: Any, limits: list[int] | None) -> list[Any]:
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
        ours = type(value).__module__.startswith("hama_ops.")
        children = []
        for field in dataclasses.fields(value):
            child = getattr(value, field.name)
            if limits is not None and ours and not field.compare and type(child) is int:
                limits.append(child)
            else:
                children.append(child)
        return children
    if limits is None:  # a function among the data may read globals that have changed
        raise _Unknown
    value = getattr(value, "py_func", value)  # of a compiled function
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        cells = [c.cell_contents for c in value.__closure__ or () if c.cell_contents is not value]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__qualname__, value.__code__, defaults, cells]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    raise _Unknown
