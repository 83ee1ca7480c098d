"""What a solver must know of a matrix before it starts, found in one pass with no exchange.

Symmetry is measured as u.Av - v.Au for vectors u and v whose entries are hashes of their position.
Every term is local to an entry, and the sum is of the size of the Frobenius norm of A - A^T.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from hama_ops.engines.dag import fetch
from hama_ops.engines.vertex import Vertex
from hama_ops.linalg.blocks import Block, csr_arrays, to_sparse, values_of
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.operator import panels_of

PROBES = 2
SYMMETRY_EPSILONS = 1000  # an assembled matrix is symmetric only up to rounding


@dataclass(frozen=True)
class Survey:
    finite: bool
    largest: float  # the largest magnitude
    symmetric: bool
    least_diagonal: float


@dataclass(frozen=True)
class _Panel:
    largest: float
    least_diagonal: float
    sums: np.ndarray  # of squares, then one for each probe, all with the entries over `largest`


def survey(matrix: Matrix) -> Survey:
    """Of a real matrix. It is made once for each Matrix object."""
    return matrix.cached("survey", lambda: _survey(matrix))


def _survey(matrix: Matrix) -> Survey:
    vertices = [
        Vertex("survey", _survey_panel, panel, first_row, place=panel.place)
        for panel, first_row in zip(panels_of(matrix), matrix.grid.layout.rows, strict=False)
    ]
    panels: list[_Panel] = fetch(matrix.context.cluster, vertices)
    largest = float(np.max([panel.largest for panel in panels]))
    square = matrix.grid.shape[0] == matrix.grid.shape[1]
    least = min(panel.least_diagonal for panel in panels)
    if not 0 < largest < math.inf:
        return Survey(largest == 0, largest, square and largest == 0, least)
    norm = math.sqrt(sum(p.sums[0] * (p.largest / largest) ** 2 for p in panels))
    skew = np.abs(sum(p.sums[1:] * (p.largest / largest) for p in panels)).max()
    single = matrix.dtype == np.float32
    tolerance = 4 * np.finfo(np.float32).eps if single else SYMMETRY_EPSILONS * np.finfo(float).eps
    return Survey(True, largest, square and bool(skew <= tolerance * norm), least)


def _survey_panel(panel: Block, first_row: int) -> _Panel:
    values = values_of(panel)
    largest = float(np.max([values.max(initial=0), -float(values.min(initial=0))]))
    sums = np.zeros(1 + PROBES)
    if 0 < largest < math.inf:
        indptr, indices, values = csr_arrays(to_sparse(panel))
        _probe(indptr, indices, values.astype(float, copy=False), first_row, largest, sums)
    return _Panel(largest, float(panel.diagonal(first_row).astype(float).min(initial=np.inf)), sums)


@njit(nogil=True, cache=True)
def _hashed(position: int) -> tuple[float, float, float, float]:
    """Four numbers in [-1, 1) from one SplitMix64 hash."""
    z = (np.uint64(position) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return (
        np.int16(z) / 32768,
        np.int16(z >> np.uint64(16)) / 32768,
        np.int16(z >> np.uint64(32)) / 32768,
        np.int16(z >> np.uint64(48)) / 32768,
    )


@njit(nogil=True, cache=True)
def _probe(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first_row: int,
    largest: float,
    sums: np.ndarray,
) -> None:
    squares = first = second = 0.0
    for row in range(len(indptr) - 1):
        u, v, s, t = _hashed(first_row + row)
        for entry in range(indptr[row], indptr[row + 1]):
            other_u, other_v, other_s, other_t = _hashed(indices[entry])
            value = values[entry] / largest
            squares += value * value
            first += value * (u * other_v - other_u * v)
            second += value * (s * other_t - other_s * t)
    sums[0], sums[1], sums[2] = squares, first, second
