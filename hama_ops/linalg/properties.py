"""What a solver must know of a matrix before it starts, found in one pass.

Symmetry is measured as u.Av - v.Au for vectors u and v whose entries are hashes of their position.
Every term is local to an entry, and the sum is of the size of the Frobenius norm of A - A^T.
Large entries could hide that the small ones are skew. So a matrix with a very uneven diagonal is
tested again, scaled to a diagonal of ones, which takes an exchange.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import compute
from hama_ops.errors import InputError
from hama_ops.kernels.intrinsics import empty
from hama_ops.kernels.jit import inline, kernel, row_kernel
from hama_ops.linalg.matrix.blocks import Block, csr_arrays
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.numbers import EPS, not_finite, peak, scaling_exponent
from hama_ops.linalg.operator import FAINTEST, Operator, over_panels, panels_of, row_peaks, scaled

PROBES = 2
SYMMETRY_EPSILONS = 1000  # an assembled matrix is symmetric only up to rounding
BLOCK_SIZES = 2, 3, 4, 5, 6
SAMPLES = 64  # of nodes, in a panel
LONG_ROW = 16  # times the mean
UNEVEN = 1e4  # a ratio of sizes at which the large entries may hide the small
BAND = 1 << 16  # entries of a dense panel that are probed at a time, within the cache


@dataclass(frozen=True)
class Survey:
    finite: bool
    largest: float  # the largest magnitude
    symmetric: bool
    least_diagonal: float
    most_diagonal: float
    faintest_row: float  # the least of the rows' largest magnitudes, leaving out rows of zeros
    uneven: bool = False  # its diagonal is
    # These are of a sparse, square matrix.
    reach: float = 0.0  # how far from the diagonal a row reaches, on average
    hubs: bool = False  # some rows are far longer than the rest
    block_size: int = 1  # consecutive unknowns that belong to one node of a mesh
    damped_iterations: float = math.inf  # of CG, where the rows' sums make a solution fade
    saddle: bool = False  # of the rows that depend on others, some lack a diagonal of `sign`
    sign: float = 1.0

    @property
    def exponent(self) -> int:
        return scaling_exponent(self.largest)

    @property
    def definite(self) -> bool:
        """Whether it may be positive definite."""
        return self.symmetric and self.least_diagonal > 0


@dataclass(frozen=True)
class _Panel:
    largest: float
    diagonal: np.ndarray  # its least and its most, and the same of its magnitudes
    faintest_row: float
    sums: np.ndarray  # of squares, then one for each probe, all with the entries over `largest`
    # Sums over the rows: their reach, damped iterations, entries, the entries of long rows; and
    # those that their diagonal does not hold alone, by its sign.
    structure: np.ndarray
    nodes: np.ndarray  # for each of BLOCK_SIZES, the sampled nodes that fit, and all that were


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
    panels: list[_Panel] = compute(matrix.context.cluster, vertices)
    largest = float(np.max([panel.largest for panel in panels]))
    diagonals = np.array([panel.diagonal for panel in panels])
    (least, faintest), (most, heaviest) = diagonals[:, ::2].min(0), diagonals[:, 1::2].max(0)
    extremes = float(least), float(most), min(panel.faintest_row for panel in panels)
    if not (square and 0 < largest < math.inf):
        return Survey(largest < math.inf, largest, square and largest == 0, *extremes)
    squares = sum(p.sums[0] * (p.largest / largest) ** 2 for p in panels)
    norm = math.sqrt(squares + height * (faintest / largest) ** 2)
    skew = np.abs(sum(p.sums[1:] * (p.largest / largest) for p in panels)).max()
    single = matrix.dtype == np.float32
    tolerance = 4 * np.finfo(np.float32).eps if single else SYMMETRY_EPSILONS * EPS
    symmetric = bool(skew <= tolerance * norm)
    uneven = bool(heaviest > UNEVEN * faintest)
    if symmetric and uneven:
        settings = matrix.grid.layout.rows, scaling_exponent(largest)
        arguments = [(panel, *settings) for panel in panels_of(matrix)]
        skew = run_loop(matrix.context.cluster, "survey", _scaled_skew, arguments).told[0]
        symmetric = skew <= tolerance
    structure = np.sum([panel.structure for panel in panels], axis=0) / height
    reach, damped, entries, long, negative, zero, positive = structure
    fits, sampled = np.sum([panel.nodes for panel in panels], axis=0).T
    blocks = [k for k, *n in zip(BLOCK_SIZES, fits, sampled, strict=True) if n[0] > 0.7 * n[1]]
    return replace(
        Survey(True, largest, symmetric, *extremes, uneven),
        reach=reach,
        hubs=bool(long > entries / 20),
        block_size=max(blocks, default=1),
        damped_iterations=damped,
        saddle=bool(zero or (negative and positive)),
        sign=-1.0 if negative > positive else 1.0,
    )


async def _scaled_skew(peer: Peer, panel: Block, splits: Splits, exponent: int) -> Outcome:
    """The size of the skew part over that of the whole, with the pivots scaled to one."""
    operator = await Operator.join(peer, panel, splits, exponent)
    sizes = await operator.pivot_sizes()
    scales = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > FAINTEST)
    probes = np.random.default_rng(peer.index).uniform(-1, 1, (len(sizes), 2 * PROBES))
    probes *= np.sqrt(scales)[:, None]
    images = await operator.apply(probes)
    terms = probes[:, :PROBES] * images[:, PROBES:] - probes[:, PROBES:] * images[:, :PROBES]
    own = terms.T.copy().sum(axis=1), scales @ await operator.apply(scales, np.square)
    skew, squares = await peer.sum(own)
    return Outcome(told=float(abs(skew).max() / math.sqrt(squares or 1)))


def _survey_panel(panel: Block, first_row: int, square: bool) -> _Panel:
    peaks = row_peaks(panel)
    largest = peak(panel)
    sums, structure, nodes = np.zeros(1 + PROBES), np.zeros(7), np.zeros((len(BLOCK_SIZES), 2))
    diagonal = np.zeros(panel.shape[0] if square else 0)
    if square and 0 < largest < math.inf:
        exponent = scaling_exponent(largest)
        if sp.issparse(panel):
            arrays = csr_arrays(scaled(panel, exponent))
            _probe(*arrays, first_row, sums, diagonal, structure)
            diagonal = np.ldexp(diagonal, -exponent)
            for size, counts in zip(BLOCK_SIZES, nodes, strict=True):
                if panel.shape[1] % size == 0 and panel.nnz > 2 * size * panel.shape[0] > SAMPLES:
                    _sample_nodes(*arrays[:2], -first_row % size, size, counts)
        else:
            _probe_dense(panel, first_row, exponent, sums)
            diagonal = panel.diagonal(first_row).astype(float)
        sums /= math.ldexp(largest, exponent) ** np.array([2] + [1] * PROBES)
    ends = [(d.min(initial=np.inf), d.max(initial=-np.inf)) for d in (diagonal, abs(diagonal))]
    faintest_row = float(peaks.min(initial=np.inf, where=peaks > 0))
    return _Panel(largest, np.ravel(ends), faintest_row, sums, structure, nodes)


def _probe_dense(panel: np.ndarray, first_row: int, exponent: int, sums: np.ndarray) -> None:
    hashes = _all_hashed(panel.shape[1])
    step = max(1, BAND // panel.shape[1])
    for start in range(0, len(panel), step):
        band = np.array(scaled(panel[start : start + step], exponent), order="C")
        rows = slice(first_row + start, first_row + start + len(band))
        np.fill_diagonal(band[:, rows], 0)
        mixed = hashes[rows].T @ (band @ hashes)
        sums += np.vdot(band, band), mixed[0, 1] - mixed[1, 0], mixed[2, 3] - mixed[3, 2]


@inline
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
    table = empty((count, 2 * PROBES), np.float64)
    for position in range(count):
        for column, number in enumerate(_hashed(position)):
            table[position, column] = number
    return table


@row_kernel
def _probe(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first_row: int,
    sums: np.ndarray,
    diagonal: np.ndarray,
    structure: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        u, v, s, t = _hashed(first_row + row)
        squares = first = second = 0.0  # row by row, or rounding would add up to the tolerance
        own, total, others, reach = 0.0, 0.0, 0.0, np.int64(0)
        for entry in range(indptr[row], indptr[row + 1]):
            column = np.int64(indices[entry])
            other_u, other_v, other_s, other_t = _hashed(column)
            value = values[entry] if column != first_row + row else 0.0
            own += values[entry] - value
            total += values[entry]
            others += abs(value)
            reach = max(reach, abs(column - first_row - row))
            squares += value * value
            first += value * (u * other_v - other_u * v)
            second += value * (s * other_t - other_s * t)
        sums[0] += squares
        sums[1] += first
        sums[2] += second
        diagonal[row], length = own, np.float64(indptr[row + 1] - indptr[row])
        structure[0] += reach
        structure[1] += 13 / math.sqrt(max(total / own if own else 0.0, 1e-8)) if others else 0.0
        structure[5 + (own > 0) - (own < 0)] += 10 * others > abs(own)
        structure[2] += length
        structure[3] += length * (length * len(diagonal) > LONG_ROW * len(indices))


@row_kernel
def _sample_nodes(
    indptr: np.ndarray, indices: np.ndarray, start: int, size: int, counts: np.ndarray
) -> None:
    """Counts the sampled runs of `size` rows that all reach the same nodes, and all samples."""
    step = size * ((len(indptr) // size // SAMPLES) | 1)
    for first in range(start, len(indptr) - size, step):
        alike = True
        for row in range(first + 1, first + size):
            own, other, end = np.int64(indptr[row]), np.int64(indptr[first]), indptr[first + 1]
            while alike and own < indptr[row + 1] and other < end:
                node = np.int64(indices[own]) // size
                alike = node == np.int64(indices[other]) // size
                while own < indptr[row + 1] and np.int64(indices[own]) // size == node:
                    own += 1
                while other < end and np.int64(indices[other]) // size == node:
                    other += 1
            alike = alike and own == indptr[row + 1] and other == end
        if indptr[first + 1] - indptr[first] > size:  # a node without neighbours shows nothing
            counts[0] += alike
            counts[1] += 1
