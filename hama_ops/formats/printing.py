"""Columns as lines of text, with every digit that it takes to read a number back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.formats.arrays import from_numpy, join, layout, strings, text, to_numpy
from hama_ops.formats.cells import FORMULA


def numbers(values: np.ndarray) -> pa.Array:
    """Reals keep a point, so that they come back as reals."""
    if values.dtype.kind == "c":
        imaginary = pc.replace_substring_regex(numbers(values.imag), r"^([^-])", r"+\1")
        return join(numbers(values.real), imaginary, "j")
    if values.dtype.kind != "f":
        return text(values.view(np.uint8) if values.dtype == bool else values)
    printed = text(values.astype(np.float64, copy=False))
    whole = np.isfinite(values) & (values == np.trunc(values))
    if whole.any():
        bare = pc.and_not(from_numpy(whole), pc.match_substring(printed, "e"))
        return pc.if_else(bare, join(printed, ".0"), printed)
    return printed


def fields(column: pa.Array | pa.ChunkedArray, separator: str) -> pa.Array:
    """A column of any type, quoted where a reader would otherwise take it for something else."""
    if pa.types.is_floating(column.type) and not column.null_count:
        return numbers(to_numpy(column))
    printed = text(column)
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        printed = pc.replace_substring_regex(printed, f"^({FORMULA})", r"'\1")
        odd = pc.match_substring_regex(printed, rf'[{separator},;|"\t\r\n]|^[ #%\x{{feff}}]| $|^$')
        if pc.any(odd).as_py():
            enclosed = join('"', pc.replace_substring(printed, '"', '""'), '"')
            printed = pc.if_else(odd, enclosed, printed)
    return pc.coalesce(printed, strings([""])[0])


def lines(columns: Sequence[pa.Array], separator: str) -> memoryview:
    parts = [part for column in columns for part in (separator, column)]
    offsets, data = layout(join(*parts[1:], "\n"))
    return data[offsets[0] : offsets[-1]].data


def table_lines(separator: str, batch: pa.RecordBatch | pa.Table) -> memoryview:
    return lines([fields(column, separator) for column in batch.columns], separator)


def rows(block: np.ndarray, separator: str) -> pa.Array:
    """Each row of a 2-D array as one string."""
    starts = from_numpy(np.arange(len(block) + 1, dtype=np.int64) * block.shape[1])
    lists = pa.LargeListArray.from_arrays(starts, numbers(block.ravel()))
    return pc.binary_join(lists, strings([separator])[0])
