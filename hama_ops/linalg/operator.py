"""A matrix inside a loop: each partition multiplies its panel of rows by the whole vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.engines.bsp import Boundary, Peer
from hama_ops.engines.dag import keep
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.kernels.jit import jit
from hama_ops.linalg.blocks import Block, csr_arrays, plain, values_of, with_values
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.numbers import cast
from hama_ops.linalg.reblock import every_panel, reblock

# Full fast-math would assume that there is no infinity or NaN.
kernel = jit(fastmath={"reassoc", "contract"}, error_model="numpy")
# For loops over a sparse row, which is too short to gain from being vectorised.
row_kernel = jit(fastmath={"contract"}, error_model="numpy")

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
            _wide_product(*csr_arrays(self.panel), whole, into)
        else:
            _product(*csr_arrays(self.panel), whole.ravel(), into.ravel())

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
        return _sparse_peaks(indptr, values)
    highest, lowest = (f(axis=1, initial=0).astype(float) for f in (panel.max, panel.min))
    return np.maximum(highest, -lowest)


@row_kernel
def _sparse_peaks(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    peaks = np.empty(len(indptr) - 1)
    for row in range(len(peaks)):
        peak = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            peak = max(peak, abs(np.float64(values[entry])))
        peaks[row] = peak
    return peaks


def _columns(panel: Block) -> np.ndarray:
    return panel.indices if sp.issparse(panel) else np.arange(panel.shape[1])


@row_kernel
def _product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, whole: np.ndarray, into: np.ndarray
) -> None:
    for row in range(len(into)):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += values[entry] * whole[indices[entry]]
        into[row] = total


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


@row_kernel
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
