"""What a solver must know of a matrix before it starts, found in one pass with no exchange.

Symmetry is measured as u.Av - v.Au for vectors u and v whose entries are hashes of their position.
Every term is local to an entry, and the sum is of the size of the Frobenius norm of A - A^T.
It is held against the norm of A with its least diagonal entry in place of all the others: a few
huge ones, as a penalty for fixed values puts there, must not hide that the rest is skew.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.dag import fetch
from hama_ops.errors import InputError
from hama_ops.linalg.blocks import Block, csr_arrays
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.numbers import EPS, not_finite, peak, scaling_exponent
from hama_ops.linalg.operator import kernel, over_panels, row_kernel, scaled

PROBES = 2
SYMMETRY_EPSILONS = 1000  # an assembled matrix is symmetric only up to rounding
BAND = 1 << 16  # entries of a dense panel that are probed at a time, within the cache


@dataclass(frozen=True)
class Survey:
    finite: bool
    largest: float  # the largest magnitude
    symmetric: bool
    least_diagonal: float

    @property
    def exponent(self) -> int:
        return scaling_exponent(self.largest)


@dataclass(frozen=True)
class _Panel:
    largest: float
    least_diagonal: float
    faintest_diagonal: float  # the least magnitude
    sums: np.ndarray  # of squares, then one for each probe, all with the entries over `largest`


def survey(matrix: Matrix) -> Survey:
    """Of a real matrix. It is made once for each Matrix object."""
    return matrix.cached("survey", lambda: _survey(matrix))


def real_survey(matrix: Matrix, name: str, work: str) -> Survey:
    """Of an operand, which is refused by `name` unless it is real and finite."""
    if matrix.dtype.kind == "c":
        raise InputError(f"{name} is complex, and {work} takes real numbers")
    if not (facts := survey(matrix)).finite:
        raise not_finite(name)
    return facts


def _survey(matrix: Matrix) -> Survey:
    height, width = matrix.grid.shape
    square = height == width
    vertices = over_panels(matrix, "survey", _survey_panel, square)
    panels: list[_Panel] = fetch(matrix.context.cluster, vertices)
    largest = float(np.max([panel.largest for panel in panels]))
    least = min(panel.least_diagonal for panel in panels)
    if not (square and 0 < largest < math.inf):
        return Survey(largest < math.inf, largest, square and largest == 0, least)
    squares = sum(p.sums[0] * (p.largest / largest) ** 2 for p in panels)
    norm = math.sqrt(squares + height * (min(p.faintest_diagonal for p in panels) / largest) ** 2)
    skew = np.abs(sum(p.sums[1:] * (p.largest / largest) for p in panels)).max()
    single = matrix.dtype == np.float32
    tolerance = 4 * np.finfo(np.float32).eps if single else SYMMETRY_EPSILONS * EPS
    return Survey(True, largest, bool(skew <= tolerance * norm), least)


def _survey_panel(panel: Block, first_row: int, square: bool) -> _Panel:
    largest = peak(panel)
    sums = np.zeros(1 + PROBES)
    if square and 0 < largest < math.inf:
        exponent = scaling_exponent(largest)
        if sp.issparse(panel):
            _probe(*csr_arrays(scaled(panel, exponent)), first_row, sums)
        else:
            _probe_dense(panel, first_row, exponent, sums)
        sums /= math.ldexp(largest, exponent) ** np.array([2] + [1] * PROBES)
    diagonal = panel.diagonal(first_row).astype(float)
    least, faintest = (float(each.min(initial=np.inf)) for each in (diagonal, abs(diagonal)))
    return _Panel(largest, least, faintest, sums)


def _probe_dense(panel: np.ndarray, first_row: int, exponent: int, sums: np.ndarray) -> None:
    hashes = _all_hashed(panel.shape[1])
    step = max(1, BAND // panel.shape[1])
    for start in range(0, len(panel), step):
        band = np.array(scaled(panel[start : start + step], exponent), order="C")
        rows = slice(first_row + start, first_row + start + len(band))
        np.fill_diagonal(band[:, rows], 0)
        mixed = hashes[rows].T @ (band @ hashes)
        sums += np.vdot(band, band), mixed[0, 1] - mixed[1, 0], mixed[2, 3] - mixed[3, 2]


@kernel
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


@kernel
def _all_hashed(count: int) -> np.ndarray:
    table = np.empty((count, 2 * PROBES))
    for position in range(count):
        for column, number in enumerate(_hashed(position)):
            table[position, column] = number
    return table


@row_kernel
def _probe(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, first_row: int, sums: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        u, v, s, t = _hashed(first_row + row)
        squares = first = second = 0.0  # row by row, or rounding would add up to the tolerance
        for entry in range(indptr[row], indptr[row + 1]):
            column = np.int64(indices[entry])
            other_u, other_v, other_s, other_t = _hashed(column)
            value = values[entry] if column != first_row + row else 0.0
            squares += value * value
            first += value * (u * other_v - other_u * v)
            second += value * (s * other_t - other_s * t)
        sums[0] += squares
        sums[1] += first
        sums[2] += second
