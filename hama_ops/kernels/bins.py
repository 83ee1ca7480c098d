"""A block's non-zeros, counted in the equal bins that cover its whole matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp


def edges_in(span: slice, side: int, bins: int) -> tuple[slice, np.ndarray]:
    """The bins that meet a span of rows or columns, and their edges from the span's start."""
    first, last = (position * bins // side for position in (span.start, span.stop - 1))
    edges = np.array([-(-step * side // bins) for step in range(first, last + 2)])
    return slice(first, last + 1), edges.clip(span.start, span.stop) - span.start


def count_in(block: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The non-zeros of an array or a CSR array between these edges."""
    counts = np.zeros((len(rows) - 1, len(columns) - 1), np.int64)
    if sp.issparse(block):
        bins = np.arange(len(columns) - 1, dtype=np.min_scalar_type(len(columns)))
        # A table of each column's bin, unless it would outweigh the block.
        table = bins.repeat(np.diff(columns)) if columns[-1] <= 8 * block.nnz else None
    for line, top, bottom in zip(counts, rows, rows[1:], strict=False):
        if sp.issparse(block):
            run = slice(block.indptr[top], block.indptr[bottom])
            at, stored = block.indices[run], block.data[run] != 0
            at = at if stored.all() else at[stored]
            found = np.searchsorted(columns[1:], at, "right") if table is None else table.take(at)
            line += np.bincount(found, minlength=len(line))
        else:
            line += np.add.reduceat((block[top:bottom] != 0).sum(axis=0), columns[:-1])
    return counts
