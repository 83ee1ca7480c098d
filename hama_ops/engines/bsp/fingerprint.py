"""Digests of a loop's settings and inputs, by content, so that only the same job resumes.

Two different values never share a digest. Equal ones nearly always do; when they do not, or when a
value is of an unknown kind, the job only starts afresh.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import xxhash

MAX_DEPTH = 40


def digest(value: Any, limits: list[Any] | None = None) -> str:
    """Integer dataclass fields that are not compared are left out, and added to `limits`."""
    state = xxhash.xxh3_128()
    for piece in _pieces(value, [] if limits is None else limits, 0):
        data = memoryview(piece.encode("utf-8", "surrogatepass") if type(piece) is str else piece)
        state.update(data.nbytes.to_bytes(8))
        state.update(data)
    return state.hexdigest()


def _pieces(value: Any, limits: list[Any], depth: int) -> Iterator[Any]:
    yield type(value).__qualname__
    if value is None or isinstance(value, int | float | complex | str | bytes | np.generic | slice):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype.str}{value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, np.dtype | range):
        yield repr(value)
    elif isinstance(value, pa.Array) and pa.types.is_large_string(value.type):
        yield f"{value.offset} {len(value)}"
        yield from (buffer or b"" for buffer in value.buffers())
    elif (children := _children(value, limits)) is None or depth > MAX_DEPTH:
        yield uuid.uuid4().hex
    else:
        yield str(len(children))
        for child in children:
            yield from _pieces(child, limits, depth + 1)


def _children(value: Any, limits: list[Any]) -> list[Any] | None:
    value = getattr(value, "py_func", value)  # of a compiled function
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if sp.issparse(value) and value.format == "csr":
        return [value.shape, value.indptr, value.indices, value.data]
    if isinstance(value, type | np.ufunc):
        return [getattr(value, "__module__", ""), value.__name__]
    if dataclasses.is_dataclass(value):
        children: list[Any] = []
        for field in dataclasses.fields(value):
            child = getattr(value, field.name)
            (children if field.compare or type(child) is not int else limits).append(child)
        return children
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        cells = [c.cell_contents for c in value.__closure__ or () if c.cell_contents is not value]
        return [value.__qualname__, value.__code__, value.__defaults__, cells]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    return None
