"""Users' own preconditioners, and the `apply` that both they and matrix-free operators need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.user_errors import blaming
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.blocks import Block, to_sparse
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix, split_like
from hama_ops.linalg.matrix_free import MatrixFree, checked, is_matrix_free, matrix_free
from hama_ops.linalg.operator import Operator, panels_of
from hama_ops.linalg.ordering import Permutation
from hama_ops.linalg.preconditioners.interface import (
    Apply,
    Preconditioner,
    PreconditionerPart,
    joined,
)


@dataclass(frozen=True)
class Inverse:
    """A matrix or a matrix-free operator that stands for the inverse of A, as SciPy's M does."""

    rows: Any  # a panel, or what `MatrixFree.parts` gives
    splits: Splits

    async def join(self, operator: Operator, positive: bool) -> Apply:
        return (await Operator.join(operator.peer, self.rows, self.splits)).apply


@dataclass(frozen=True)
class OwnBlocks:
    """`setup(diagonal block)` gives the function that solves with it."""

    setup: Callable[[Block], Callable[[np.ndarray], np.ndarray]]
    panel: Block
    first_row: int

    async def join(self, operator: Operator, positive: bool) -> Apply:
        own = slice(self.first_row, self.first_row + self.panel.shape[0])
        with blaming("setup"):
            solve = self.setup(to_sparse(self.panel[:, own]).astype(float))

        async def apply(residuals: np.ndarray) -> np.ndarray:
            return checked("the preconditioner", solve, residuals, len(residuals))

        return apply


@dataclass(frozen=True)
class InOtherOrder:
    """A part that works in an Ordering, for an operator that cannot be reordered."""

    part: PreconditionerPart
    permutation: Permutation

    async def join(self, operator: Operator, positive: bool) -> Apply:
        inner, peer, order = (
            await joined(self.part, operator, positive),
            operator.peer,
            self.permutation,
        )

        async def apply(residuals: np.ndarray) -> np.ndarray:
            return await order.backward(peer, await inner(await order.forward(peer, residuals)))

        return apply


def from_inverse(A: Matrix, given: Any) -> Preconditioner:
    """It is taken to be symmetric wherever A is."""
    splits = A.grid.layout.rows
    if tuple(getattr(given, "shape", ())) != A.shape:
        raise InputError(
            "preconditioner must be a name, a result of amg, fieldsplit or block_jacobi, or a "
            f"matrix or LinearOperator of A's shape, not {given!r:.80}"
        )
    if np.dtype(given.dtype).kind == "c":
        raise InputError("a preconditioner of your own must be real")
    if is_matrix_free(given):
        operator: MatrixFree = matrix_free(given)
        rows = operator.parts(A.context.cluster, splits, "the preconditioner")
    else:
        rows = list(panels_of(split_like(A, given, "the preconditioner")))
    return Preconditioner("custom", splits, True, [(Inverse, own, splits) for own in rows])
