"""Sparse LU of a block that one worker holds, by SuperLU, after a check that the factors will fit.

Whatever rows are chosen as pivots, L and U each fit the pattern of the Cholesky factor of A^T A
(George and Ng, 1985). Its entries are counted, without storing any, until they pass the budget.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.kernels.intrinsics import empty
from hama_ops.kernels.jit import row_kernel
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, unsigned
from hama_ops.linalg.matrix.matrix import Matrix

ENTRY_BYTES = 32  # of a factor, at the moment when SuperLU's copy and ours both exist
DOMINANT = 2 + 1e-12  # a row's sum of magnitudes, over its diagonal
MAX_ENTRIES = 2**31 - 1  # SuperLU's indices have 32 bits


class TooLarge(InputError):
    """The factors might not fit a worker's memory."""


class SparseFactors(NamedTuple):
    """`(weights * A)[rows][:, columns] = lower @ upper`, in plain arrays that can be sent."""

    lower: Block  # each row ends with its diagonal, which counts as 1
    upper: Block  # each row starts with its diagonal
    weights: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    def solve(self, b: np.ndarray) -> np.ndarray:
        b, x = np.require(b, float, ["C", "A", "W"]), np.empty(b.shape)
        triangles = *csr_arrays(self.lower), *csr_arrays(self.upper)
        _substitute(*triangles, self.weights, unsigned(self.rows), unsigned(self.columns), b, x)
        return x


def entry_budget(A: Matrix, sharers: int = 1) -> int:
    """How many entries each of `sharers` sets of factors may have, in half a worker's memory."""
    import psutil

    memory = min(w.memory or psutil.virtual_memory().total for w in A.context.cluster.workers())
    return min(memory // (2 * ENTRY_BYTES * sharers), MAX_ENTRIES)


def require_room(entries: int, budget: int) -> None:
    if entries > budget:
        raise TooLarge(
            f"the sparse LU factors might need more than {budget * ENTRY_BYTES / 2**30:.2g} GiB, "
            "their share of one worker's memory"
        )


def stable_factors(block: Block, symmetric: bool, budget: int) -> SparseFactors | None:
    """Pivots on the diagonal, in a symmetric ordering with far less fill, where that is as stable
    as any others: if the diagonal dominates, or the matrix proves definite."""
    diagonal = block.diagonal()
    dominant = (abs(block).sum(axis=1) <= DOMINANT * abs(diagonal)).all()
    if diagonal.all() and (dominant or (symmetric and np.ptp(np.sign(diagonal)) == 0)):
        factors = factorise(block, True, budget)
        if factors and (dominant or np.ptp(np.sign(factors.upper.diagonal())) == 0):
            return factors
    return factorise(block, False, budget)


def factorise(block: Block, symmetric: bool, budget: int) -> SparseFactors | None:
    """Of a square float64 block, or None if it is singular. `symmetric` pivots on the diagonal."""
    from scipy.sparse.csgraph import structural_rank
    from scipy.sparse.linalg import splu

    size = block.shape[0]
    weights = np.ones(size)
    if not symmetric:  # or the largest rows would win every choice of a pivot
        weights = np.ldexp(weights, np.minimum(-np.frexp(abs(block).max(1).toarray())[1], 1000))
    block = sp.csc_array(sp.diags_array(weights) @ block)
    block.eliminate_zeros()
    require_room(block.nnz, budget)
    block.indices, block.indptr = block.indices.astype(np.intc), block.indptr.astype(np.intc)
    if structural_rank(block) < size:  # SuperLU can crash on these
        return None
    ordering = "MMD_AT_PLUS_A" if symmetric else "COLAMD"
    settings = {"permc_spec": ordering, "options": {"SymmetricMode": symmetric}}
    try:
        if size * size > budget:
            require_room(2 * _factor_entries(block, symmetric, settings, budget // 2), budget)
        found = splu(block, diag_pivot_thresh=0.0 if symmetric else 1.0, **settings)
    except MemoryError:
        raise TooLarge("SuperLU could not allocate the sparse LU factors") from None
    except RuntimeError as error:
        if "singular" not in str(error):
            raise TooLarge(f"SuperLU could not make the sparse LU factors: {error}") from None
        return None
    lower, upper = sp.csr_array(found.L), sp.csr_array(found.U)
    return SparseFactors(lower, upper, weights, np.argsort(found.perm_r), np.argsort(found.perm_c))


def _factor_entries(block: Block, symmetric: bool, settings: dict, most: int) -> int:
    """A bound on the entries of one factor; or some count past `most`."""
    from scipy.sparse.linalg import spilu

    # SciPy gives the ordering only with factors: take ones that drop all but a heavy diagonal.
    size = block.shape[0]
    pattern = sp.csc_array((np.ones(block.nnz), block.indices, block.indptr), block.shape)
    heavy = pattern + sp.eye_array(size, format="csc") * (4.0 * size)
    order = np.argsort(spilu(heavy, drop_tol=1, fill_factor=1, **settings).perm_c)
    if symmetric:
        ordered = sp.csc_array((pattern + pattern.T)[order][:, order])
        starts = ordered.indices
    else:  # a row joins all its columns in A^T A; joining each to the first fills in the same
        ordered = heavy[:, order]
        by_rows = ordered.tocsr()
        starts = by_rows.indices[by_rows.indptr[:-1]][ordered.indices]
    return _count_fill(ordered.indptr.astype(np.int64), starts.astype(np.int64), most)


@row_kernel
def _count_fill(indptr: np.ndarray, starts: np.ndarray, most: int) -> int:
    """Row k of a Cholesky factor is the paths from its `starts` up the elimination tree to k."""
    size = len(indptr) - 1
    parent, seen = np.full(size, -1), np.full(size, -1)
    count = size
    for row in range(size):
        for entry in range(indptr[row], indptr[row + 1]):
            node = starts[entry]
            while node < row and seen[node] != row:
                seen[node] = row
                count += 1
                if parent[node] < 0:
                    parent[node] = row
                node = parent[node]
        if count > most:
            break
    return count


@row_kernel
def _substitute(
    lower_indptr: np.ndarray,
    lower_indices: np.ndarray,
    lower: np.ndarray,
    upper_indptr: np.ndarray,
    upper_indices: np.ndarray,
    upper: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    b: np.ndarray,
    x: np.ndarray,
) -> None:
    one, y = np.uint64(1), empty(b.shape, np.float64)
    for row in range(len(b)):
        for side in range(b.shape[1]):
            total = weights[rows[row]] * b[rows[row], side]
            for entry in range(np.uint64(lower_indptr[row]), lower_indptr[row + 1] - one):
                total -= lower[entry] * y[lower_indices[entry], side]
            y[row, side] = total
    for row in range(len(b) - 1, -1, -1):
        for side in range(b.shape[1]):
            total = y[row, side]
            for entry in range(upper_indptr[row] + one, np.uint64(upper_indptr[row + 1])):
                total -= upper[entry] * y[upper_indices[entry], side]
            x[columns[row], side] = y[row, side] = total / upper[upper_indptr[row]]
