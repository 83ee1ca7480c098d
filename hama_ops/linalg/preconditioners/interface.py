"""What a preconditioner is: a part for each partition, which a loop joins into an `apply`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from hama_ops.errors import InputError
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.operator import Operator
from hama_ops.linalg.ordering import Ordering

# From a partition's rows of some residuals, side by side, to a new array of corrections. All
# partitions await it together, so it may communicate.
Apply = Callable[[np.ndarray], Awaitable[np.ndarray]]


class PreconditionerPart(Protocol):
    """Plain data, so that it can be sent, and digested for a checkpoint."""

    async def join(self, operator: Operator, positive: bool) -> Apply:
        """`positive` asks for a positive definite preconditioner, as CG and MINRES need."""


def joined(part: Any, operator: Operator, positive: bool) -> Awaitable[Apply]:
    """A part that holds vertices or users' code is given as a tuple of its class and its fields."""
    return (part[0](*part[1:]) if type(part) is tuple else part).join(operator, positive)


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """A preconditioner that is set up on the workers, from `amg`, `fieldsplit` or `block_jacobi`.

    `solve`, `factorized` and `eigen` take it for any matrix with as many rows, in the same
    partitions.

    Attributes
    ----------
    name : str
        What a `Solution` reports as its `preconditioner`.
    symmetric : bool
        Whether CG and MINRES can use it.

    Examples
    --------
    >>> A = ws.poisson(100).persist()
    >>> hama.solve(1.01 * A, np.ones(100), preconditioner=hama.block_jacobi(A)).preconditioner
    'block-jacobi'
    """

    name: str
    splits: Splits
    symmetric: bool
    # Each a PreconditionerPart, a vertex that gives one, or a tuple for `joined`.
    parts: Sequence[Any] = field(repr=False)
    ordering: Ordering | None = field(default=None, repr=False)  # in which the parts work

    def require_fit(self, splits: Splits) -> None:
        """Internal: refuse a matrix that is cut otherwise."""
        if splits != self.splits:
            raise InputError("the preconditioner was made for other rows or partitions than A has")

    def explain(self) -> str:
        """Describe the preconditioner.

        Returns
        -------
        str

        Examples
        --------
        >>> print(hama.block_jacobi(ws.poisson(100)).explain())
        preconditioner: block-jacobi
        """
        return f"preconditioner: {self.name}"
