"""When an iteration on several vectors has converged, or never will."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Peer, State
from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.errors import InputError, NotConverged, Overflow, positive_number, whole_number
from hama_ops.linalg.direct.scaling import shifted

MAX_COUNT = 1000  # one partition solves problems a few times this size
EXPLORING = 2  # iterations
PATIENCE = 50  # iterations that may improve neither the residuals nor the values
SAFE_EXPONENT = 40  # a matrix within 2**40 of 1 needs no scaled copy
ADVICE = {
    "iteration limit": "raise max_iterations or tol",
    "stagnation": "rounding allows no better; raise tol",
}


@dataclass(frozen=True)
class Goal:
    count: int
    tol: float
    seed: int
    max_iterations: int = field(metadata=ITERATION_LIMIT)

    @classmethod
    def of(cls, k: Any, most: int, tol: Any, seed: Any, max_iterations: Any) -> Goal:
        if not most:
            raise InputError("the matrix has no entries, and so no values to find")
        if whole_number("k", k, least=1) > most:
            raise InputError(f"k is {k}, and this matrix allows at most {most}")
        if k > MAX_COUNT:
            raise InputError(f"k can be at most {MAX_COUNT}, not {k}")
        if positive_number("tol", tol) >= 1:
            raise InputError(f"tol must be below 1, not {tol!r}")
        limit = whole_number("max_iterations", max_iterations)
        return cls(int(k), float(tol), whole_number("seed", seed), limit)

    def errors(self, residuals: Any, sizes: Any, noise: Any) -> np.ndarray:
        """Relative residuals. One is within `tol` if `residual <= max(tol * size, noise)`."""
        return residuals / np.maximum(np.maximum(sizes, noise / self.tol), np.finfo(float).tiny)

    def explored(self, state: State) -> bool:
        """Whether small residuals count yet.

        A random vector has a tiny residual where all values but a few are equal. The first
        iterations follow that residual all the same, and it leads to those few.
        """
        return len(state.get("history", ())) >= min(EXPLORING, self.max_iterations)

    async def judge(
        self, peer: Peer, state: State, errors: np.ndarray, objective: float, explored: bool
    ) -> str | None:
        """Record an iteration, and give the reason to stop, if any. `objective` should fall."""
        history, worst = state.setdefault("history", []), float(errors[: self.count].max())
        converged, spent = worst <= self.tol and explored, len(history) >= self.max_iterations
        if spent and not converged:  # a higher limit goes on from here
            await peer.tick(state, final=True, iteration=len(history))
        history.append(worst)
        best, lowest = state.get("best", [math.inf, math.inf])
        if worst < 0.9 * best or objective < lowest - 1e-13 * abs(objective):
            state["best"], state["improved"] = [min(best, worst), objective], len(history)
        if converged or spent:
            return "converged" if converged else "iteration limit"
        return "stagnation" if len(history) > state.get("improved", 0) + PATIENCE else None

    async def tick(self, peer: Peer, state: State) -> None:
        history = state["history"]
        start = max(history[0], history[-1], 2 * self.tol)
        fraction = math.log(start / max(history[-1], self.tol)) / math.log(start / self.tol)
        await peer.tick(state, fraction, iteration=len(history) - 1, residual=history[-1])

    def require(self, result: Any, work: str) -> None:
        if result.reason:
            raise NotConverged(
                f"{work} stopped after {result.iterations} iterations at a relative residual of "
                f"{result.history[-1]:.3g}, above tol {self.tol:g} ({result.reason}): "
                f"{ADVICE[result.reason]}",
                result,
            )


@dataclass(frozen=True)
class EigenVerdict:
    """What partition 0 tells, in the scale of the loop."""

    values: np.ndarray
    residuals: np.ndarray
    history: list[float]
    ending: str

    @property
    def reason(self) -> str | None:
        return None if self.ending == "converged" else self.ending

    def unscaled(self, exponent: int, dtype: np.dtype) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = shifted(self.values, -exponent).astype(dtype)
        if not np.isfinite(values).all():
            raise Overflow(f"a value is too large for {dtype}: scale the matrix down")
        return values


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """To the digits of `dtype`, but not to its range: the values are still in the loop's scale."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(fractions.astype(dtype), exponents, dtype=float)


def safe_exponent(largest: float) -> int:
    """The even power of two that brings a matrix into a range where no square overflows."""
    exponent = -math.frexp(largest)[1] // 2 * 2
    return exponent if abs(exponent) > SAFE_EXPONENT else 0
