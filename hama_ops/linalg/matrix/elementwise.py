"""Functions of each entry: NumPy's ufuncs with broadcasting, and changes of type or form.

A result is sparse if its operands are and zeros give zero. As in SciPy, a product with a sparse
matrix, or a sparse matrix divided by what is not, touches the stored entries alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.linalg.matrix.blocks import (
    Block,
    or_none,
    to_dense,
    to_sparse,
    values_of,
    with_values,
    without_zeros,
    zeros,
)
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Index, Shape, choose_layout, hull
from hama_ops.linalg.matrix.numbers import converted, overflow, result_dtype, storable
from hama_ops.linalg.matrix.reblock import reblock

Operand = Grid | int | float | complex

FILLED_ENTRIES = 1 << 28  # the largest dense result that sparse operands give unasked
WRAPPING = {np.add, np.subtract, np.multiply, np.negative, np.square}  # right modulo 2**64
CHOOSING = {np.remainder, np.fmod, np.maximum, np.minimum, np.fmax, np.fmin}  # never outgrow
SCALING = {np.multiply, np.divide, np.negative, np.positive, np.absolute, np.conjugate}
# Ufuncs whose integer results can outgrow their operands, with their values in floating point.
GROWING: dict[Any, Callable[..., Any]] = {
    **{ufunc: lambda *x, f=ufunc: f(*x, dtype=float) for ufunc in WRAPPING},
    np.absolute: lambda x: np.absolute(x, dtype=float),
    np.power: np.float_power,
    np.floor_divide: np.divide,
    np.left_shift: lambda x, y: np.ldexp(np.float64(x), np.minimum(y, 99).astype(np.int32)),
    np.gcd: lambda x, y: np.absolute(np.gcd(x, y), dtype=float),
    np.lcm: lambda x, y: np.abs(np.float64(x) / np.where(x, np.gcd(x, y), 1) * y),
}


@dataclass(frozen=True)
class _Function:
    """A ufunc on NumPy arrays and numbers, whose integer results are exact or refused."""

    ufunc: np.ufunc
    dtype: np.dtype
    options: dict[str, Any]

    @classmethod
    def of(cls, ufunc: np.ufunc, operands: Sequence[Operand]) -> _Function:
        kinds = [o.dtype if isinstance(o, Grid) else o for o in operands]
        if ufunc in GROWING or (ufunc in CHOOSING and _needs_widening(kinds)):
            wide = result_dtype(*kinds, signed=ufunc in (np.subtract, np.negative))
            if wide.kind in "iu":
                return cls(ufunc, wide, {})
        try:
            dtype = _numpy_dtype(ufunc, kinds)
        except (TypeError, OverflowError) as error:
            given = " and ".join(map(str, kinds))
            raise InputError(f"{ufunc.__name__} is not defined for {given}; use astype") from error
        return cls(ufunc, storable(dtype), {"dtype": np.float32} if dtype == np.float16 else {})

    def __call__(self, *values: Any) -> np.ndarray:
        if self.dtype.kind not in "iu":
            with np.errstate(all="ignore"):
                return self.ufunc(*values, **self.options)
        try:
            with np.errstate(all="ignore", divide="raise"):
                if self.ufunc in GROWING:
                    return self._exact(values)
                if self.ufunc in CHOOSING:
                    values = tuple(converted(np.atleast_1d(v), self.dtype) for v in values)
                return self.ufunc(*values)
        except InputError:
            raise
        except (FloatingPointError, ValueError) as error:
            raise InputError(f"{self.ufunc.__name__} has no integer result: {error}") from error

    def _exact(self, values: Sequence[Any]) -> np.ndarray:
        arrays = [np.atleast_1d(value) for value in values]
        if any(array.dtype == object for array in arrays):
            raise overflow(self.dtype)
        if self.ufunc in WRAPPING:
            result = self.ufunc(*(array.astype(self.dtype, copy=False) for array in arrays))
        else:
            arrays = [converted(array, self.dtype) for array in arrays]
            result = self.ufunc(*arrays)
        if not (np.abs(GROWING[self.ufunc](*arrays) - result) < 2.0**62).all():
            raise overflow(self.dtype)
        return result


def _numpy_dtype(ufunc: np.ufunc, kinds: Sequence[Any]) -> np.dtype:
    return ufunc(*(np.zeros(0, k) if isinstance(k, np.dtype) else k for k in kinds)).dtype


def _needs_widening(kinds: Sequence[Any]) -> bool:
    """Whether NumPy would round integers of these types to floats, or refuse a Python integer."""
    try:
        return _numpy_dtype(np.maximum, kinds).kind == "f"
    except OverflowError:
        return True


def apply(ufunc: np.ufunc, operands: Sequence[Operand], shape: Shape) -> Grid:
    """`ufunc(*operands)`. A side of 1 in a grid is stretched to that of `shape`."""
    function = _Function.of(ufunc, operands)
    grids = [operand for operand in operands if isinstance(operand, Grid)]
    full = [grid for grid in grids if grid.shape == shape]
    at_zero = _at_zero(function, operands)
    pattern = _pattern(ufunc, operands, shape, at_zero)
    from_sparse = any(g.sparse for g in grids) and all(g.sparse for g in full)
    if not pattern and from_sparse and math.prod(shape) > FILLED_ENTRIES:
        raise InputError(
            f"this {ufunc.__name__} would fill all {shape[0]} x {shape[1]} entries of a sparse "
            "matrix: call to_dense() first if you mean that"
        )
    sparse = bool(pattern)
    models = [grid.layout for grid in full if grid.sparse == sparse]
    layout = models[0] if models else choose_layout(shape, sparse, math.prod(shape))
    operands = [_fitted(o, layout) if isinstance(o, Grid) else o for o in operands]
    sources = [operands[k] for k in pattern] or operands
    fills = not sparse and (at_zero is None or or_none(at_zero) is not None)

    result = Grid(layout, function.dtype, sparse)
    for index in layout.indices():
        filled = [g for g in sources if isinstance(g, Grid) and _own(g, index) in g.blocks]
        if filled or fills:
            inputs = [_input(operand, index) for operand in operands]
            arguments = function, inputs, pattern, layout.block_shape(index)
            whole = filled and all(grid.shape == shape for grid in filled)
            box = hull([grid.box(index) for grid in filled]) if whole else None
            entries = sum(grid.entries[index] for grid in filled) if whole else np.inf
            stage = ufunc.__name__.replace("_", "-") + "-entries"
            result.add(index, stage, _apply, *arguments, entries=entries, box=box)
    return result


def convert(grid: Grid, dtype: Any = None, sparse: bool | None = None) -> Grid:
    """The same blocks in another type, or the other form."""
    dtype = grid.dtype if dtype is None else storable(dtype)
    if dtype == grid.dtype and sparse in (None, grid.sparse):
        return grid
    return _each_block(grid, "convert", converted, dtype, grid.sparse if sparse is None else sparse)


def component(grid: Grid, name: str) -> Grid:
    """The "real" or the "imag" part."""
    function = _real if name == "real" else _imaginary
    return _each_block(grid, name, function, np.zeros(0, grid.dtype).real.dtype, grid.sparse)


def _each_block(
    grid: Grid, stage: str, function: Callable[..., np.ndarray], dtype: np.dtype, sparse: bool
) -> Grid:
    """`function(stored values, dtype)` in place of the values. It must keep a zero."""
    result = Grid(grid.layout, dtype, sparse, labels=grid.labels)
    for index, block in grid.blocks.items():
        arguments = function, block, dtype, sparse
        result.add(index, stage, _map, *arguments, entries=grid.entries[index], box=grid.box(index))
    return result


def _map(function: Callable[..., Any], block: Block, dtype: np.dtype, sparse: bool) -> Block:
    if block is None:
        return None
    block = with_values(block, function(values_of(block), dtype))
    return or_none(to_sparse(block) if sparse else to_dense(block))


def _real(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(values.real, dtype)


def _imaginary(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(values.imag, dtype)


def _at_zero(function: _Function, operands: Sequence[Operand]) -> np.ndarray | None:
    """The result where every grid holds a zero, or None if there is none."""
    samples = [np.zeros((1, 1), o.dtype) if isinstance(o, Grid) else o for o in operands]
    try:
        return function(*samples)
    except InputError:
        return None


def _pattern(
    ufunc: np.ufunc, operands: Sequence[Operand], shape: Shape, at_zero: np.ndarray | None
) -> list[int]:
    """The operands in whose stored places the result can be other than zero; none if dense."""
    grids = {k: operand for k, operand in enumerate(operands) if isinstance(operand, Grid)}
    sparse = [k for k, grid in grids.items() if grid.sparse]
    full = [k for k in sparse if grids[k].shape == shape]
    if ufunc is np.multiply:
        return full or sparse[:1]
    if ufunc is np.divide and sparse == [0]:
        return sparse
    keeps_zero = at_zero is not None and not at_zero.any()
    return sparse if keeps_zero and len(sparse) == len(grids) else []


def _fitted(grid: Grid, layout: BlockLayout) -> Grid:
    rows = layout.rows if grid.shape[0] == layout.shape[0] else (0, 1)
    columns = layout.columns if grid.shape[1] == layout.shape[1] else (0, 1)
    return reblock(grid, BlockLayout(rows, columns))


def _own(grid: Grid, index: Index) -> Index:
    """The block of a fitted grid that serves a block of the result."""
    down, across = grid.layout.counts
    return min(index[0], down - 1), min(index[1], across - 1)


def _input(operand: Operand, index: Index) -> Any:
    if not isinstance(operand, Grid):
        return operand
    own = _own(operand, index)
    return operand.blocks.get(own), operand.layout.block_shape(own), operand.dtype, operand.sparse


def _apply(function: _Function, inputs: list[Any], pattern: list[int], shape: Shape) -> Block:
    def block_of(given: Any) -> Any:
        if not isinstance(given, tuple):
            return given
        return zeros(*given[1:]) if given[0] is None else given[0]

    blocks = list(map(block_of, inputs))
    if not pattern:
        return or_none(function(*map(to_dense, blocks)))
    for k in pattern:
        blocks[k] = _stretched(blocks[k], shape)
    places, stored = _union([blocks[k] for k in pattern])
    values = [stored.pop(0) if k in pattern else _at(places, b) for k, b in enumerate(blocks)]
    result = with_values(places, function(*values))
    scaled = function.ufunc in SCALING and sum(isinstance(given, tuple) for given in inputs) == 1
    return or_none(result) if scaled else without_zeros(result)  # a stored zero may be an edge


def _stretched(block: Block, shape: Shape) -> Block:
    if block.shape[0] != shape[0]:
        block = block[np.zeros(shape[0], int)]
    if block.shape[1] != shape[1]:
        block = block[:, np.zeros(shape[1], int)].sorted_indices()
    return block


def _union(blocks: list[Block]) -> tuple[Block, list[np.ndarray]]:
    """The places that any sparse block stores, and each block's values in them."""
    if len(blocks) == 1:
        return blocks[0], [blocks[0].data]
    marks = [with_values(b, np.full(b.nnz, 1 << k, np.uint8)) for k, b in enumerate(blocks)]
    places = sum(marks[1:], marks[0])
    values = [np.zeros(places.nnz, block.dtype) for block in blocks]
    for k, block in enumerate(blocks):
        values[k][places.data & 1 << k != 0] = block.data
    return places, values


def _at(places: Block, operand: Any) -> Any:
    """The values of a number, a row, a column or a dense block in a sparse block's places."""
    if not (sp.issparse(operand) or isinstance(operand, np.ndarray)):
        return operand
    operand = to_dense(operand)
    if operand.shape[1] == 1:
        column = np.broadcast_to(operand[:, 0], places.shape[0])
        return np.repeat(column, np.diff(places.indptr))
    if operand.shape[0] == 1:
        return operand[0][places.indices]
    return operand[np.repeat(np.arange(len(operand)), np.diff(places.indptr)), places.indices]
