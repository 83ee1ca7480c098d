"""Jacobi's preconditioner, and none at all. Neither has a set-up to keep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.operator import FAINTEST, Operator
from hama_ops.linalg.preconditioners.interface import Preconditioner


@dataclass(frozen=True)
class Scaling:
    """An `Apply` that CG may fuse with its own passes."""

    factors: np.ndarray | None = None  # a column

    async def __call__(self, residuals: np.ndarray) -> np.ndarray:
        return residuals.copy() if self.factors is None else self.factors * residuals

    async def join(self, operator: Operator, positive: bool) -> Scaling:
        return self


@dataclass(frozen=True)
class Jacobi:
    largest: float  # of the matrix's entries, which stands in for a missing diagonal entry
    saddle: bool  # the matrix is symmetric, and its diagonal is not all positive

    async def join(self, operator: Operator, positive: bool) -> Scaling:
        diagonal = await operator.pivot_sizes() if positive and self.saddle else operator.diagonal()
        usable = abs(diagonal) > self.largest * FAINTEST
        pivots = np.where(usable, abs(diagonal) if positive else diagonal, self.largest)
        return Scaling(1 / pivots[:, None])


def pointwise(name: str, splits: Splits, part: Jacobi | Scaling) -> Preconditioner:
    return Preconditioner(name, splits, True, [part] * (len(splits) - 1))
