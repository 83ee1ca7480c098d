"""A matrix inside a loop: each partition multiplies its panel of rows by a ghosted vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Peer
from hama_ops.engines.dag import persist
from hama_ops.engines.vertex import Persisted, Vertex
from hama_ops.kernels import spmv
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, plain, unsigned, values_of, with_values
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.numbers import cast
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.parallel.halo import Halo, should_share
from hama_ops.parallel.layout import Layout

BAND_ROWS = 3  # the columns that a banded panel spans, for each of its rows
FAINTEST = 1e-150  # a diagonal entry below it counts as missing

Entrywise = Callable[[np.ndarray], np.ndarray]


def panels_of(matrix: Matrix) -> list[Persisted]:
    """The matrix as resident full-width panels, one for each partition."""

    def make() -> list[Persisted]:
        grid = reblock(matrix.grid, matrix.grid.layout.panels())
        return persist(matrix.context.cluster, every_panel(grid))

    return matrix.cached("panels", make)


def over_panels(
    matrix: Matrix, stage: str, function: Callable[..., Any], *settings: Any
) -> list[Vertex]:
    """A vertex beside each panel, which runs `function(panel, first row, *settings)`."""
    return [
        Vertex(stage, function, panel, first_row, *settings, place=panel.place)
        for panel, first_row in zip(panels_of(matrix), matrix.grid.layout.rows, strict=False)
    ]


def scaled(panel: Block, exponent: int) -> Block:
    """`2**exponent * panel`, in float64."""
    panel = cast(panel, np.float64)
    # In two steps, as 2**exponent may itself be out of range.
    return panel * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2) if exponent else panel


class PanelLike:
    """What a loop may be given in place of a panel."""

    async def operator(self, layout: Layout, exponent: int) -> Operator:
        raise NotImplementedError


class Operator:
    """One partition's rows of a real matrix, applied to float64 vectors.

    The panel's columns are in the local numbering of `halo`.
    """

    def __init__(self, panel: Block, halo: Halo) -> None:
        self.panel = panel
        self.halo = halo
        self.peer = halo.layout.peer
        self.rows = halo.layout.rows if panel is None else panel.shape[0]

    @classmethod
    async def join(
        cls, peer: Peer, panel: Block, splits: Sequence[int], exponent: int = 0, whole: bool = False
    ) -> Operator:
        """The operator `2**exponent * A`, for vectors that the partitions own by `splits`.

        With `whole`, local numbers are positions.
        """
        sparse, layout = sp.issparse(panel), Layout(peer, splits)
        if isinstance(panel, PanelLike):
            return await panel.operator(layout, exponent)
        if exponent or not sparse or panel.dtype not in (np.float32, np.int64):
            panel = scaled(panel, exponent)
        if not sparse:
            return cls(plain(panel), Halo(layout, np.arange(layout.size), shared=True))
        needs = unsigned(panel.indices)
        if whole or await should_share(layout, needs) or await _banded(layout, needs):
            return cls(panel, Halo(layout, needs, shared=True))
        halo = Halo(layout, needs, shared=False)
        arrays = panel.data, halo.local(needs).view(panel.indices.dtype), panel.indptr
        return cls(sp.csr_array(arrays, shape=(panel.shape[0], halo.size)), halo)

    def diagonal(self) -> np.ndarray:
        return self.panel.diagonal(self.halo.owned.start).astype(np.float64, copy=False)

    async def row_sizes(self) -> np.ndarray:
        return row_peaks(self.panel)

    async def lead_signs(self) -> np.ndarray:
        """The sign that most diagonal entries have, or 0 for a constraint: a row that lacks it."""
        diagonal = self.diagonal()
        sign = np.copysign(1, await self.peer.sum(np.sign(diagonal).sum()))
        return sign * (diagonal * sign > FAINTEST)

    async def pivot_sizes(self) -> np.ndarray:
        """The diagonal's magnitudes, where each constraint gains that of `B inv(D) B^T`.

        For a symmetric matrix, these sizes change with the units as the diagonal would.
        """
        diagonal, lead = self.diagonal(), await self.lead_signs() != 0
        inverse = np.divide(1, abs(diagonal), out=np.zeros(len(lead)), where=lead)
        return abs(diagonal) + np.where(lead, 0, await self.apply(inverse, np.square))

    async def apply(self, owned: np.ndarray, entrywise: Entrywise | None = None) -> np.ndarray:
        """This partition's rows of A x, given its rows of x: a vector, or several side by side.

        With `entrywise`, which must leave 0 as it is, the matrix is that function of A's entries.
        """
        whole = await self.halo.spread(np.asarray(owned, np.float64))
        if entrywise:
            return self._mapped(entrywise) @ whole
        result = np.empty((self.rows, *owned.shape[1:]))
        await self.product(whole, result)
        return result

    async def apply_transposed(
        self, rows: np.ndarray, entrywise: Entrywise | None = None
    ) -> np.ndarray:
        """This partition's share of A^T y, given the rows of y that match its rows of A."""
        return await self.halo.reduce(self._mapped(entrywise).T @ rows)

    async def product(self, whole: np.ndarray, into: np.ndarray) -> None:
        """Set `into` to these rows of A times vectors that the halo has updated."""
        if not sp.issparse(self.panel):
            np.matmul(self.panel, whole, out=into)
        elif whole.shape[1:] > (1,):
            spmv.wide_product(spmv.lanes_for(whole.shape[1]), *csr_arrays(self.panel), whole, into)
        else:
            spmv.product(*csr_arrays(self.panel), whole.ravel(), into.ravel())

    def _mapped(self, entrywise: Entrywise | None) -> Block:
        if not entrywise:
            return self.panel
        return with_values(self.panel, entrywise(cast(values_of(self.panel), np.float64)))


async def _banded(layout: Layout, needs: np.ndarray) -> bool:
    """Then a whole vector costs nothing more: pages that nobody touches take no memory."""
    span = int(needs.max()) - int(needs.min()) if len(needs) else 0
    return not await layout.peer.max(span > BAND_ROWS * layout.rows)


def row_peaks(panel: Block) -> np.ndarray:
    """The largest magnitude in each row."""
    if sp.issparse(panel):
        indptr, _, values = csr_arrays(panel)
        return spmv.row_peaks(indptr, values)
    highest, lowest = (f(axis=1, initial=0).astype(float) for f in (panel.max, panel.min))
    return np.maximum(highest, -lowest)
