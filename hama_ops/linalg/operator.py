"""A matrix inside a loop: each partition multiplies its panel of rows by the whole vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.engines.bsp import Boundary, Peer
from hama_ops.engines.dag import keep
from hama_ops.engines.vertex import Held
from hama_ops.linalg.blocks import Block, csr_arrays
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.numbers import cast
from hama_ops.linalg.reblock import every_panel, reblock

# Full fast-math would assume that there is no infinity or NaN.
kernel = njit(nogil=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def panels_of(matrix: Matrix) -> list[Held]:
    """The matrix as resident full-width panels, one for each partition."""

    def make() -> list[Held]:
        grid = reblock(matrix.grid, matrix.grid.layout.panels())
        return keep(matrix.context.cluster, every_panel(grid))

    return matrix.cached("panels", make)


class Operator:
    """One partition's rows of a real matrix, applied to float64 vectors."""

    def __init__(self, panel: Block, boundary: Boundary) -> None:
        self.panel = panel
        self.boundary = boundary

    @classmethod
    async def join(
        cls, peer: Peer, panel: Block, splits: Sequence[int], exponent: int = 0
    ) -> Operator:
        """The operator `2**exponent * A`, for vectors that the partitions own by `splits`."""
        sparse = sp.issparse(panel)
        if exponent or not (sparse and panel.dtype == np.float32):
            panel = cast(panel, np.float64)
        if exponent:  # in two steps, as 2**exponent may itself be out of range
            panel = panel * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)
        if not sparse:
            panel = np.require(panel, requirements=["C", "A"])
        needs = panel.indices if sparse else np.arange(splits[-1])
        return cls(panel, await peer.boundary(splits, needs))

    def diagonal(self) -> np.ndarray:
        return self.panel.diagonal(self.boundary.owned.start).astype(np.float64)

    async def apply(self, owned: np.ndarray) -> np.ndarray:
        """This partition's rows of A x, given its rows of x: a vector, or several side by side."""
        whole = await self.boundary.spread(np.asarray(owned, np.float64))
        result = np.empty((self.panel.shape[0], *owned.shape[1:]))
        if not sp.issparse(self.panel):
            np.matmul(self.panel, whole, out=result)
        elif owned.shape[1:] in ((), (1,)):
            self.product(whole.ravel(), result.ravel(), result.ravel())
        elif result.size:
            _wide_product(*csr_arrays(self.panel), whole, result)
        return result

    def product(self, whole: np.ndarray, into: np.ndarray, weights: np.ndarray) -> float:
        """Set `into` to these rows of A times a refreshed vector; return `weights @ into`."""
        if sp.issparse(self.panel):
            return _product_and_dot(*csr_arrays(self.panel), whole, into, weights)
        return float(weights @ np.matmul(self.panel, whole, out=into))


@kernel
def dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


# Rows are short: without "reassoc" the inner loop is not vectorised, which makes it faster.
@njit(nogil=True, cache=True, fastmath={"contract"})
def _product_and_dot(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    whole: np.ndarray,
    into: np.ndarray,
    weights: np.ndarray,
) -> float:
    total = 0.0
    for row in range(len(into)):
        product = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            product += values[entry] * whole[indices[entry]]
        into[row] = product
        total += product * weights[row]
    return total


@intrinsic(prefer_literal=True)
def _tile(_: Any, width: Any, *given: Any) -> Any:
    """`into[at:][:width] = sum(values[e] * whole[indices[e], column:][:width] for e in entries)`.

    Numba would keep the sums in memory. This keeps them in vector registers.
    """
    if not isinstance(width, types.IntegerLiteral):
        return None
    packed = types.StarArgTuple.from_types(given)
    lanes = ir.VectorType(ir.DoubleType(), width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = list(zip(packed, cgutils.unpack_tuple(builder, arguments[1]), strict=True))
        indices, values, whole, into = (
            context.make_array(kind)(context, builder, item) for kind, item in items[:4]
        )
        first, last, column, at = (context.cast(builder, v, k, types.intp) for k, v in items[4:])
        stride = builder.extract_value(whole.shape, 1)

        def item(array: Any, index: Any, kind: Any, wanted: Any) -> Any:
            loaded = builder.load(builder.gep(array.data, [index]))
            return context.cast(builder, loaded, kind.dtype, wanted)

        def span(array: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [index]), lanes.as_pointer())

        total = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, last, start=first) as loop:
            row = item(indices, loop.index, packed[0], types.intp)
            value = item(values, loop.index, packed[1], types.float64)
            value = builder.insert_element(lanes(None), value, ir.IntType(32)(0))
            value = builder.shuffle_vector(
                value, value, ir.VectorType(ir.IntType(32), lanes.count)(None)
            )
            source = span(whole, builder.add(builder.mul(row, stride), column))
            term = builder.fmul(value, builder.load(source, align=8), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), span(into, at), align=8)

    return types.void(width, packed), generate


@njit(nogil=True, cache=True)
def _wide_product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, whole: np.ndarray, into: np.ndarray
) -> None:
    """For two or more vectors. The last tile of a row may overlap the one before it."""
    width = whole.shape[1]
    step = 16 if width >= 16 else 8 if width >= 8 else 4 if width >= 4 else 2
    for row in range(len(into)):
        first, last = indptr[row], indptr[row + 1]
        for start in range(0, width, step):
            column = min(start, width - step)
            at = row * width + column
            if step == 16:
                _tile(16, indices, values, whole, into, first, last, column, at)
            elif step == 8:
                _tile(8, indices, values, whole, into, first, last, column, at)
            elif step == 4:
                _tile(4, indices, values, whole, into, first, last, column, at)
            else:
                _tile(2, indices, values, whole, into, first, last, column, at)
