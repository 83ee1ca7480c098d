"""NumPy's .npy and .npz, SciPy's sparse .npz, and MATLAB's .mat. No pickle is ever loaded."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from hama_ops.formats import spans
from hama_ops.formats.pieces import (
    Entries,
    MatrixFile,
    Piece,
    Slab,
    describe,
    require_size,
    run_slabs,
)
from hama_ops.formats.sources import Source, quoted, refuse_options, reported
from hama_ops.formats.spans import Span

_SPARSE = {"format", "shape", "data"}  # members by which SciPy's archives are known


@dataclass(frozen=True)
class _Array:
    """The header of one .npy."""

    shape: tuple[int, ...]
    by_column: bool
    stored: np.dtype

    @classmethod
    def read(cls, source: Source, stream: IO[bytes]) -> _Array:
        old = npy.read_magic(stream) == (1, 0)
        try:
            return cls(*(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream))
        except (SyntaxError, TokenError, TypeError):
            raise source.error("the header of the array is damaged") from None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        native = self.stored.newbyteorder("=")
        return np.dtype(np.float32) if native == np.float16 else native

    def require_numbers(self, source: Source) -> None:
        if self.stored.kind not in "biufc" or self.stored.char in "gG":
            message = f"the array holds {self.stored}; save it as integers, float64 or complex128"
            raise source.error(message)

    def values(self, data: bytes) -> np.ndarray:
        return np.frombuffer(data, self.stored).astype(self.dtype, copy=False)

    def take(self, source: Source, stream: IO[bytes], count: int) -> bytes:
        data = stream.read(count * self.stored.itemsize)
        if len(data) < count * self.stored.itemsize:
            raise source.error("the file is cut off: it holds fewer values than its header says")
        return data

    @property
    def line(self) -> int:
        """How many cells lie together in one row, or one column."""
        return 1 if len(self.shape) == 1 else self.shape[0 if self.by_column else 1]

    def slabs(self, start: int, span: Span) -> list[Slab]:
        by_column = self.by_column and len(self.shape) == 2
        return run_slabs(self.values(span.read()), start, self.line, by_column)


def _dense(
    source: Source, what: str, opener: Callable[[], AbstractContextManager[IO[bytes]]], room: int
) -> MatrixFile:
    """`room` is the size of the .npy, or 0 where that shows only by unpacking it."""
    with opener() as stream:
        array = _Array.read(source, stream)
        offset = stream.tell() if room else 0
    array.require_numbers(source)
    require_size(array.shape, None, source.error)
    width = array.stored.itemsize
    needed = offset + array.size * width
    if needed != room if room else needed > source.size * 10**7:
        fault = "too long" if needed < room else "cut off, or its header is wrong"
        raise source.error(f"the file is {fault}: {describe(array.shape)} takes {needed:,} bytes")
    step = max(1, spans.PIECE_BYTES // width)
    step -= step % array.line if 0 < array.line <= step else 0

    def pieces() -> Iterator[Piece]:
        in_place = source.kind == "npy" and not source.compression
        with opener() as stream:
            _Array.read(source, stream)
            for start in range(0, max(array.size, 1), step):
                count, at = min(step, array.size - start), offset + start * width
                data = None if in_place else array.take(source, stream, count)
                yield Piece(Span(source, at, at + count * width, data), partial(array.slabs, start))
            if not in_place and stream.read(1):  # which also has the checksum compared
                raise source.error("the file is too long: it holds more than its header says")

    return MatrixFile(
        pieces=pieces,
        summary=f"{source.name}: {what}, {array.dtype}, {describe(array.shape)}",
        entries=array.size,
        shape=array.shape,
        sparse=False,
        dtype=array.dtype,
    )


def open_binary(source: Source, name: str | None) -> MatrixFile:
    """`name` chooses among the arrays of a .npz or .mat."""
    if source.kind != "npy":
        return (_open_npz if source.kind == "zip" else _open_mat)(source, name)
    refuse_options(source, "a .npy", array=name)
    return _dense(source, "NumPy array", source.open, 0 if source.compression else source.size)


@contextmanager
def _archive(source: Source) -> Iterator[zipfile.ZipFile]:
    with source.open() as stream:
        try:
            yield zipfile.ZipFile(stream)
        except (KeyError, RuntimeError) as error:  # a missing or an encrypted member
            raise source.error(f"the archive is not a whole .npz: {error.args[0]}") from None


@contextmanager
def _member(source: Source, name: str) -> Iterator[IO[bytes]]:
    with _archive(source) as archive, archive.open(f"{name}.npy") as stream:
        yield stream


def _whole(source: Source, name: str) -> np.ndarray:
    with _member(source, name) as stream:
        array = _Array.read(source, stream)
        if array.stored.kind not in "biufUS" or array.stored.char == "g":
            message = f"{quoted(name)} holds {array.stored}; save it as integers, floats or str"
            raise source.error(message)
        values = array.values(array.take(source, stream, array.size))
        return values.reshape(array.shape, order="F" if array.by_column else "C")


def _members(source: Source) -> dict[str, int]:
    """The name and the size of each array."""
    with _archive(source) as archive:
        sizes = {
            member.filename.removesuffix(".npy"): member.file_size
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
    if not sizes:
        raise source.error("the archive holds no NumPy array; unpack it, or save a sheet as CSV")
    return sizes


def holds_columns(source: Source) -> bool:
    """Whether a .npz has several arrays that are not those of a sparse matrix."""
    names = _members(source).keys()
    return len(names) > 1 and not names >= _SPARSE


def read_columns(source: Source) -> dict[str, np.ndarray]:
    columns = {name: _whole(source, name) for name in _members(source)}
    for name, values in columns.items():
        if values.shape != (next(iter(columns.values())).size,):
            raise source.error(
                f"the arrays of a table need one dimension and one length, and {quoted(name)} "
                f"has the shape {values.shape}"
            )
    return columns


def _open_npz(source: Source, name: str | None) -> MatrixFile:
    sizes = _members(source)
    if sizes.keys() >= _SPARSE:
        refuse_options(source, "a sparse matrix", array=name)
        return _open_sparse_npz(source, "coords" in sizes)
    name = _chosen(source, list(sizes), name)
    return _dense(
        source, f"NumPy array {quoted(name)}", partial(_member, source, name), sizes[name]
    )


def _chosen(source: Source, names: list[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        known = ", ".join(map(quoted, names[:10]))
        raise source.error(f"set the array option to one of the arrays in the file: {known}")
    return name


def _open_mat(source: Source, name: str | None) -> MatrixFile:
    """SciPy loads it whole. SuiteSparse's files hold a struct, Problem, whose matrix is A."""
    from scipy.io import matlab

    with source.open() as stream:
        if stream.read(10) == b"MATLAB 7.3":
            raise source.error("SciPy does not read MATLAB 7.3 files; save it with -v7")
        try:
            found = matlab.loadmat(stream, spmatrix=False)
        except (matlab.MatReadError, TypeError, IndexError, ArithmeticError) as error:
            raise ValueError(error) from None  # which is reported as damage
    if fields := "Problem" in found and found["Problem"].dtype.names:
        found, name = {field: found["Problem"][field].flat[0] for field in fields}, name or "A"
    numeric = [n for n, a in found.items() if hasattr(a, "dtype") and a.dtype.kind in "biufc"]
    matrix = found[name := _chosen(source, numeric, name)]
    what = f"MATLAB array {quoted(name)}"
    if isinstance(matrix, np.ndarray):
        np.save(saved := io.BytesIO(), matrix[:, 0] if matrix.shape[1:] == (1,) else matrix)
        return _dense(source, what, partial(io.BytesIO, saved.getvalue()), saved.tell())
    with reported(source.name):
        matrix.check_format()
    return _sparse(source, what, matrix.shape, matrix.data, partial(_entries_of, matrix))


def _open_sparse_npz(source: Source, coords: bool) -> MatrixFile:
    with _member(source, "data") as stream:
        data = _Array.read(source, stream)
        data.require_numbers(source)
        shape = tuple(int(side) for side in _whole(source, "shape").ravel())
        form = _whole(source, "format").astype(str).item()
    streamed = form in ("csr", "csc", "coo") and len(shape) == 2 and not coords
    runs = partial(_streamed, source, form, shape) if streamed else partial(_loaded, source)
    return _sparse(source, "SciPy sparse matrix", shape, data, runs)


def _sparse(
    source: Source, what: str, shape: tuple[int, ...], data: _Array | np.ndarray, runs: Callable
) -> MatrixFile:
    """`runs()` gives rows, columns and values. `data` has the number and the type of the values."""
    require_size(shape, data.size, source.error)

    def pieces() -> Iterator[Piece]:
        for rows, columns, values in runs():
            for indices, side in zip((rows, columns), (*shape, 1), strict=False):
                if len(indices) and not 0 <= indices.min() <= indices.max() < side:
                    raise source.error(f"an entry lies outside the size, {describe(shape)}")
            rows, columns = rows.astype(np.int64), columns.astype(np.int64)
            yield Piece(Entries(rows, columns, values, len(values)))

    return MatrixFile(
        pieces=pieces,
        summary=f"{source.name}: {what}, {data.dtype}, {describe(shape)}",
        entries=data.size,
        shape=shape,
        sparse=True,
        dtype=data.dtype.newbyteorder("="),
    )


def _runs(count: int) -> Iterator[tuple[int, int]]:
    step = max(1, spans.PIECE_BYTES // 24)
    return ((start, min(start + step, count)) for start in range(0, max(count, 1), step))


def _streamed(source: Source, form: str, shape: tuple[int, ...]) -> Iterator[list[np.ndarray]]:
    """Rows, columns and values of CSR, CSC or COO, a run at a time."""
    names = ("row", "col", "data") if form == "coo" else ("indices", "data")
    with ExitStack() as stack:
        streams = [stack.enter_context(_member(source, name)) for name in names]
        arrays = [_Array.read(source, stream) for stream in streams]
        count = arrays[-1].size
        sound = all(array.shape == (count,) for array in arrays)
        sound &= all(array.stored.kind in "iu" for array in arrays[:-1])
        if form != "coo":
            starts = _whole(source, "indptr").astype(np.int64)
            sound &= starts.shape == (shape[form == "csc"] + 1,)
            sound = sound and (starts[0], starts[-1]) == (0, count) and all(np.diff(starts) >= 0)
        if not sound:
            raise source.error("the arrays of the sparse matrix do not fit each other")
        for start, stop in _runs(count):
            run = [
                array.values(array.take(source, stream, stop - start))
                for array, stream in zip(arrays, streams, strict=True)
            ]
            if form != "coo":
                first, last = np.searchsorted(starts, [start + 1, stop]) - [1, 0]
                lengths = np.diff(starts[first : last + 1].clip(start, stop))
                run.insert(form == "csc", np.repeat(np.arange(len(lengths)) + first, lengths))
            yield run


def _loaded(source: Source) -> Iterator[list[np.ndarray]]:
    """The rarer layouts, which SciPy loads whole."""
    from scipy.sparse import load_npz

    with _archive(source) as archive:
        matrix = load_npz(archive.fp)
        if matrix.format == "bsr":
            matrix.check_format()
        yield from _entries_of(matrix)


def _entries_of(matrix: Any) -> Iterator[list[np.ndarray]]:
    matrix = matrix.tocoo()
    rows, columns = (*matrix.coords, np.zeros_like(matrix.coords[0]))[:2]
    for start, stop in _runs(matrix.nnz):
        yield [rows[start:stop], columns[start:stop], matrix.data[start:stop]]
