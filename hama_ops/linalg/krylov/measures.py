"""The norms in which a residual must be small, so that no choice of units hides a part of it.

Each is `norm(W r) / norm(W b)` for a diagonal W:

1. The identity.
2. One over each row's largest entry. This undoes the units of the rows.
3. One over each row's terms, `|A| |x| + |b|` (Skeel, 1980). This undoes the units of the unknowns
   too, but also asks for every digit of an x that merely fades away from a source. So it counts
   only where some row joins unknowns of very different sizes, and only as far down as the ratio
   of those sizes could explain.

A stiff part that is held only through soft links can be anywhere with a residual that is tiny in
all three. So where the rows differ enough for that, r must also be small against the flows along
the links, `|a[i, j] (x[j] - x[i])|`, or be down to rounding.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import row_kernel
from hama_ops.kernels.vectors import dots, ratio
from hama_ops.linalg.matrix.blocks import Block, csr_arrays
from hama_ops.linalg.matrix.numbers import EPS, quietly
from hama_ops.linalg.operator import Operator

ROUNDINGS = 8  # a residual of so many roundings of the terms of A x is as small as they allow
MIXED = 100  # a ratio of sizes, of rows or of unknowns, that is taken for a change of units
CONTRAST = 1e6  # between rows, from which the flows count
FLOW_SLACK = 100  # times rtol
DEEPEST = 1e60  # the ratio of sizes past which no unknown counts by itself
BAND = 1 << 16  # entries of a dense panel at a time, within the cache


@dataclass(frozen=True)
class Measures:
    """Of the residuals of several right-hand sides, with a row for each norm."""

    ratios: np.ndarray  # norm(W r) / norm(W b)
    terms: np.ndarray  # norm(W (|A| |x| + |b|)) / norm(W b), which sets the scale of rounding
    loaded: np.ndarray  # the first ratio, without rows whose b is lost in rounding their terms
    unbalanced: np.ndarray  # norm(r) over that of the flows, and over FLOW_SLACK
    # This partition's rows of the last W, over norm(W b); or None if the first serves as well.
    weights: np.ndarray | None


@quietly
async def measure(
    operator: Operator, x: np.ndarray | None, b: np.ndarray, unknowns: bool, rounding: float
) -> tuple[np.ndarray, Measures]:
    """The residual of an x that holds what the panel reads, or of zeros. It is written over b.

    Without `unknowns`, the third norm and the flows are left out. `rounding` is the share of its
    terms under which a row's residual says nothing.
    """
    peer, panel, loads = operator.peer, operator.panel, abs(b)
    peaks = await operator.row_sizes()
    terms, jumps = loads.copy(), np.zeros(b.shape[1])
    if x is not None and panel is None:  # a matrix-free operator shows no entries
        await operator.product(x, terms)
        b -= terms
        terms = abs(terms) + loads
    elif x is not None:
        subtract(panel, x, peaks, b, terms, jumps)
    filled = peaks > 0
    extremes = peaks.max(initial=0), -peaks.min(initial=np.inf, where=filled), *jumps
    highest, lowest, *jumps = await peer.max(np.array(extremes))
    mixed = unknowns & (np.array(jumps) > MIXED)

    weights: list[np.ndarray | None] = [None]
    if highest > -lowest or mixed.any():
        peaks = np.where(filled, peaks, highest)[:, None]
        weights.append(1 / peaks)
    if mixed.any():
        largest = await peer.max((terms / peaks).max(axis=0, initial=0))
        depth = np.where(mixed, np.minimum(np.array(jumps) ** 3, DEEPEST), 1)
        weights.append(1 / np.maximum(terms, peaks * (largest / depth)))
    for at, given in enumerate(weights):
        if given is not None:  # no square may overflow
            top = await peer.max((given * loads).max(axis=0, initial=0))
            weights[at] = np.nan_to_num(given / top, nan=1, posinf=1)
    squares = [[_squares(w, v) for w in weights] for v in (loads, b, terms)]
    norms, residuals, sizes = np.sqrt(await peer.sum(np.array(squares)))
    norms += norms == 0
    loaded, last = residuals[0], None
    if mixed.any() or highest > -MIXED * lowest:
        loaded = np.sqrt(await peer.sum(_squares(loads > ROUNDINGS * EPS * terms, b)))
        last = weights[-1] / norms[-1]
    unbalanced = np.zeros(b.shape[1])
    if x is not None and unknowns and sp.issparse(panel) and highest > -CONTRAST * lowest:
        flows = _flows(*csr_arrays(panel), x, operator.halo.owned.start) + abs(b)
        rest = np.maximum(abs(b) - rounding * terms, 0)
        rest, flows = await peer.sum((dots(rest, rest), dots(flows, flows)))
        unbalanced = np.sqrt(ratio(rest, flows)) / FLOW_SLACK
    return b, Measures(residuals / norms, sizes / norms, loaded / norms[0], unbalanced, last)


def _squares(weights: np.ndarray | None, vectors: np.ndarray) -> np.ndarray:
    weighted = vectors if weights is None else weights * vectors
    return dots(weighted, weighted)


def subtract(
    panel: Block,
    x: np.ndarray,
    peaks: np.ndarray,
    b: np.ndarray,
    terms: np.ndarray,
    jumps: np.ndarray,
) -> None:
    """`b -= A x` and `terms += |A| |x|`. A row's jump is the product of its largest entry and its
    largest unknown over its terms, and `jumps` gets the largest."""
    if sp.issparse(panel):
        _sparse_subtract(*csr_arrays(panel), x, peaks, b, terms, jumps)
        return
    b -= panel @ x
    sizes, step = abs(x), max(x.shape[1], BAND // panel.shape[1], 1)
    for start in range(0, len(b), step):
        terms[start : start + step] += abs(panel[start : start + step]) @ sizes
    jumps[:] = (peaks[:, None] / terms).max(axis=0, initial=0, where=terms > 0) * sizes.max(axis=0)


@row_kernel
def _sparse_subtract(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    x: np.ndarray,
    peaks: np.ndarray,
    b: np.ndarray,
    terms: np.ndarray,
    jumps: np.ndarray,
) -> None:
    for row in range(len(b)):
        for side in range(b.shape[1]):
            total, size, largest = 0.0, terms[row, side], 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                unknown = x[indices[entry], side]
                total += values[entry] * unknown
                size += abs(values[entry] * unknown)
                largest = max(largest, abs(unknown) * (values[entry] != 0))
            b[row, side] -= total
            terms[row, side] = size
            if size and peaks[row] * largest > jumps[side] * size:
                jumps[side] = peaks[row] * largest / size


@row_kernel
def _flows(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, x: np.ndarray, first: int
) -> np.ndarray:
    flows = zeros((len(indptr) - 1, x.shape[1]), np.float64)
    for row in range(len(flows)):
        for side in range(x.shape[1]):
            own, total = x[first + row, side], 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                total += abs(values[entry] * (x[indices[entry], side] - own))
            flows[row, side] = total
    return flows
