"""A matrix inside a loop: each partition multiplies its panel of rows by the whole vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.engines.bsp import Boundary, Peer
from hama_ops.engines.dag import keep
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.linalg.blocks import Block, csr_arrays
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.numbers import cast
from hama_ops.linalg.reblock import every_panel, reblock

# Full fast-math would assume that there is no infinity or NaN.
kernel = njit(nogil=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
# For loops over a sparse row, which is too short to gain from being vectorised.
row_kernel = njit(nogil=True, cache=True, fastmath={"contract"}, error_model="numpy")

Entrywise = Callable[[np.ndarray], np.ndarray]
BAND = 2**16 - 1  # how far from the diagonal a Triangle reaches
WINDOW = 2**8  # rows of a Triangle that are sorted together


class Triangle(NamedTuple):
    """A panel of a symmetric matrix in half the bytes, for products with one vector.

    An entry below the diagonal also stands for its mirror image, if that is in the same panel and
    within BAND. Rows are sorted by length in windows, so the processor foresees where each ends.
    """

    diagonal: np.ndarray
    order: np.ndarray  # each row's place in its window
    lengths: np.ndarray
    distances: np.ndarray  # of each entry from the diagonal
    values: np.ndarray
    outer: np.ndarray  # a row and a range of the panel's own entries, for all that are left out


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


def triangles_of(matrix: Matrix) -> list[Held]:
    """For each panel of a sparse symmetric matrix, its Triangle, or None if that would not pay."""
    cluster = matrix.context.cluster
    return matrix.cached("triangles", lambda: keep(cluster, over_panels(matrix, "fold", _fold)))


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
            panel = np.require(panel, requirements=["C", "A"])
        return cls(peer, panel, splits, await peer.boundary(splits, _columns(panel)))

    def diagonal(self) -> np.ndarray:
        return self.panel.diagonal(self.boundary.owned.start).astype(np.float64, copy=False)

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

    def product(
        self, whole: np.ndarray, into: np.ndarray, triangle: Triangle | None = None
    ) -> None:
        """Set `into` to these rows of A times vectors that the boundary has refreshed."""
        if not sp.issparse(self.panel):
            np.matmul(self.panel, whole, out=into)
            return
        arrays = csr_arrays(self.panel)
        if whole.shape[1:] > (1,):
            _wide_product(*arrays, whole, into)
        elif triangle:
            _folded_product(*triangle[:5], whole[self.boundary.owned].ravel(), into.ravel())
            _add_ranges(triangle.outer, *arrays[1:], whole.ravel(), into.ravel())
        else:
            _product(*arrays, whole.ravel(), into.ravel())

    def _mapped(self, entrywise: Entrywise | None) -> Block:
        if not entrywise:
            return self.panel
        if not sp.issparse(panel := self.panel):
            return entrywise(panel)
        values = entrywise(cast(panel.data, np.float64))
        return sp.csr_array((values, panel.indices, panel.indptr), shape=panel.shape)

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


def _fold(panel: Block, first_row: int) -> Triangle | None:
    indptr, indices, values = csr_arrays(panel)
    height = panel.shape[0]
    starts, lengths = np.empty(height, indptr.dtype), np.empty(height, np.uint16)
    outer = np.empty((2 * height, 3), indptr.dtype)
    outer = outer[: _find_band(indptr, indices, first_row, starts, lengths, outer)].copy()
    rows = np.lexsort((lengths, np.arange(height) // WINDOW))
    count = int(lengths.sum())
    if 4 * count < len(values):  # most entries would be left out
        return None
    triangle = Triangle(
        panel.diagonal(first_row),
        (rows % WINDOW).astype(np.uint8),
        lengths[rows],
        np.empty(count, np.uint16),
        np.empty(count, values.dtype),
        outer,
    )
    if 2 * sum(array.nbytes for array in triangle) > indptr.nbytes + indices.nbytes + values.nbytes:
        return None
    _copy_band(rows, starts, lengths, indices, values, first_row, *triangle[3:5])
    return triangle


@row_kernel
def _find_band(
    indptr: np.ndarray,
    indices: np.ndarray,
    first_row: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    outer: np.ndarray,
) -> int:
    """Where each row's mirrored entries lie. Returns how many ranges it wrote to `outer`."""
    count = 0
    for row in range(len(starts)):
        left, right = max(0, row - BAND), min(len(starts) - 1, row + BAND)
        first = start = middle = stop = np.int64(indptr[row])
        last = np.int64(indptr[row + 1])
        for entry in range(indptr[row], indptr[row + 1]):
            column = np.int64(indices[entry]) - first_row
            start += column < left
            middle += column < row
            stop += column <= right
        starts[row], lengths[row] = start, middle - start
        for begin, end in ((first, start), (stop, last)):
            if begin < end:
                outer[count, 0], outer[count, 1], outer[count, 2] = row, begin, end
                count += 1
    return count


@row_kernel
def _copy_band(
    rows: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first_row: int,
    distances: np.ndarray,
    kept: np.ndarray,
) -> None:
    at = 0
    for row in rows:
        for entry in range(starts[row], starts[row] + lengths[row]):
            distances[at], kept[at] = first_row + row - np.int64(indices[entry]), values[entry]
            at += 1


@row_kernel
def _folded_product(
    diagonal: np.ndarray,
    order: np.ndarray,
    lengths: np.ndarray,
    distances: np.ndarray,
    values: np.ndarray,
    owned: np.ndarray,
    into: np.ndarray,
) -> None:
    entry = np.uint64(0)
    for window in range(0, len(into), WINDOW):
        first, last = np.uint64(window), np.uint64(min(window + WINDOW, len(into)))
        for row in range(first, last):  # mirror images reach this window and earlier ones
            into[row] = diagonal[row] * owned[row]
        for place in range(first, last):
            row, end = first + order[place], entry + lengths[place]
            own, total = owned[row], 0.0
            while entry < end:
                column, value = row - distances[entry], values[entry]
                total += value * owned[column]
                into[column] += value * own
                entry += np.uint64(1)
            into[row] += total


@row_kernel
def _add_ranges(
    ranges: np.ndarray, indices: np.ndarray, values: np.ndarray, whole: np.ndarray, into: np.ndarray
) -> None:
    for index in range(len(ranges)):
        total = 0.0
        for entry in range(ranges[index, 1], ranges[index, 2]):
            total += values[entry] * whole[indices[entry]]
        into[ranges[index, 0]] += total
