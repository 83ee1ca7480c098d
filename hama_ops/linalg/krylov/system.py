"""A system inside a loop, and the one check by which every method's answer is judged.

The residual r = b - A x is computed afresh from x, rounded to the type in which the user gets it.
Each column of b is solved only if, for each of the weights W in measures.py,

    norm(W r) <= rtol * norm(W b)

or, for least squares, if r is at right angles to A's columns a[j], as far as rounding lets it be:

    norm([a[j] . r / norm(a[j]) for each j]) <= max(rtol * norm(r), min(rounding, rtol * norm(b)))

A and each column of b are scaled by powers of two, which is exact, so that no sum overflows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.kernels.vectors import dots, ratio
from hama_ops.linalg.krylov.measures import ROUNDINGS, Measures, measure
from hama_ops.linalg.matrix.blocks import Block, to_dense
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.numbers import EPS, not_finite
from hama_ops.linalg.operator import Operator

SWAMPED = 0.01  # where one rounding of those terms is this much of b, x means nothing
DRIFT = 0.01
CANCELLED = 1e-6


@dataclass(frozen=True)
class Problem:
    splits: Splits  # of x
    largest: float  # of the matrix's entries
    exponent: int  # of the power of two that scales the matrix
    dtype: np.dtype  # of x
    rtol: float
    atol: float = 0.0
    least_squares: bool = False


@dataclass(frozen=True)
class Verdict:
    reason: str | None  # None on success
    residual: float
    history: list[float]
    fits: bool  # the residual itself is small, as least squares does not need it to be


@dataclass(frozen=True)
class Check:
    """Of an x. All is in the system's scale, and has a column or an item for each column of b."""

    x: np.ndarray | None  # rounded; None for zeros
    residual: np.ndarray
    measures: Measures
    error: np.ndarray  # what must not exceed rtol
    drift: np.ndarray | float = math.nan  # the last change's terms over those of x, if known


class System:
    """One partition's rows of A and b."""

    norms: np.ndarray  # of b's columns, or 1 for a column of zeros
    lengths: np.ndarray  # of this partition's share of A's columns, for least squares

    def __init__(
        self, peer: Peer, problem: Problem, operator: Operator, b: Block, sizes: np.ndarray
    ) -> None:
        self.peer = peer
        self.problem = problem
        self.operator = operator
        self.largest = math.ldexp(problem.largest, problem.exponent) or 1.0
        self.size = problem.splits[-1]
        self._rounding = ROUNDINGS * float(np.finfo(problem.dtype).eps)
        self._b = b
        self._empty = sizes == 0
        self._b_shift = -np.frexp(sizes)[1]
        self._x_shift = self._b_shift - problem.exponent

    @classmethod
    async def join(
        cls, peer: Peer, problem: Problem, panel: Block, b: Block, whole: bool = False
    ) -> System:
        sizes = await _finite_sizes(peer, b, "b")
        operator = await Operator.join(peer, panel, problem.splits, problem.exponent, whole)
        system = cls(peer, problem, operator, b, sizes)
        system.norms = await system.norm(_shifted(b, system._b_shift)) + system._empty
        if problem.least_squares:
            squares = await operator.apply_transposed(np.ones((b.shape[0], 1)), np.square)
            system.lengths = np.sqrt(squares)
        return system

    async def norm(self, vectors: np.ndarray) -> np.ndarray:
        return np.sqrt(await self.peer.sum(dots(vectors, vectors)))

    def zeros(self, width: int) -> np.ndarray:
        """This partition's share of vectors as long as x."""
        owned = self.operator.halo.owned
        return np.zeros((owned.stop - owned.start, width))

    async def start(self, guess: Block) -> np.ndarray | None:
        """The user's guess, which all partitions have or none, in the system's scale."""
        if guess is None:
            return None
        await _finite_sizes(self.peer, guess, "x0")
        return self.inward(guess)

    def inward(self, x: Block) -> np.ndarray:
        x = _shifted(x, self._x_shift)
        x[:, self._empty] = 0
        return x

    def outward(self, x: np.ndarray | None) -> np.ndarray | None:
        return None if x is None else _shifted(x, -self._x_shift, self.problem.dtype)

    def outward_residual(self, check: Check) -> np.ndarray:
        return _shifted(check.residual, -self._b_shift)

    async def check(self, x: np.ndarray | None) -> Check:
        problem, whole = self.problem, None
        if x is not None:
            # Not `apply`, which would hold two more vectors for the rest of the solve.
            halo = self.operator.halo
            whole = await halo.vector(np.float64, x.shape[1])
            whole[halo.owned] = x = self.inward(self.outward(x))
            await halo.update(whole)
        b = _shifted(self._b, self._b_shift)
        square = not problem.least_squares
        residual, measures = await measure(self.operator, whole, b, square, self._rounding)
        error = np.maximum(measures.ratios.max(axis=0), measures.unbalanced)
        if problem.atol:
            share = ratio(measures.ratios[0] * self.norms, _shifted(problem.atol, self._b_shift))
            error = np.fmin(error, np.where(share, problem.rtol * share, error))
        if problem.least_squares and np.isfinite(error).all():
            error = np.fmin(error, await self._slant(x, residual, measures.ratios[0]))
        return Check(x, residual, measures, np.where(np.isnan(error), np.inf, error))

    async def _slant(
        self, x: np.ndarray | None, residual: np.ndarray, relative: np.ndarray
    ) -> np.ndarray:
        gradient = ratio(await self.operator.apply_transposed(residual), self.lengths)
        terms = 1 if x is None else 1 + await self.norm(x * self.lengths) / self.norms
        floor = np.minimum(1, self._rounding * terms / self.problem.rtol)
        return await self.norm(gradient) / self.norms / np.maximum(relative, floor)

    async def with_drift(self, check: Check, change: np.ndarray) -> Check:
        """Add to a check that rounding alone may have failed how far `change` has moved x."""
        doubtful = self._rounded(check) & (check.error > self.problem.rtol)
        if self.operator.panel is None or not doubtful.any():
            return check
        moves = await self.operator.apply(abs(change), np.abs)
        weights, terms = check.measures.weights, check.measures.terms
        if weights is None:
            return replace(check, drift=await self.norm(moves) / self.norms / terms[0])
        return replace(check, drift=await self.norm(moves * weights) / terms[-1])

    def _rounded(self, check: Check) -> np.ndarray:
        """For each column, whether every norm meets rtol or is down to rounding."""
        floors = np.maximum(self.problem.rtol, self._rounding * check.measures.terms)
        balanced = check.measures.unbalanced <= self.problem.rtol
        return (check.measures.ratios <= floors).all(axis=0) & balanced

    def solved(self, check: Check) -> np.ndarray:
        """For each column, whether x meets rtol, or is as good as its units allow: only rounding
        in rows with no load fails it, a norm without units passes it, and it has stopped moving."""
        measures, rtol = check.measures, self.problem.rtol
        excused = (measures.ratios[1:] <= rtol).any(axis=0) & (measures.loaded <= rtol)
        excused &= self._rounded(check) & (check.drift <= math.sqrt(rtol / self.size))
        return (check.error <= rtol) | excused

    def judge(self, check: Check, reason: str | None) -> str | None:
        """The last word on an x, for which a method stopped with `reason`. None means solved."""
        solved = self.solved(check)
        reason = None if solved.all() else reason or "stagnation"
        if check.x is None or reason not in (None, "stagnation"):
            return reason
        if not np.isfinite(check.error).all():
            return "breakdown"
        # With such an x, even a computed residual of zero is an accident of rounding.
        swamped = EPS * check.measures.terms > SWAMPED
        # Each correction moves the x of a singular system along its null space.
        doubtful = np.where(
            solved, swamped.all(axis=0), swamped.any(axis=0) | (check.drift > DRIFT)
        )
        if (doubtful & self._rounded(check)).any():
            return "singular"
        return "rounding" if reason and (self._rounded(check) | solved).all() else reason

    def verdict(self, check: Check, reason: str | None, history: list[float]) -> Verdict:
        ratios = check.measures.ratios
        fits = bool(ratios.max() <= self.problem.rtol)
        return Verdict(reason, float(ratios[0].max()), history, fits)


def corrected(x: np.ndarray | None, change: np.ndarray) -> np.ndarray:
    """`x + change`. Where the two all but cancel, the rest is noise in an unknown that is zero."""
    if x is None:
        return change
    with np.errstate(all="ignore"):
        total = x + change
        total[abs(total) <= CANCELLED * abs(change)] = 0
    return total


async def _finite_sizes(peer: Peer, vectors: Block, name: str) -> np.ndarray:
    """The largest magnitude in each column."""
    sizes = await peer.max(np.abs(_shifted(vectors, 0)).max(axis=0, initial=0))
    if not np.isfinite(sizes).all():
        raise not_finite(name)
    return sizes


def _shifted(vectors: Block, shift: np.ndarray | int, dtype: np.dtype | type = float) -> np.ndarray:
    """A copy, times `2**shift`. An x that is then out of range fails its check."""
    with np.errstate(all="ignore"):
        vectors = np.ldexp(to_dense(vectors), shift, dtype=np.float64, order="C")
        return vectors.astype(dtype, copy=False)
