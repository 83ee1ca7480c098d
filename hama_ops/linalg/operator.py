"""A matrix inside a loop: each partition multiplies its panel of rows by the whole vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Boundary, Peer
from hama_ops.engines.dag import keep
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.kernels import spmv
from hama_ops.linalg.blocks import Block, csr_arrays, plain, values_of, with_values
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.numbers import cast
from hama_ops.linalg.reblock import every_panel, reblock

FAINTEST = 1e-150  # a diagonal entry below it counts as missing

Entrywise = Callable[[np.ndarray], np.ndarray]


def panels_of(matrix: Matrix) -> list[Held]:
    """The matrix as resident full-width panels, one for each partition."""

    def make() -> list[Held]:
        grid = reblock(matrix.grid, matrix.grid.layout.panels())
        return keep(matrix.context.cluster, every_panel(grid))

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


class Operator:
    """One partition's rows of a real matrix, applied to float64 vectors."""

    def __init__(self, peer: Peer, panel: Block, splits: Sequence[int], boundary: Boundary) -> None:
        self.panel = panel
        self.boundary = boundary
        self._peer = peer
        self._splits = splits

    @classmethod
    async def join(
        cls, peer: Peer, panel: Block, splits: Sequence[int], exponent: int = 0
    ) -> Operator:
        """The operator `2**exponent * A`, for vectors that the partitions own by `splits`."""
        sparse = sp.issparse(panel)
        if exponent or not sparse or panel.dtype not in (np.float32, np.int64):
            panel = scaled(panel, exponent)
        if not sparse:
            panel = plain(panel)
        return cls(peer, panel, splits, await peer.boundary(splits, _columns(panel)))

    def diagonal(self) -> np.ndarray:
        return self.panel.diagonal(self.boundary.owned.start).astype(np.float64, copy=False)

    async def pivot_sizes(self) -> np.ndarray:
        """The diagonal's magnitudes, where each constraint gains that of `B inv(D) B^T`.

        A constraint is a row whose diagonal entry lacks the sign that most have. For a symmetric
        matrix, these sizes change with the units as the diagonal would.
        """
        diagonal = self.diagonal()
        lead = diagonal * np.copysign(1, await self._peer.sum(np.sign(diagonal).sum())) > FAINTEST
        inverse = np.divide(1, abs(diagonal), out=np.zeros(len(lead)), where=lead)
        return abs(diagonal) + np.where(lead, 0, await self.apply(inverse, np.square))

    async def apply(self, owned: np.ndarray, entrywise: Entrywise | None = None) -> np.ndarray:
        """This partition's rows of A x, given its rows of x: a vector, or several side by side.

        With `entrywise`, which must leave 0 as it is, the matrix is that function of A's entries.
        """
        whole = await self.boundary.spread(np.asarray(owned, np.float64))
        if entrywise:
            return self._mapped(entrywise) @ whole
        result = np.empty((self.panel.shape[0], *owned.shape[1:]))
        self.product(whole, result)
        return result

    async def apply_transposed(
        self, rows: np.ndarray, entrywise: Entrywise | None = None
    ) -> np.ndarray:
        """This partition's share of A^T y, given the rows of y that match its rows of A."""
        parcels = self._parcels(self._mapped(entrywise).T @ rows)
        owned = self.boundary.owned
        result = np.zeros((owned.stop - owned.start, *rows.shape[1:]))
        for positions, terms in (await self._peer.exchange(parcels)).values():
            result[positions] += terms
        return result

    def product(self, whole: np.ndarray, into: np.ndarray) -> None:
        """Set `into` to these rows of A times vectors that the boundary has refreshed."""
        if not sp.issparse(self.panel):
            np.matmul(self.panel, whole, out=into)
        elif whole.shape[1:] > (1,):
            spmv.wide_product(*csr_arrays(self.panel), whole, into)
        else:
            spmv.product(*csr_arrays(self.panel), whole.ravel(), into.ravel())

    def _mapped(self, entrywise: Entrywise | None) -> Block:
        if not entrywise:
            return self.panel
        return with_values(self.panel, entrywise(cast(values_of(self.panel), np.float64)))

    def _parcels(self, whole: np.ndarray) -> dict[int, tuple[Any, np.ndarray]]:
        return {
            owner: (positions, whole[self._splits[owner] : self._splits[owner + 1]][positions])
            for owner, positions in self._touched.items()
        }

    @cached_property
    def _touched(self) -> dict[int, np.ndarray | slice]:
        """By owner, the positions in its share of a vector at which this panel has entries."""
        used = np.zeros(self.panel.shape[1], bool)
        used[_columns(self.panel)] = True
        return {
            owner: slice(None) if share.mean() > 0.5 else np.flatnonzero(share)
            for owner, share in enumerate(np.split(used, self._splits[1:-1]))
            if share.any()
        }


def row_peaks(panel: Block) -> np.ndarray:
    """The largest magnitude in each row."""
    if sp.issparse(panel):
        indptr, _, values = csr_arrays(panel)
        return spmv.row_peaks(indptr, values)
    highest, lowest = (f(axis=1, initial=0).astype(float) for f in (panel.max, panel.min))
    return np.maximum(highest, -lowest)


def _columns(panel: Block) -> np.ndarray:
    return panel.indices if sp.issparse(panel) else np.arange(panel.shape[1])
