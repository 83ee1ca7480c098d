"""Operators that are functions: a user's for each partition's rows, or a SciPy LinearOperator."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hama_ops.engines.bsp import Peer
from hama_ops.engines.dag import scatter
from hama_ops.engines.shipping import Cargo
from hama_ops.engines.user_errors import blaming
from hama_ops.errors import InputError, whole_number
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import MatrixLike
from hama_ops.linalg.operator import Operator, PanelLike
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout
from hama_ops.runtime.cluster import Cluster

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

PROBES = 6


@dataclass(frozen=True)
class MatrixFree(PanelLike):
    """A square, real operator that is given by its product, as A or as a preconditioner of `solve`.

    Parameters
    ----------
    product : callable
        `product(rows, x)` gives the slice `rows` of A x, for a vector x as long as `size`.
    size : int
        The number of rows and of columns.
    needs : callable, optional
        `needs(rows)` gives the positions of x that `product` reads for those rows. Only those are
        sent, and the rest of x is not valid. Without it, all of x is sent.
    partitions : int, optional
        How many slices there are.
    whole : bool
        Call `product(x)` instead, once in each worker, for all rows.

    Raises
    ------
    InputError
        If `size` is below 1, or `product` or `needs` is not a function.

    Examples
    --------
    >>> twice = hama.MatrixFree(lambda rows, x: 2 * x[rows], size=3)
    >>> hama.solve(twice, [2.0, 4.0, 6.0]).x.to_numpy().round(6)
    array([1., 2., 3.])
    """

    product: Callable[..., np.ndarray]
    size: int
    needs: Callable[[slice], ArrayLike] | None = None
    partitions: int | None = None
    whole: bool = False  # `product` takes x alone, and gives all rows

    dtype = np.dtype(float)

    def __post_init__(self) -> None:
        whole_number("size", self.size, least=1)
        if not callable(self.product) or not (self.needs is None or callable(self.needs)):
            raise InputError("product and needs must be functions")

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return self.size, self.size

    def parts(self, cluster: Cluster, splits: Splits, name: str) -> list[Any]:
        """Internal: what each partition of a loop takes in place of a panel."""
        if cluster.embedded:  # so it need not be picklable, which SuperLU's factors are not
            return scatter(cluster, "operator", [self]) * (len(splits) - 1)
        return [Cargo().code(name, self)] * (len(splits) - 1)

    async def operator(self, layout: Layout, exponent: int) -> Operator:
        """Internal: a partition's operator inside a loop."""
        rows = slice(layout.first, layout.stop)
        needs = np.arange(self.size) if self.needs is None else np.asarray(self.needs(rows)).ravel()
        if needs.size and (
            needs.dtype.kind not in "iu" or not 0 <= needs.min() <= needs.max() < self.size
        ):
            raise InputError(f"needs must give positions from 0 to {self.size - 1}")
        return _FunctionOperator(self, Halo(layout, needs.astype(np.uint32), shared=True))


OperatorLike: TypeAlias = "MatrixLike | MatrixFree | LinearOperator"


class _FunctionOperator(Operator):
    def __init__(self, function: MatrixFree, halo: Halo) -> None:
        super().__init__(None, halo)
        self._function = function
        self._sizes: np.ndarray | None = None

    async def row_sizes(self) -> np.ndarray:
        """About the rows' lengths, from products with random vectors."""
        if self._sizes is None:
            probes = np.random.default_rng(self.peer.index).standard_normal((PROBES, self.rows))
            self._sizes = np.max([abs(await self.apply(probe)) for probe in probes], axis=0)
        return self._sizes

    async def product(self, whole: np.ndarray, into: np.ndarray) -> None:
        function, rows = self._function, self.halo.owned
        x, into = whole.reshape(len(whole), -1), into.reshape(len(into), -1)
        if function.whole:
            every = partial(checked, "the LinearOperator", function.product, x, len(x))
            into[:] = (await self.peer.shared(every))[rows]
        else:
            into[:] = checked("product", partial(function.product, rows), x, len(into))


def checked(
    name: str, function: Callable[[np.ndarray], Any], vectors: np.ndarray, rows: int
) -> np.ndarray:
    """A user's function of each column, which gets a vector that it cannot change."""
    result = np.empty((rows, vectors.shape[1]))
    for column in range(vectors.shape[1]):
        vector = np.ascontiguousarray(vectors[:, column])
        vector.flags.writeable = False
        with blaming(name):
            found = np.asarray(function(vector))
        if found.size != rows or found.dtype.kind not in "fiu":
            raise InputError(
                f"{name} must give {rows} real numbers, not {found.size} {found.dtype}"
            )
        result[:, column] = found.ravel()
    return result


def is_matrix_free(value: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse.linalg")  # slow to import
    return isinstance(value, MatrixFree) or bool(scipy and isinstance(value, scipy.LinearOperator))


def matrix_free(value: Any) -> MatrixFree:
    if isinstance(value, MatrixFree):
        return value
    if value.shape[0] != value.shape[1] or np.dtype(value.dtype).kind == "c":
        raise InputError(f"a LinearOperator must be square and real, not {value!r}")
    return MatrixFree(partial(_matvec, value), value.shape[0], partitions=1, whole=True)


def _matvec(operator: Any, x: np.ndarray) -> np.ndarray:
    return operator.matvec(x.copy())  # which, in SciPy, may write to its argument


async def probe(peer: Peer, rows: Any, splits: Splits) -> tuple[float, float]:
    """From products with two random vectors: the size of an entry, and that of the skew part."""
    operator = await Operator.join(peer, rows, splits)
    vectors = np.random.default_rng(peer.index).standard_normal((operator.halo.layout.rows, 2))
    images = await operator.apply(vectors)
    skew = vectors[:, 0] @ images[:, 1] - vectors[:, 1] @ images[:, 0]
    skew, squares = await peer.sum((skew, (images**2).sum()))
    return float(np.sqrt(squares / splits[-1])), float(abs(skew) / np.sqrt(squares or 1))
