"""Sums, extremes and norms: each block is reduced where it lies, then a tree of fixed order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.stages import tree
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.arithmetic import total
from hama_ops.linalg.matrix.blocks import Block, or_none, plain, transposed, values_of, with_values
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.linalg.matrix.numbers import exactly, largest, result_dtype


@dataclass(frozen=True)
class Reduction:
    name: str
    rows: Callable[[Block], np.ndarray]  # a number for each row of a block
    merge: Callable[[np.ndarray, np.ndarray], np.ndarray]
    dtype: Callable[[np.dtype], np.dtype]  # of the result, given that of the matrix


def reduced(grid: Grid, reduction: Reduction, axis: int | None, dtype: Any = None) -> Grid:
    """A column with a number for each column (axis 0), each row (axis 1), or the whole (None)."""
    splits = {0: grid.layout.columns, 1: grid.layout.rows, None: (0, 1)}[axis]
    labels = None if axis is None else grid.labels[1 - axis]
    dtype = np.dtype(dtype or reduction.dtype(grid.dtype))
    result = Grid(BlockLayout(splits, (0, 1)), dtype, sparse=False, labels=(labels, None))
    partials: dict[int, list[Vertex]] = defaultdict(list)
    for index, block in sorted(grid.blocks.items()):
        number = 0 if axis is None else index[1 - axis]
        size = 8 * (splits[number + 1] - splits[number])
        arguments = reduction, block, axis
        partials[number].append(
            Vertex(reduction.name, _reduce, *arguments, place=block.place, nbytes=size)
        )
    down, across = grid.layout.counts
    for number, vertices in partials.items():
        gaps = len(vertices) < {0: down, 1: across, None: down * across}[axis]
        root = tree("merge", partial(_merge, reduction), vertices)
        result.add((number, 0), "finish", _finish, reduction, [root] + [None] * gaps, dtype)
    return result


def norm_of(order: Any) -> Reduction:
    """The reduction that gives a vector's norm."""
    if order in (None, 2, "fro"):
        return EUCLIDEAN
    if order in (np.inf, "inf", "max"):
        return PEAK
    if order == 1:
        return MAGNITUDE
    raise InputError(f"the norm's order must be 1, 2, inf, 'fro' or 'max', not {order!r}")


def _reduce(reduction: Reduction, block: Block, axis: int | None) -> np.ndarray | None:
    if block is None:
        return None
    if axis is None:
        values = plain(values_of(block)).reshape(1, -1)
        if values.size < block.shape[0] * block.shape[1]:
            values = np.hstack([values, np.zeros((1, 1), values.dtype)])
        block = values
    elif sp.issparse(block):
        block = block if axis else transposed(block)
    else:
        block = plain(block) if axis else plain(block).T
    with np.errstate(all="ignore"):
        return reduction.rows(block)[:, None]


def _merge(reduction: Reduction, partials: list[np.ndarray | None]) -> np.ndarray | None:
    """None stands for the zeros that an empty block gives."""
    present = [partial for partial in partials if partial is not None]
    if 0 < len(present) < len(partials):
        present.append(np.zeros_like(present[0]))
    with np.errstate(all="ignore"):
        return reduce(reduction.merge, present) if present else None


def _finish(reduction: Reduction, partials: list[np.ndarray | None], dtype: np.dtype) -> Block:
    merged = _merge(reduction, partials)
    with np.errstate(over="ignore"):
        return None if merged is None else or_none(merged.astype(dtype))


def _along(ufunc: np.ufunc, block: Block, dtype: Any = None) -> np.ndarray:
    """`ufunc.reduce` over each row, with the zeros that a sparse row does not store."""
    if not sp.issparse(block):
        return ufunc.reduce(block.astype(dtype or block.dtype, copy=False), axis=1)
    values, counts = plain(block.data, dtype), np.diff(block.indptr)
    result = np.zeros(len(counts), values.dtype)
    result[counts > 0] = ufunc.reduceat(values, block.indptr[:-1][counts > 0])
    return ufunc(result, np.zeros_like(result), out=result, where=counts < block.shape[1])


def _wide(dtype: np.dtype) -> np.dtype:
    """Sums of float32 are taken in float64, and rounded once."""
    return np.result_type(dtype, np.float64)


def _sums(block: Block) -> np.ndarray:
    if block.dtype.kind in "fc":
        return _float_sums(block)
    bound = largest(block) * block.shape[1]
    return exactly(partial(_along, np.add), [block], result_dtype(block.dtype), bound)


def _float_sums(block: Block) -> np.ndarray:
    return _along(np.add, block, _wide(block.dtype))


def _add(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    both = total([left, right], left.dtype, sparse=False)
    return np.zeros_like(left) if both is None else both


def _magnitudes(block: Block) -> Block:
    return with_values(block, np.abs(values_of(block).astype(_wide(block.dtype), copy=False)))


def _magnitude_sums(block: Block) -> np.ndarray:
    return _along(np.add, _magnitudes(block))


def _peaks(block: Block) -> np.ndarray:
    return _along(np.maximum, _magnitudes(block))


def unit_rows(block: Block) -> Block:
    """The rows in float64, scaled to length 1 unless they are zero."""
    scales, lengths = _scaled_norms(block)
    scaled = values_of(block) / _for_each_entry(block, scales)
    scaled /= _for_each_entry(block, np.where(lengths > 0, lengths, 1))
    return with_values(block, scaled)


def _norms(block: Block) -> np.ndarray:
    return np.multiply(*_scaled_norms(block))


def _scaled_norms(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """For each row a power of two, and its norm over that. No square overflows or vanishes."""
    sizes = _magnitudes(block)
    scales = np.ldexp(1.0, np.frexp(_along(np.maximum, sizes))[1] - 1)
    values = values_of(sizes)
    values /= _for_each_entry(block, scales)
    values *= values
    return scales, np.sqrt(_along(np.add, sizes))


def _for_each_entry(block: Block, per_row: np.ndarray) -> np.ndarray:
    return np.repeat(per_row, np.diff(block.indptr)) if sp.issparse(block) else per_row[:, None]


def _hypot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(left + right), np.nan, np.hypot(left, right))


def _inexact(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def _real(dtype: np.dtype) -> np.dtype:
    return np.finfo(_inexact(dtype)).dtype


SUM = Reduction("sum", _sums, _add, result_dtype)
FLOAT_SUM = Reduction("sum", _float_sums, np.add, _inexact)
MAX = Reduction("max", partial(_along, np.maximum), np.maximum, np.dtype)
MIN = Reduction("min", partial(_along, np.minimum), np.minimum, np.dtype)
MAGNITUDE = Reduction("norm", _magnitude_sums, np.add, _real)
PEAK = Reduction("norm", _peaks, np.maximum, _real)
EUCLIDEAN = Reduction("norm", _norms, _hypot, _real)
