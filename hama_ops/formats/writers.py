"""Matrices and tables out, in the format that the file's name ends in."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from hama_ops.errors import HamaError, InputError
from hama_ops.formats import printing
from hama_ops.formats.arrays import from_numpy, strings, text, to_numpy
from hama_ops.formats.cells import are_years, is_number
from hama_ops.formats.output import local_path, replacing, require_writable
from hama_ops.formats.sources import PathLike, ending, reported, shown

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_ENDINGS = {
    "matrix": (".mtx", ".npy", ".npz", ".parquet", *_SEPARATORS),
    "table": (".parquet", ".npz", *_SEPARATORS),
}
_STEP = 1 << 20  # cells that are handled at a time
_PRINTERS = 4  # threads that turn a table into text


def check_output(path: PathLike, kind: Literal["matrix", "table"], labelled: bool = False) -> None:
    """Refuse, before any work is done, a file that could not be written."""
    form, compression = ending(os.fspath(path))
    if form not in _ENDINGS[kind]:
        known = ", ".join(_ENDINGS[kind])
        raise InputError(f"cannot write {shown(path)}: the name must end in one of {known}")
    if labelled and form in (".mtx", ".npy", ".npz"):
        raise InputError(
            f"cannot write {shown(path)}: a {form} file has no place for the labels; write "
            ".parquet or .csv, or drop them by A.with_labels(None, None) or --drop-labels"
        )
    if compression and form in (".npz", ".parquet"):
        raise InputError(f"cannot write {shown(path)}: a {form} file takes no further ending")
    require_writable(os.fspath(path))


@contextmanager
def _output(path: str) -> Iterator[IO[bytes]]:
    """Report the failures of writing as such. Those of the job that feeds it pass as they are."""
    try:
        with reported(path, "write"), replacing(path) as stream:
            yield stream
    except _Upstream as wrapped:
        raise wrapped.args[0] from wrapped.args[0].__cause__


class _Upstream(HamaError):
    pass


def _fed(items: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from items
    except Exception as error:
        raise _Upstream(error) from None


@dataclass(frozen=True)
class _Matrix:
    shape: tuple[int, ...]
    dtype: np.dtype
    panels: Iterable[Any]
    folder: str | None  # for what must be set aside

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def _placed(self) -> Iterator[tuple[int, Any]]:
        row = 0
        for panel in self.panels:
            panel = panel[:, None] if panel.ndim == 1 else panel
            if panel.shape[1] != self.width:
                raise HamaError(f"a panel of {panel.shape} does not fit a matrix of {self.shape}")
            yield row, panel
            row += panel.shape[0]
        if row != self.shape[0]:
            raise HamaError(f"panels of {row} rows do not make a matrix of {self.shape}")

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Dense runs of rows, each with its first row."""
        step = max(1, _STEP // max(self.width, 1))
        for row, panel in self._placed():
            for start in range(0, panel.shape[0], step):
                block = panel[start : start + step]
                block = block if isinstance(block, np.ndarray) else block.toarray()
                yield row + start, np.ascontiguousarray(block, self.dtype)

    def triplets(self, step: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Runs of rows, columns and values, in the order of the rows."""
        step = step or _STEP
        for row, panel in self._placed():
            if isinstance(panel, np.ndarray):
                rows, columns = np.nonzero(panel)
                values = panel[rows, columns]
            else:
                entries = panel.tocsr().tocoo(copy=False)
                rows, columns, values = entries.row, entries.col, entries.data
            for start in range(0, len(values), step):
                run = slice(start, start + step)
                at = rows[run].astype(np.int64) + row, columns[run].astype(np.int64)
                yield *at, values[run].astype(self.dtype, copy=False)

    def spool(self) -> IO[bytes]:
        # Beside the output, since the folder for temporary files may be in memory.
        return tempfile.TemporaryFile(dir=self.folder)


def write_matrix(
    path: PathLike,
    shape: tuple[int, ...],
    dtype: Any,
    sparse: bool,
    entries: int,
    panels: Iterable[Any],
    row_labels: pa.Array | None = None,
    column_labels: pa.Array | None = None,
    into: IO[bytes] | None = None,
) -> None:
    """Write full-width panels of rows (NumPy or SciPy; n x 1 for a vector), one at a time.

    `entries` may be an estimate. Only text and Parquet take labels. With `into`, the bytes go to
    that stream, and `path` gives only the format.
    """
    if not into:
        check_output(path, "matrix", row_labels is not None or column_labels is not None)
    name = os.fspath(path)
    form, compression = ending(name)
    folder = None if into else _folder_of(name)
    matrix = _Matrix(tuple(map(int, shape)), np.dtype(dtype), _fed(panels), folder)
    sparse = sparse and len(shape) == 2 and form != ".npy"
    if not (compression or into):
        cells = entries if sparse else math.prod(matrix.shape)
        require_writable(name, cells * (matrix.dtype.itemsize if "np" in form else 0))
    with nullcontext(into) if into else _output(name) as stream:
        if form == ".npy":
            _write_npy(stream, matrix)
        elif form == ".npz":
            (_write_sparse_npz if sparse else _write_dense_npz)(stream, matrix)
        elif form == ".mtx":
            (_write_coordinate if sparse else _write_array)(stream, matrix)
        elif sparse:
            write_tables_to(stream, form, _entry_tables(matrix, row_labels, column_labels))
        elif form == ".parquet" or row_labels is not None or column_labels is not None:
            write_tables_to(stream, form, _dense_tables(matrix, form, row_labels, column_labels))
        else:
            _write_dense_text(stream, matrix, _SEPARATORS[form])


def _npy_header(stream: IO[bytes], shape: tuple[int, ...], dtype: Any) -> None:
    header = {"descr": npy.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(stream, header)


def _write_npy(stream: IO[bytes], matrix: _Matrix) -> None:
    _npy_header(stream, matrix.shape, matrix.dtype)
    for _, block in matrix.blocks():
        stream.write(block.ravel().view(np.uint8).data)


def _member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    return archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True)


def _write_dense_npz(stream: IO[bytes], matrix: _Matrix) -> None:
    with zipfile.ZipFile(stream, "w") as archive, _member(archive, "arr_0") as member:
        _write_npy(member, matrix)


def _write_columns(
    archive: zipfile.ZipFile, runs: Iterable[dict[str, np.ndarray]], folder: str | None
) -> None:
    """A .npz takes one whole array after another, so their runs are set aside first."""
    columns: dict[str, list[tuple[int, np.dtype, int]]] = {}
    with tempfile.TemporaryFile(dir=folder) as spool:
        for name, values in chain.from_iterable(run.items() for run in runs):
            columns.setdefault(name, []).append((spool.tell(), values.dtype, len(values)))
            spool.write(np.ascontiguousarray(values).view(np.uint8).data)
        for name, column in columns.items():
            _, dtypes, counts = zip(*column, strict=True)
            with _member(archive, name) as member:
                _npy_header(member, (sum(counts),), widest := np.result_type(*set(dtypes)))
                for start, dtype, count in column:
                    spool.seek(start)
                    values = np.frombuffer(spool.read(count * dtype.itemsize), dtype)
                    member.write(values.astype(widest, copy=False).view(np.uint8).data)


def _write_sparse_npz(stream: IO[bytes], matrix: _Matrix) -> None:
    """CSR as `scipy.sparse.save_npz` lays it out."""
    starts = np.zeros(matrix.shape[0] + 1, np.int64)
    index = np.int32 if matrix.width < 2**31 else np.int64

    def runs() -> Iterator[dict[str, np.ndarray]]:
        yield {"indices": np.empty(0, index), "data": np.empty(0, matrix.dtype)}
        for rows, columns, values in matrix.triplets():
            starts[rows[0] + 1 : rows[-1] + 2] += np.bincount(rows - rows[0])
            yield {"indices": columns.astype(index), "data": values}

    with zipfile.ZipFile(stream, "w") as archive:
        _write_columns(archive, runs(), matrix.folder)
        indptr = starts.astype(index) if starts.cumsum(out=starts)[-1] < 2**31 else starts
        rest = {"indptr": indptr, "format": b"csr", "shape": matrix.shape, "_is_array": True}
        for name, values in rest.items():
            with _member(archive, name) as member:
                npy.write_array(member, np.asarray(values), allow_pickle=False)


def _market_header(matrix: _Matrix, form: str, *count: int) -> bytes:
    field = {"f": "real", "c": "complex"}.get(matrix.dtype.kind, "integer")
    field = "unsigned-integer" if matrix.dtype == np.uint64 else field
    sizes = " ".join(map(str, (matrix.shape[0], matrix.width, *count)))
    return f"%%MatrixMarket matrix {form} {field} general\n{sizes}\n".encode()


def _market_values(values: np.ndarray) -> list[pa.Array]:
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    return [printing.numbers(part) for part in parts]


def _write_coordinate(stream: IO[bytes], matrix: _Matrix) -> None:
    def lines(entries: Sequence[np.ndarray]) -> tuple[memoryview, int]:
        rows, columns, values = entries
        fields = [text(rows + 1), text(columns + 1), *_market_values(values)]
        return printing.lines(fields, " "), len(values)

    count = 0
    with matrix.spool() as body:  # the header needs the count
        for printed, entries in _in_threads(lines, matrix.triplets(_STEP // _PRINTERS // 3)):
            body.write(printed)
            count += entries
        stream.write(_market_header(matrix, "coordinate", count))
        body.seek(0)
        shutil.copyfileobj(body, stream, 1 << 20)


def _write_array(stream: IO[bytes], matrix: _Matrix) -> None:
    """The format goes down the columns, so the rows are set aside, each block transposed."""
    stream.write(_market_header(matrix, "array"))
    size, blocks = matrix.dtype.itemsize, []
    with matrix.spool() as spool:
        for row, block in matrix.blocks():
            spool.write(block.T.tobytes())
            blocks.append((row, len(block)))
        step = max(1, 8 * _STEP // max(matrix.shape[0], 1))
        for column in range(0, matrix.width if blocks else 0, step):
            count, parts = min(step, matrix.width - column), []
            for row, height in blocks:
                spool.seek((row * matrix.width + column * height) * size)
                data = spool.read(count * height * size)
                parts.append(np.frombuffer(data, matrix.dtype).reshape(count, height))
            values = np.hstack(parts).ravel()
            for start in range(0, len(values), _STEP):
                stream.write(printing.lines(_market_values(values[start : start + _STEP]), " "))


def _write_dense_text(stream: IO[bytes], matrix: _Matrix, separator: str) -> None:
    for row, block in matrix.blocks():
        if row == 0 and block.size and block.dtype.kind in "biu" and block[0, 0] >= 0:
            # With a sign, the row cannot be taken for an entry or for a header of numbers.
            names = (block[0] == np.arange(matrix.width)).all() or are_years(block[0].astype(str))
            stream.write(b"+" if matrix.width == 3 or (matrix.width > 1 and names) else b"")
        stream.write(printing.lines([printing.rows(block, separator)], separator))


def _value_column(values: np.ndarray) -> pa.Array:
    """Arrow has no complex type, so those go as text."""
    return printing.numbers(values) if values.dtype.kind == "c" else from_numpy(values)


def entry_table(rows: pa.Array, columns: pa.Array, values: np.ndarray) -> pa.Table:
    """Some entries of a sparse matrix, by position or by label."""
    values = values.view(np.uint8) if values.dtype == bool else values
    return pa.Table.from_arrays([rows, columns, _value_column(values)], ["row", "column", "value"])


def column_names(shape: tuple[int, ...], labels: pa.Array | None) -> list[str]:
    """Of a dense matrix or a vector, as a table."""
    if labels is not None:
        return text(labels).to_pylist()
    return ["value"] if len(shape) == 1 else list(map(str, range(shape[1])))


def dense_table(block: np.ndarray, names: list[str], ids: pa.Array | None) -> pa.Table:
    """Some rows of a dense matrix."""
    arrays = [_value_column(column) for column in block.T]
    if ids is None:
        return pa.Table.from_arrays(arrays, names)
    return pa.Table.from_arrays([ids, *arrays], ["id", *names])


def _entry_tables(
    matrix: _Matrix, row_labels: pa.Array | None, column_labels: pa.Array | None
) -> Iterator[pa.Table]:
    """Entries. Zeros in the corners keep the size, and show that indices count from 0."""

    def table(rows: Any, columns: Any, values: np.ndarray) -> pa.Table:
        ends = [from_numpy(np.asarray(indices, np.int64)) for indices in (rows, columns)]
        for k, labels in enumerate((row_labels, column_labels)):
            ends[k] = ends[k] if labels is None else labels.take(ends[k])
        return entry_table(ends[0], ends[1], values)

    zero, corner = np.zeros(1, matrix.dtype), (matrix.shape[0] - 1, matrix.width - 1)
    numbered = row_labels is None and column_labels is None and min(corner) >= 0
    yield table([], [], zero[:0])
    reached = (-1, -1)
    for rows, columns, values in matrix.triplets():
        if numbered and reached[0] < 0 and rows[0] > 0:
            yield table([0], [0], zero)
        reached = (rows[-1], max(reached[1], columns.max()))
        yield table(rows, columns, values)
    if numbered and reached[0] < 0 < max(corner):
        yield table([0], [0], zero)
    if numbered and reached != corner:
        yield table([corner[0]], [corner[1]], zero)


def _dense_tables(
    matrix: _Matrix, form: str, row_labels: pa.Array | None, column_labels: pa.Array | None
) -> Iterator[pa.Table]:
    names = column_names(matrix.shape, column_labels)
    if row_labels is None and form != ".parquet" and any(map(is_number, names)):
        row_labels = text(np.arange(matrix.shape[0]))  # or the header would pass for a row
    for row, block in chain([(0, np.empty((0, matrix.width), matrix.dtype))], matrix.blocks()):
        ids = None if row_labels is None else row_labels[row : row + len(block)]
        yield dense_table(block, names, ids)


def write_table(path: PathLike, table: pa.Table | Iterable[pa.Table]) -> None:
    """Write a table, or one or more tables of the same columns one after another."""
    check_output(path, "table")
    tables = _fed([table] if isinstance(table, pa.Table) else table)
    with _output(name := os.fspath(path)) as stream:
        if ending(name)[0] == ".npz":
            with zipfile.ZipFile(stream, "w") as archive:
                _write_columns(archive, map(_as_arrays, tables), _folder_of(name))
        else:
            write_tables_to(stream, ending(name)[0], tables)


def _folder_of(path: str) -> str | None:
    return os.path.dirname(local_path(path) or "") or None


def write_tables_to(stream: IO[bytes], form: str, tables: Iterator[pa.Table]) -> None:
    """Write tables of the same columns to a stream, in the format of the ending `form`."""
    first = next(tables, None)
    if first is None:
        raise HamaError("there is no table to write")
    tables = chain([first], tables)
    if form == ".parquet":
        from pyarrow import parquet  # slow to import

        with parquet.ParquetWriter(stream, first.schema, write_page_checksum=True) as writer:
            for table in filter(len, tables):
                writer.write_table(table)
    else:
        separator = _SEPARATORS[form]
        names = printing.fields(strings(first.column_names), separator).to_pylist()
        stream.write(f"{separator.join(names)}\n".encode())
        rows = max(1, _STEP // _PRINTERS // first.num_columns)
        batches = (batch for table in tables for batch in table.to_batches(rows))
        for lines in _in_threads(partial(printing.table_lines, separator), batches):
            stream.write(lines)


def _in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, a few items ahead. An executor's own would take all the items at once."""
    ahead: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(_PRINTERS) as pool:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > _PRINTERS:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _as_arrays(table: pa.Table) -> dict[str, np.ndarray]:
    return {
        name: np.array([value or "" for value in text(column).to_pylist()], str)
        if column.null_count or not pa.types.is_primitive(column.type)
        else to_numpy(column)
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
