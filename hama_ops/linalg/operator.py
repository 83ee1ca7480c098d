"""A matrix inside a loop: each partition multiplies its panel of rows by the whole vector."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from numba import njit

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
        """This partition's rows of A x, given its entries of x."""
        result = np.empty(self.panel.shape[0])
        self.product(await self.boundary.spread(owned), result, result)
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
