"""How full a sparse product can get.

Row i of A B has at most the sum, over the entries (i, k) of A, of the length of row k of B. Plans
usually take every row of B to be of average length, which a few long rows make wildly wrong.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import numpy as np

from hama_ops.engines.dag import compute
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.linalg.matrix.blocks import Block, with_values
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import Splits, overlaps

SKEWED = 4  # times the average: a row this long makes the average a poor guide
WORTH_COUNTING = 1 << 22  # multiply-adds, in the worst case

Panel = tuple[int, list[int]]  # its height, and a bound on the entries of each block across


@preparing()
def measured_panels(left: Grid, right: Grid, most: int) -> tuple[Splits, np.ndarray] | None:
    """Rows of the product, cut so that no block can have far more than `most` entries, and a bound
    on each block's entries. None if the average serves, or the operands are not computed yet."""
    if not (left.sparse and right.sparse and left.resident and right.resident):
        return None
    longest = right.shape[1] if right.longest_row is None else right.longest_row
    average = right.density * right.shape[1]
    if longest <= SKEWED * average or longest * sum(left.entries.values()) < WORTH_COUNTING:
        return None
    widths = np.diff(right.layout.columns)
    lengths = defaultdict(list)
    for (k, j), block in right.blocks.items():
        lengths[k].append((j, Vertex(COUNT, _row_lengths, block, place=block.place)))
    pairs = defaultdict(list)
    for (i, j), block in left.blocks.items():
        met = overlaps(right.layout.rows, slice(*left.layout.columns[j : j + 2]))
        pairs[i].append((block, [(rows, at, lengths[k]) for k, rows, at in met]))
    counts = [
        Vertex(COUNT, _panels, pairs[i], stop - start, widths, most, place=place)
        for i, (start, stop) in enumerate(pairwise(left.layout.rows))
        for place in [left.layout.place((i, 0))]
    ]
    resident = next(iter(left.blocks.values()))
    assert isinstance(resident, Persisted)
    panels = [panel for found in compute(resident.cluster, counts) for panel in found]
    heights, bounds = zip(*panels, strict=True)
    return (0, *np.cumsum(heights).tolist()), np.array(bounds)


def _row_lengths(block: Block) -> np.ndarray:
    return np.diff(block.indptr)


def _panels(pairs: list, height: int, widths: np.ndarray, most: int) -> list[Panel]:
    """For one row of blocks of A. Each block comes with the lengths of the rows of B it meets."""
    terms = np.zeros((height, len(widths)))
    for block, parts in pairs:
        lengths = np.zeros((block.shape[1], len(widths)), np.float32)
        for rows, at, across in parts:
            for j, counted in across:
                lengths[at : at + rows.stop - rows.start, j] = counted[rows]
        terms += with_values(block, np.ones(block.nnz, np.float32)) @ lengths
    entries = np.minimum(terms, widths)
    filled = np.cumsum(entries.max(axis=1))
    starts = np.flatnonzero(np.diff(np.maximum(filled - 1, 0) // most, prepend=-1))
    bounds = np.add.reduceat(entries, starts).astype(np.int64)
    return list(zip(np.diff(starts, append=height).tolist(), bounds.tolist(), strict=True))
