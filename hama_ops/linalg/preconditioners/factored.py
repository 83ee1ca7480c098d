"""The inverse of `A - shift M` inside a loop: partition 0 holds sparse LU factors, and solves."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.dag import persist_and_compute
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.kernels import spmv
from hama_ops.linalg.direct.sparse_lu import entry_budget, require_room, stable_factors
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, to_sparse
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.operator import Operator, panels_of, scaled
from hama_ops.linalg.preconditioners.interface import Apply, Preconditioner

NUDGES = 1e-13, 1e-10, 1e-7  # of the shift, tried in turn, so that it may be an eigenvalue


class Sweeps(NamedTuple):
    """Factors arranged so that a product in place is a substitution, for many vectors at once."""

    forward: Block
    backward: Block  # with its rows and columns reversed
    weights: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    definite: bool  # every pivot is positive

    def solve(self, b: np.ndarray) -> np.ndarray:
        width = b.shape[1]
        y = np.zeros((len(b), width + (-width % 4 if width > 1 else 0)))
        y[:, :width] = (b * self.weights[:, None])[self.rows]
        for triangle in (self.forward, self.backward):
            if width > 1:  # the lanes must not overlap
                spmv.wide_product((0,) * math.gcd(y.shape[1], 16), *csr_arrays(triangle), y, y)
            else:
                spmv.product(*csr_arrays(triangle), y.ravel(), y.ravel())
            y = y[::-1].copy() if triangle is self.forward else y[self.places, :width]
        return y


class Factored(NamedTuple):
    sweeps: Sweeps | None
    splits: Splits

    async def join(self, operator: Operator, positive: bool) -> Apply:
        async def apply(residuals: np.ndarray) -> np.ndarray:
            parts, answers = await operator.peer.exchange({0: residuals}), {}
            if self.sweeps:
                x = self.sweeps.solve(np.vstack(list(parts.values())))
                answers = dict(enumerate(np.split(x, self.splits[1:-1])))
            return np.array((await operator.peer.exchange(answers))[0], order="C")

        return apply


def factored(
    A: Matrix,
    M: Matrix | None,
    sign: float,
    shift: float,
    symmetric: bool,
    exponents: tuple[int, int] = (0, 0),
    exact: bool = False,
) -> tuple[Preconditioner, bool]:
    """For `sign * A - shift * M`, each scaled by its power of two, and whether that is definite.

    Unless `exact`, the shift may move in ways that keep the same eigenvalues nearest to it.
    Raises TooLarge if one worker might not hold the factors.
    """
    panels, splits = panels_of(A), A.grid.layout.rows
    require_room(sum(A.grid.entries.values()), budget := entry_budget(A))
    masses = None if M is None else panels_of(M)
    given = panels, masses, exponents, sign, shift, exact, symmetric, budget
    sweeps = Vertex("sparse-lu", _sweeps, *given, place=panels[0].place)
    with preparing():
        [held], [definite] = persist_and_compute(
            A.context.cluster, [sweeps], [Vertex("sparse-lu", getattr, sweeps, "definite")]
        )
    parts = [(Factored, None if index else held, splits) for index in range(len(panels))]
    return Preconditioner("sparse-lu", splits, symmetric, parts), definite


def _sweeps(
    panels: list[Block],
    masses: list[Block] | None,
    exponents: tuple[int, int],
    sign: float,
    shift: float,
    exact: bool,
    symmetric: bool,
    budget: int,
) -> Sweeps:
    def whole(parts: list[Block], exponent: int) -> Any:
        return scaled(sp.vstack([to_sparse(part) for part in parts], format="csr"), exponent)

    a = sign * whole(panels, exponents[0])
    m = whole(masses, exponents[1]) if masses else sp.eye_array(a.shape[0], format="csr")
    if not exact and m.nnz == m.shape[0]:  # Gershgorin's discs then hold every value
        centres, radii = a.diagonal(), abs(a).sum(axis=1) - abs(a.diagonal())
        ends = (centres + [[-1], [1]] * radii) / m.diagonal()
        shift = np.clip(shift, ends.min(), ends.max())
    nudges = [0.0] if exact else NUDGES
    ratios = abs(a.diagonal() / m.diagonal())
    scale = abs(shift) + (ratios[ratios > 0].min() if ratios.any() else abs(a).max() or 1)
    tries = (stable_factors(a - (shift - n * scale) * m, symmetric, budget) for n in nudges)
    if not (factors := next(filter(None, tries), None)):
        raise InputError("the shifted matrix is singular")
    lower, upper, weights, rows, columns = factors

    size, pivots = len(rows), upper.data[upper.indptr[:-1]]
    lower.data *= -1
    lower.data[lower.indptr[1:] - 1] = 1
    upper.data /= np.repeat(-pivots, np.diff(upper.indptr))
    upper.data[upper.indptr[:-1]] = 1 / pivots
    arrays = upper.data[::-1].copy(), size - 1 - upper.indices[::-1], upper.nnz - upper.indptr[::-1]
    definite = bool((pivots > 0).all() and (rows == columns).all())
    places = size - 1 - np.argsort(columns)
    return Sweeps(lower, sp.csr_array(arrays, upper.shape), weights, rows, places, definite)
