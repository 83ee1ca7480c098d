"""Orders, groups and aggregates the rows of Arrow columns.

Strings and numbers go through our hash table and NumPy, which take a quarter of the time of Arrow's
`group_by`. Arrow does the other types. Keys rise as in `mapreduce.keys`: null first, and NaN last.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, layout, text, to_numpy
from hama_ops.kernels.hashing import leading_words
from hama_ops.parallel.ids import argsort, factorize, first_appearances, inverse, take

WIDE_DIGITS = 57  # a sum of 2**63 such numbers fits the 76 digits of decimal256
_UFUNCS = {"sum": np.add, "min": np.fmin, "max": np.fmax}
# Times are ordered as the integers that they are stored as.
_TIMES = "date32", "date64", "time32[s]", "time64[us]", "timestamp[s]", "duration[s]"
_TICKS = {
    kind.id: pa.int32() if kind.bit_width == 32 else pa.int64()
    for kind in map(pa.type_for_alias, _TIMES)
}


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    """The tables' rows, in types that hold them all."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"map returned tables whose types do not go together ({error}): cast the column"
        ) from None


def flat(column: pa.ChunkedArray) -> pa.Array:
    if column.type == pa.string():
        return text(column)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def ranks(keys: pa.Table) -> tuple[np.ndarray, int]:
    """Each row's position among the distinct rows, rising, and how many of those there are."""
    (codes, count), *others = map(_ranks, map(flat, keys.columns))
    for minor, width in others:
        distinct, codes = factorize(codes.astype(np.int64) * width + minor)
        count = len(distinct)
    return codes, count


def _ranks(column: pa.Array) -> tuple[np.ndarray, int]:
    kind = column.type
    codes: np.ndarray
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint32), min(1, len(column))
    if isinstance(kind, pa.BaseExtensionType):
        return _ranks(column.storage)
    if column.null_count:
        codes, (present, count) = np.zeros(len(column), np.uint32), _ranks(column.drop_null())
        codes[to_numpy(column.is_valid())] = present + 1
        return codes, count + 1
    if pa.types.is_floating(kind):
        distinct, codes = np.unique(to_numpy(column), return_inverse=True)
    elif kind == pa.large_string():
        return _string_ranks(column)
    elif kind == pa.uint64():
        distinct, codes = factorize(to_numpy(column))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        distinct, codes = factorize(to_numpy(column.cast(pa.int64())))
    elif kind.id in _TICKS:
        return _ranks(column.view(_TICKS[kind.id]))
    else:
        codes = to_numpy(pc.rank(column, tiebreaker="dense")).astype(np.uint32) - 1
        return codes, int(codes.max()) + 1
    return codes.astype(np.uint32, copy=False), len(distinct)


def _string_ranks(column: pa.Array) -> tuple[np.ndarray, int]:
    if (words := _as_words(column)) is not None:
        distinct, codes = factorize(words)
        return codes, len(distinct)
    firsts, codes = first_appearances(column)
    return inverse(argsort(take(column, firsts))).take(codes), len(firsts)


def _as_words(column: pa.Array) -> np.ndarray | None:
    """Numbers in the strings' order, if eight bytes after their common prefix tell them apart."""
    offsets, data = layout(column)
    skipped = max(0, int(np.diff(offsets).max()) - 8)
    binary = column.view(pa.large_binary())
    prefix = binary[0].as_py()[:skipped]
    for some in (binary[:64], binary):  # long keys nearly always differ within a few rows
        if len(prefix) < skipped or not pc.all(pc.starts_with(some, prefix)).as_py():
            return None
    if not data[offsets[0] : offsets[-1]].all():  # a word is padded with zeros
        return None
    offsets.flags.writeable = data.flags.writeable = False  # or numba would compile for both
    words = np.empty(len(column), np.uint64)
    leading_words((offsets, data), skipped, words)
    return words


def rows_before(run: pa.Table, splitters: pa.Table) -> np.ndarray:
    """For each splitter, how many keys of the sorted run are lower.

    A search among every so many rows finds the few stretches in which to search again.
    """

    def search(rows: np.ndarray) -> np.ndarray:
        codes, _ = ranks(stacked([run.take(from_numpy(rows)), splitters]))
        return np.searchsorted(codes[: len(rows)], codes[len(rows) :])

    step = math.isqrt(len(run) // (1 + len(splitters))) + 1
    ends = np.unique(search(np.arange(0, len(run), step))) * step
    near = (ends[:, None] + np.arange(1 - step, 1)).ravel()
    near = near[(near >= 0) & (near < len(run))]
    return np.append(near, len(run))[search(near)]


def aggregated(table: pa.Table, operations: Sequence[str]) -> pa.Table:
    """A row for each key, rising. The last columns get the sum, min or max that is named for each,
    and the others are the key. Nulls are skipped, and a key with nothing else gets null."""
    columns = list(map(flat, table.columns))
    width = len(columns) - len(operations)
    codes, count = ranks(pa.Table.from_arrays(columns[:width], table.column_names[:width]))
    members = np.empty(count, np.uint32)
    members[codes] = np.arange(len(codes), dtype=np.uint32)
    keys = [column.take(from_numpy(members)) for column in columns[:width]]
    given = zip(operations, columns[width:], strict=True)
    values = [_reduced(operation, column, codes, count) for operation, column in given]
    return pa.Table.from_arrays([*keys, *values], table.column_names)


def _reduced(operation: str, column: pa.Array, codes: np.ndarray, count: int) -> pa.Array:
    kind = column.type
    if column.null_count == len(column):
        return pa.nulls(count, kind)
    if column.null_count:
        present, codes = factorize(codes[to_numpy(column.is_valid())].astype(np.int64))
        found = _reduced(operation, column.drop_null(), codes, len(present))
        places = np.full(count, len(found))
        places[present] = np.arange(len(found))
        return pa.concat_arrays([found, pa.nulls(1, found.type)]).take(from_numpy(places))
    if kind.id in _TICKS:
        return _reduced(operation, column.view(_TICKS[kind.id]), codes, count).view(kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        values = to_numpy(column)
        if operation == "sum" and _may_overflow(values):
            return _reduced(operation, column.cast(pa.decimal256(WIDE_DIGITS)), codes, count)
        totals = np.zeros(count, values.dtype)
        if operation != "sum":
            totals[codes] = values
        with np.errstate(all="ignore"):
            _UFUNCS[operation].at(totals, codes, values)
        return from_numpy(totals)
    rows = pa.Table.from_arrays([from_numpy(codes), column], ["code", "value"])
    try:
        found = rows.group_by("code", use_threads=False).aggregate([("value", operation)])
    except pa.ArrowNotImplementedError:
        raise InputError(f"Arrow cannot take the {operation} of {kind}: cast the column") from None
    order = from_numpy(inverse(to_numpy(found["code"])))
    return flat(found[f"value_{operation}"]).take(order).cast(kind)


def _may_overflow(values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        return False
    return max(int(values.max()), -int(values.min())) * len(values) >= 2**63
