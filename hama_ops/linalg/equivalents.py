"""Systems that have the same solution as the user's, in the form that the solvers take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.linalg.matrix.blocks import Block, to_dense, to_sparse, with_values
from hama_ops.linalg.matrix.composing import block_array
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.labels import is_pandas
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.linalg.matrix.matrix import Matrix, from_value, size_of, split_like
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.linalg.operator import panels_of


def plain(matrix: Matrix) -> Matrix:
    """In two dimensions, without labels."""
    return matrix.derive(matrix.grid, "solve", ndim=2, labels=(None, None))


def _in_row_order(A: Matrix, name: str, given: Any) -> np.ndarray:
    """Labels, if there are any, place an item for each of A's rows."""
    labelled = is_pandas(given) or (isinstance(given, Matrix) and given.grid.labels[0] is not None)
    if labelled and A.grid.labels[0] is not None:
        given = split_like(A, given, f"{name}, which has labels,")
    return given.to_numpy() if isinstance(given, Matrix) else np.asarray(given)


def fixed_positions(A: Matrix, fixed: Any) -> np.ndarray:
    """From positions, which may repeat or count from the end, or from a mask."""
    given, size = _in_row_order(A, "fixed", fixed), A.shape[0]
    if given.dtype == bool and given.shape == (size,):
        return np.flatnonzero(given)
    if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
        raise InputError(f"fixed must be whole numbers, or a mask of {size} booleans")
    if given.size == size > 2 and np.isin(given, (0, 1)).all():
        raise InputError("fixed looks like a mask: give it as booleans, or give the positions")
    if given.size and not -size <= given.min() <= given.max() < size:
        raise InputError(f"fixed must lie from 0 to {size - 1}, not {given.min()} to {given.max()}")
    return given.astype(np.int64).ravel() % size


@dataclass(frozen=True)
class Fixed:
    """A with the rows and columns of some unknowns cleared but for the diagonal.

    The cleared entries stay as zeros, so that the nodes can still be told from the pattern.
    """

    positions: np.ndarray  # as the user gave them
    matrix: Matrix
    free: Matrix  # a column of booleans

    @classmethod
    def of(cls, A: Matrix, fixed: Any) -> Fixed:
        positions, rows = fixed_positions(A, fixed), A.grid.layout.rows

        def make() -> Fixed:
            grid = Grid(A.grid.layout.panels(), A.dtype, A.sparse, labels=A.grid.labels)
            free, held = (
                Grid(BlockLayout(rows, (0, 1)), np.dtype(bool), False),
                np.unique(positions),
            )
            for index, panel in enumerate(panels_of(A)):
                span = slice(*rows[index : index + 2])
                grid.add((index, 0), "fix", _cleared, panel, span.start, held)
                free.add((index, 0), "fix", _free, span, held)
            return cls(positions, A.derive(grid, "fix").persist(), A.derive(free, "fix").persist())

        return A.latest("fixed", (positions,), make)

    def reduced(
        self, A: Matrix, b: Matrix, values: Any
    ) -> tuple[Matrix, Callable[[Matrix], Matrix]]:
        """The lazy load on the cleared matrix, and what turns its x into that of A and b."""
        if values is None:
            return plain(b) * self.free, lambda x: x * self.free
        known = self._known(values, b.grid.shape[1])
        if np.result_type(A.dtype, b.dtype).char in "fF":
            known = known.astype(np.complex64 if known.dtype.kind == "c" else np.float32)
        return (plain(b) - plain(A) @ known) * self.free, lambda x: x * self.free + known

    def _known(self, values: Any, width: int) -> Matrix:
        """The vectors that are `values` at the fixed unknowns, and 0 elsewhere."""
        size, positions = self.matrix.shape[0], self.positions
        values = _in_row_order(self.matrix, "values", values)
        values = values.reshape(len(values) if values.ndim else 1, -1 if values.size else 1)
        if len(values) == size != len(positions):
            values = values[positions]
        fits = len(values) in (1, len(positions)) and values.shape[1] in (1, width)
        if not fits or values.dtype.kind not in "biufc":
            raise InputError(
                f"values must be a number, or one for each of the {len(positions)} fixed unknowns "
                f"or for all {size}, and it is {size_of(values)} {values.dtype}"
            )
        values = np.broadcast_to(values, (len(positions), width))
        rows, first, again = np.unique(positions, return_index=True, return_inverse=True)
        if not np.isfinite(values).all():
            raise InputError("values holds NaN or infinity")
        if (values != values[first][again]).any():
            raise InputError("fixed names an unknown twice, with different values")
        entries = values[first].ravel(), (rows.repeat(width), np.tile(np.arange(width), len(rows)))
        known = from_value(self.matrix.context, sp.csr_array(entries, (size, width)))
        return split_like(self.matrix, known, "values").to_dense()


def _free(rows: slice, held: np.ndarray) -> np.ndarray:
    return ~np.isin(np.arange(rows.start, rows.stop), held)[:, None]


def _cleared(panel: Block, first_row: int, held: np.ndarray) -> Block:
    sparse = to_sparse(panel)
    own = ~_free(slice(first_row, first_row + panel.shape[0]), held)[:, 0]
    rows = np.repeat(np.arange(len(own), dtype=np.int32), np.diff(sparse.indptr))
    crossed = (own[rows] | np.isin(sparse.indices, held)) & (sparse.indices != rows + first_row)
    result = with_values(sparse, sparse.data * ~crossed)
    if (missing := own & (sparse.diagonal(first_row) == 0)).any():
        result = result + sp.diags_array(missing, offsets=first_row, shape=panel.shape, dtype=bool)
    return result if sp.issparse(panel) else result.toarray()


@dataclass(frozen=True)
class RealForm:
    """A complex system as a real one of twice the order, with Re and Im of an unknown together.

    Each row is first turned so that its diagonal entry is real, which changes no norm. Jacobi's
    preconditioner is then the complex one, and a Hermitian matrix is a symmetric one.
    """

    matrix: Matrix
    turns: Matrix  # a column of numbers of magnitude 1


def real_form(A: Matrix) -> RealForm:
    def make() -> RealForm:
        layout = A.grid.layout.panels()
        doubled = BlockLayout(
            *(tuple(2 * at for at in side) for side in (layout.rows, layout.columns))
        )
        grid = Grid(doubled, np.finfo(A.dtype).dtype, A.sparse)
        turns = Grid(BlockLayout(layout.rows, (0, 1)), A.dtype, sparse=False)
        for index, panel in enumerate(panels_of(A)):
            turns.add((index, 0), "real-form", _turns, panel, layout.rows[index])
            grid.add((index, 0), "real-form", _real_panel, panel, turns.blocks[index, 0])
        return RealForm(*(A.derive(each, "real-form").persist() for each in (grid, turns)))

    return A.cached("real form", make)


def _turns(panel: Block, first_row: int) -> np.ndarray:
    turns, diagonal = np.ones((panel.shape[0], 1), panel.dtype), panel.diagonal(first_row)
    # A diagonal that is real but for rounding stays, or a Hermitian matrix would not.
    turned = abs(diagonal.imag) > 1000 * np.finfo(panel.dtype).eps * abs(diagonal.real)
    turns[np.flatnonzero(turned), 0] = diagonal[turned].conj() / abs(diagonal[turned])
    return turns


def _real_panel(panel: Block, turns: np.ndarray) -> Block:
    sparse = to_sparse(panel)
    values = sparse.data * turns[:, 0].repeat(np.diff(sparse.indptr))
    blocks = np.stack([values.real, -values.imag, values.imag, values.real], 1).reshape(-1, 2, 2)
    shape = 2 * panel.shape[0], 2 * panel.shape[1]
    real = sp.bsr_array((blocks, sparse.indices, sparse.indptr), shape=shape)
    return sp.csr_array(real.tocsr()) if sp.issparse(panel) else real.toarray()


def to_real(vectors: Matrix) -> Matrix:
    """Of vectors at full width: each row becomes its real part and its imaginary part."""
    dtype = np.finfo(np.result_type(vectors.dtype, np.complex64)).dtype
    return _each_panel(vectors, _interleaved, [2 * at for at in vectors.grid.layout.rows], dtype)


def to_complex(vectors: Matrix) -> Matrix:
    rows = vectors.grid.layout.rows
    even = BlockLayout(
        tuple(dict.fromkeys(at // 2 * 2 for at in rows)), vectors.grid.layout.columns
    )
    vectors = vectors.derive(reblock(vectors.grid, even), "real-form")
    dtype = np.result_type(vectors.dtype, np.complex64)
    return _each_panel(vectors, _paired, [at // 2 for at in even.rows], dtype)


def real_modes(A: Matrix, modes: Any, name: str = "near_nullspace") -> Matrix:
    """The real vectors that span what these complex ones do."""

    def make() -> Matrix:
        given = plain(split_like(A, modes, name))
        return block_array([[to_real(given), to_real(given * 1j)]]).persist()

    return A.latest(f"real {name}", (modes,), make)


def _each_panel(vectors: Matrix, function: Any, rows: list[int], dtype: np.dtype) -> Matrix:
    grid = Grid(BlockLayout(tuple(rows), vectors.grid.layout.columns), dtype, sparse=False)
    for index, panel in enumerate(every_panel(vectors.grid)):
        grid.add((index, 0), "real-form", function, panel, dtype)
    return vectors.derive(grid, "real-form")


def _interleaved(block: Block, dtype: np.dtype) -> np.ndarray:
    block = to_dense(block)
    return np.stack([block.real, block.imag], 1).astype(dtype).reshape(-1, block.shape[1])


def _paired(block: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (block[::2] + 1j * block[1::2]).astype(dtype)
