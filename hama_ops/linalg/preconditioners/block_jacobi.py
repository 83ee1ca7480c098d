"""Block-Jacobi: each partition factorises its diagonal block, exactly or with no fill, ILU(0).

Applying it sends nothing. For a symmetric matrix the factors are L |D| L^T, which is positive
definite, as CG and MINRES need. A block with a bad pivot or with unstable factors is tried
again with a heavier and heavier diagonal (Manteuffel, 1980), so the set-up cannot fail.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.dag import persist
from hama_ops.engines.shipping import Cargo
from hama_ops.errors import InputError
from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import row_kernel
from hama_ops.linalg.direct.factors import square
from hama_ops.linalg.direct.sparse_lu import SparseFactors, TooLarge, entry_budget, factorise
from hama_ops.linalg.equivalents import real_form
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, to_sparse
from hama_ops.linalg.matrix.matrix import MatrixLike
from hama_ops.linalg.operator import Operator, over_panels, panels_of, scaled
from hama_ops.linalg.preconditioners.custom import OwnBlocks
from hama_ops.linalg.preconditioners.interface import Apply, Preconditioner
from hama_ops.linalg.properties import Survey, real_survey

SHIFTS = 0.0, 1e-3, 4e-3, 0.016, 0.06, 0.25, 1.0  # of the way to a dominant diagonal
MOST_GROWTH, POWER_STEPS = 5, 4
LEAST_PIVOT = 1e-11  # over its diagonal entry


class _Block(NamedTuple):
    factors: SparseFactors

    async def join(self, operator: Operator, positive: bool) -> Apply:
        async def apply(residuals: np.ndarray) -> np.ndarray:
            return self.factors.solve(residuals)

        return apply


def block_jacobi(
    A: MatrixLike,
    exact: bool = False,
    *,
    setup: Callable[[sp.csr_array], Callable[[np.ndarray], np.ndarray]] | None = None,
) -> Preconditioner:
    """Set up a block-Jacobi preconditioner, with a block for each partition of A.

    Parameters
    ----------
    A : Matrix or sparse matrix
        Square. A Matrix keeps the factors, so a second call costs nothing.
    exact : bool
        Factorise each diagonal block by sparse LU, instead of incomplete Cholesky or ILU(0).
    setup : callable, optional
        Your own solver of a block. `setup(block)` runs in each partition, once a solve, on a CSR
        array. It returns a function that takes a vector and gives the solution.

    Returns
    -------
    Preconditioner

    Raises
    ------
    InputError
        If A is not square, or exact factors might not fit the workers' memory.

    Examples
    --------
    >>> A = ws.poisson(100)
    >>> hama.solve(A, np.ones(100), preconditioner=hama.block_jacobi(A, exact=True)).iterations
    1
    """
    A = square(A)
    if setup is not None:
        if not callable(setup):
            raise InputError(f"setup must be a function, not {setup!r}")
        code, splits = Cargo().code("setup", setup), A.grid.layout.rows
        own = [(OwnBlocks, code, *both) for both in zip(panels_of(A), splits, strict=False)]
        return Preconditioner("custom", splits, True, own)
    A = real_form(A).matrix if A.dtype.kind == "c" else A
    name = "block-jacobi-exact" if exact else "block-jacobi"
    facts, cluster = real_survey(A, "A", "block-Jacobi"), A.context.cluster

    def make() -> Preconditioner:
        sharers = math.ceil(A.partitions / len(cluster.workers()))
        budget = entry_budget(A, sharers) if exact else None
        try:
            parts = persist(cluster, over_panels(A, name, _factorise_block, facts, budget))
        except TooLarge as error:
            raise InputError(f"{error}: use block-jacobi, or more partitions") from None
        return Preconditioner(name, A.grid.layout.rows, facts.symmetric, parts)

    return A.cached(name, make)


def _factorise_block(panel: Block, first_row: int, facts: Survey, budget: int | None) -> _Block:
    size = panel.shape[0]
    block = scaled(to_sparse(panel[:, first_row : first_row + size]), facts.exponent)
    diagonal, natural = block.diagonal(), np.arange(size)
    # What stands for the size of a diagonal entry that is missing: its row's largest, or A's.
    sizes = abs(scaled(to_sparse(panel), facts.exponent)).max(1).toarray()
    sizes[sizes == 0] = math.ldexp(facts.largest, facts.exponent) or 1
    sizes = np.where(abs(diagonal) > 1e-100 * sizes, abs(diagonal), sizes)
    signs, roots = np.where(diagonal < 0, -1, 1), np.sqrt(sizes)
    rest = block - sp.diags_array(diagonal)
    if facts.symmetric:  # or an entry that rounds to 0 on one side alone would skew the factors
        rest = (rest + rest.T) / 2
    dominance = roots * (abs(rest) @ (1 / roots))

    factors: SparseFactors | None
    for shift in SHIFTS:
        shifted = sp.csr_array(rest + sp.diags_array(signs * (sizes + shift * dominance)))
        if budget is None:
            factors = _incomplete(shifted)
        else:  # pivoting copes with a missing diagonal
            given = shifted if shift or facts.symmetric else block
            factors = factorise(given, facts.symmetric, budget)
        if not (factors and _sound(factors, sizes, signs, facts.symmetric)):
            continue
        if budget is not None or _growth(factors, block, roots) < MOST_GROWTH:
            break
    else:
        only = sp.csr_array(sp.diags_array(signs * sizes))
        factors = SparseFactors(only, only, np.ones(size), natural, natural)
    if facts.symmetric:
        factors.upper.data *= np.repeat(signs[factors.rows], np.diff(factors.upper.indptr))
    return _Block(factors)


def _sound(factors: SparseFactors, sizes: np.ndarray, signs: np.ndarray, symmetric: bool) -> bool:
    with np.errstate(all="ignore"):
        pivots = factors.upper.diagonal() / (factors.weights * sizes * signs)[factors.rows]
    if symmetric and (factors.rows != factors.columns).any():
        return False
    finite = np.isfinite(factors.lower.data).all() and np.isfinite(factors.upper.data).all()
    return bool(finite and ((pivots if symmetric else abs(pivots)) > LEAST_PIVOT).all())


def _growth(factors: SparseFactors, block: Block, roots: np.ndarray) -> float:
    """About the largest eigenvalue of the preconditioned block, which should be near 1.

    Incomplete factors can have sound pivots, and still be so ill-conditioned that it is huge.
    """
    vector, size = np.random.default_rng(0).standard_normal(len(roots)), 0.0
    with np.errstate(all="ignore"):
        for _ in range(POWER_STEPS):
            vector /= np.linalg.norm(vector) or 1
            vector = roots * factors.solve((block @ (vector / roots))[:, None])[:, 0]
            size = float(np.linalg.norm(vector))
    return size


def _incomplete(block: Block) -> SparseFactors:
    """Of a block of our own, which has every diagonal entry."""
    block.sort_indices()
    _eliminate(*csr_arrays(block))
    natural = np.arange(block.shape[0])
    triangles = sp.tril(block, format="csr"), sp.triu(block, format="csr")
    return SparseFactors(*triangles, np.ones(len(natural)), natural, natural)


@row_kernel
def _eliminate(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """ILU(0) in place (Saad, Iterative Methods for Sparse Linear Systems, 10.3.2)."""
    size = len(indptr) - 1
    pivots, place = zeros(size, np.int64), np.full(size, -1)
    for row in range(size):
        first, last = np.int64(indptr[row]), np.int64(indptr[row + 1])
        for entry in range(first, last):
            place[indices[entry]] = entry
        pivots[row] = place[row]
        for entry in range(first, pivots[row]):
            above = np.int64(indices[entry])
            values[entry] /= values[pivots[above]]
            for other in range(pivots[above] + 1, np.int64(indptr[above + 1])):
                if place[indices[other]] >= first:
                    values[place[indices[other]]] -= values[entry] * values[other]
