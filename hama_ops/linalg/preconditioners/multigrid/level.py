"""A partition's rows of one level while a hierarchy is built, and of the way to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hama_ops.kernels.csr import Csr
from hama_ops.linalg.preconditioners.multigrid.aggregation import diagonal_of
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.rows import private_halo

NULL = 1e-13  # a coarse diagonal entry, over that of the finest rows behind it


@dataclass(frozen=True)
class LevelRows:
    halo: Halo
    ghosts: np.ndarray
    matrix: Csr  # in local numbers
    diagonal: np.ndarray
    held: np.ndarray  # the rows that need no coarse correction
    weights: np.ndarray  # the size that the diagonal would have, had nothing cancelled
    block_size: int
    modes: np.ndarray  # which the matrix all but annihilates

    @classmethod
    def of(
        cls,
        layout: Layout,
        matrix: Csr,
        weights: np.ndarray | None,
        block_size: int,
        modes: np.ndarray,
    ) -> LevelRows:
        halo, ghosts, columns = private_halo(layout, matrix.indices)
        matrix = matrix._replace(indices=columns)
        diagonal, held = diagonal_of(*matrix, halo.owned.start)
        weights = abs(diagonal) if weights is None else weights
        held |= abs(diagonal) < NULL * weights
        return cls(halo, ghosts, matrix, diagonal, held, weights, block_size, modes)


class Transfer(NamedTuple):
    """An entry joins a row to an aggregate, with a value for each mode."""

    prolongator: Csr
    restriction: np.ndarray  # the values of its transpose, on the same pattern
    aggregates: Layout
    modes: np.ndarray  # of the aggregates
