"""For each row, the most similar rows, as a sparse matrix.

Every metric is a product with the transpose: of rows scaled to length 1 for the cosine, and of ones
for Jaccard's index. Each vertex keeps the best of a row as it forms them, and a tree merges those,
so the full product never exists. Every panel of the second matrix travels once to each worker.
A dense matrix against itself needs only one triangle of the product.
A row of zeros scores 0 with every row, and a score of 0 is ranked but not stored.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from numbers import Real
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.dag import fuse
from hama_ops.engines.stages import pick, tree
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError, whole_number
from hama_ops.linalg.matrix.blocks import (
    Block,
    or_none,
    plain,
    to_sparse,
    transposed,
    values_of,
    with_values,
)
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.labels import NOUNS, aligned, reindexed
from hama_ops.linalg.matrix.layout import BlockLayout, Splits, even_splits
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands, size_of
from hama_ops.linalg.matrix.numbers import cast
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.linalg.matrix.reductions import unit_rows
from hama_ops.linalg.mining.points import require_finite, require_points
from hama_ops.linalg.mining.ranking import HEAP_ENTRIES, Ranking, merged
from hama_ops.parallel.column import positions

METRICS = ("cosine", "dot", "jaccard")
VERTEX_PAIRS = 1 << 21  # pairs of rows that are worth a vertex of their own
BUSY_VERTICES = 8
LEAST_ROWS = 256  # of a vertex, unless there are fewer: each one reads all of its targets
TARGET_BYTES = 128 << 20  # a panel of the second matrix


def similarity(
    matrix: MatrixLike,
    other: MatrixLike | None = None,
    *,
    k: int | None = 10,
    metric: Literal["cosine", "dot", "jaccard"] = "cosine",
    exclude: MatrixLike | None = None,
    threshold: float | None = None,
) -> Matrix:
    """Find the `k` rows that are most like each row.

    Parameters
    ----------
    matrix : Matrix or array
        A real matrix, dense or sparse, with a query in each row.
    other : Matrix or array, optional
        The rows to choose from. By default they are those of `matrix`, and no row is its own
        neighbour. Labelled columns are matched by label.
    k : int or None
        How many to keep for each row. With None, all that reach `threshold`.
    metric : {"cosine", "dot", "jaccard"}
        The cosine, the dot product, or Jaccard's index of the rows' sets of non-zero columns.
    exclude : Matrix or array, optional
        Pairs to leave out, such as the items that each user has seen: the stored entries of a
        sparse matrix, zeros included, or the non-zeros of a dense one. It has the result's shape,
        or labels, and may then name more or fewer rows and columns.
    threshold : float, optional
        The lowest score to keep.

    Returns
    -------
    Matrix
        Sparse, with the score of rows i and j at (i, j), under those rows' labels. Ties go to the
        lower j. A score of 0 is ranked but not stored. As a table, each row comes best first.

    Raises
    ------
    InputError
        If shapes or labels do not fit, or a matrix holds NaN or infinity.

    Examples
    --------
    >>> hama.similarity([[3, 4], [1, 0], [0, 1]], k=1).to_numpy().tolist()
    [[0.0, 0.0, 0.8], [0.6, 0.0, 0.0], [0.8, 0.0, 0.0]]
    >>> hama.similarity([[1, 2]], [[5, 5], [0, 1], [1, 0]], k=1, metric="dot",
    ...                 exclude=[[1, 0, 0]]).to_numpy().tolist()
    [[0.0, 2.0, 0.0]]
    """
    left, *others = operands(matrix, *(given for given in (other, exclude) if given is not None))
    right = left if other is None else others[0]
    for operand in (left, right):
        require_points(operand, "similarity")
    targets = aligned(right.grid, 1, left.grid.labels[1])
    if left.shape[1] != right.shape[1]:
        raise InputError(
            f"shapes do not fit: the rows of {size_of(left)} and {size_of(right)} differ in length"
        )
    dtype = np.dtype(np.float32 if left.dtype == right.dtype == np.float32 else np.float64)
    ranking = Ranking(metric, _lowest(k, metric, threshold), dtype, left.context.room)
    width = right.shape[0]
    kept = None if k is None else min(whole_number("k", k, least=1), width)
    shrink, alone = left.context.shrink, other is None
    halved = _halving_splits(left.grid, kept, shrink) if alone and kept else None
    layout = BlockLayout(halved or _query_splits(left.grid, width, kept or 1), (0, width))
    grid = Grid(layout, dtype, True, labels=(left.grid.labels[0], targets.labels[0]), ranked=True)
    skips = _skips(grid, None if exclude is None else others[-1], alone)

    queries = _prepared(left.grid, layout.rows, ranking)
    if not (width and left.shape[1]):
        partials = []
    elif halved and kept:
        partials = _each_pair_once(ranking, queries, skips, kept)
    else:
        targets = queries if alone else _prepared(targets, targets.layout.rows, ranking)
        splits = _target_splits(targets, layout, shrink)
        targets = reblock(targets, BlockLayout(splits, targets.layout.columns))
        partials = _all_pairs(ranking, queries, targets, skips, kept)
    for i, parts in enumerate(partials):
        best = tree("merge", merged if kept else ranking.joined, parts, fan_in=4)
        finish = (ranking.block, best, width) if kept else (or_none, best)
        block = Vertex("top-k", *finish, place=layout.place((i, 0)))
        if not others and left.grid.resident and len(partials) == len(parts) == 1:
            block = fuse(block)
        grid.set((i, 0), block, layout.block_shape((i, 0))[0] * (kept or 1))
    settings: dict[str, Any] = {"k": kept and int(k or 0), "metric": metric, "threshold": threshold}
    return left.derive(grid, "similarity", *others, **settings).persist()


def _all_pairs(
    ranking: Ranking, queries: Grid, targets: Grid, skips: list[Vertex], k: int | None
) -> list[list[Vertex]]:
    """For each panel of queries, its best among each panel of targets."""
    transposes = [
        Vertex("transpose", _transpose, panel, place=panel.place, nbytes=panel.nbytes)
        for panel in every_panel(targets)
    ]
    compare = partial(ranking.best, k=k) if k else ranking.every
    return [
        [
            Vertex(
                "compare",
                compare,
                query,
                target,
                first,
                skips[i],
                place=query.place if len(skips) > 1 else target.place,
                nbytes=16 * queries.layout.block_shape((i, 0))[0] * (k or 1),
                note="multiply, keeping the best of each row",
            )
            for first, target in zip(targets.layout.rows, transposes, strict=False)
        ]
        for i, query in enumerate(every_panel(queries))
    ]


def _each_pair_once(
    ranking: Ranking, rows: Grid, skips: list[Vertex], k: int
) -> list[list[Vertex]]:
    """`_all_pairs` of a dense matrix with itself, from one triangle of the product."""
    panels = list(zip(every_panel(rows), rows.layout.rows, skips, strict=False))
    partials: list[list[Vertex]] = [[] for _ in panels]
    for i, j in combinations_with_replacement(range(len(panels)), 2):
        both = Vertex(
            "compare",
            ranking.both_ways,
            panels[i],
            panels[j],
            k,
            place=panels[i if (i + j) % 2 else j][0].place,
            nbytes=32 * rows.layout.block_shape((i, 0))[0] * k,
            note="multiply, keeping the best of each row and column",
        )
        for side, index in enumerate(dict.fromkeys((i, j))):
            partials[index].append(pick(both, side, "merge"))
    return partials


def _halving_splits(grid: Grid, k: int, shrink: int) -> Splits | None:
    """Panels for `_each_pair_once`, if half the product costs more than their further heaps."""
    height, width = grid.shape
    work = height * (width + 8) / (40 if grid.dtype == np.float32 else 20)  # nanoseconds a row
    size = max(height * width * 8 * shrink / TARGET_BYTES, 8 * height * k / HEAP_ENTRIES)
    count = max(3 if height * work < 1e10 else BUSY_VERTICES, math.ceil(size))
    heaps = 40 * count * k * (1 + math.log(max(1, height / count / k)))
    if grid.sparse or count > BUSY_VERTICES or heaps > work / 2 or height**2 < 4 * VERTEX_PAIRS:
        return None
    return even_splits(height, count)


def _lowest(k: int | None, metric: str, threshold: float | None) -> float:
    if metric not in METRICS:
        raise InputError(f"metric must be cosine, dot or jaccard, not {metric!r}")
    if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError(f"threshold must be a number, not {threshold!r}")
    lowest = -math.inf if threshold is None else float(threshold)
    if lowest > 1 and metric != "dot":
        raise InputError(f"no {metric} score is above 1, and the threshold is {lowest:g}")
    if k is None and lowest <= 0:
        raise InputError("without k, give a threshold above 0")
    return lowest


def _busy_vertices(pairs: int, sparse: bool) -> int:
    """A pair of sparse rows costs several times less, as most have nothing in common."""
    return min(BUSY_VERTICES, pairs // (VERTEX_PAIRS * (8 if sparse else 1)))


def _query_splits(grid: Grid, width: int, k: int) -> Splits:
    """The result's panels. Work grows with the pairs of rows, so small matrices may need more."""
    height = grid.shape[0]
    busy = min(_busy_vertices(height * width, grid.sparse), height // LEAST_ROWS)
    count = max(busy, math.ceil(height * k / HEAP_ENTRIES))
    return even_splits(height, count) if count > grid.layout.counts[0] else grid.layout.rows


def _target_splits(targets: Grid, result: BlockLayout, shrink: int) -> Splits:
    """As few panels as fit, since each costs a pass over the queries and heaps of its own."""
    busy = _busy_vertices(math.prod(result.shape), targets.sparse) // result.counts[0]
    nbytes = sum(block.nbytes for block in targets.blocks.values())
    count = max(1, busy // 2, math.ceil(nbytes * shrink / TARGET_BYTES))
    rows = targets.layout.rows
    if count >= len(rows):
        return even_splits(rows[-1], count)
    return tuple(rows[index] for index in even_splits(len(rows) - 1, count))


def _skips(result: Grid, exclude: Matrix | None, alone: bool) -> list[Vertex]:
    """For each panel of the result, a sparse block of the pairs that it leaves out."""
    grid = Grid(result.layout, result.dtype, sparse=True)
    if exclude is not None:
        grid = reblock(_lined_up(exclude, result), result.layout)
    return [
        Vertex(
            "exclude",
            _skipped,
            grid.blocks.get(index),
            result.layout.block_shape(index),
            result.layout.rows[index[0]] if alone else None,
            place=result.layout.place(index),
        )
        for index in result.layout.indices()
    ]


def _lined_up(exclude: Matrix, result: Grid) -> Grid:
    """The excluded pairs, in the result's rows and columns."""
    grid, (height, width) = exclude.grid, result.shape
    misfit = f"the result is {height} x {width}, and exclude is {size_of(exclude)}"
    rows, columns = grid.labels
    crossed = rows is not columns and rows is result.labels[1] and columns is result.labels[0]
    if crossed or (height != width and exclude.shape == (width, height)):  # ids may overlap
        raise InputError("exclude has its sides the wrong way round: transpose it, or reindex() it")
    for axis, (own, wanted) in enumerate(zip(grid.labels, result.labels, strict=True)):
        if own is None or wanted is None or own is wanted:
            continue
        if len(own) and len(wanted) and positions(wanted, own).max() < 0:
            raise InputError(f"labels do not fit: exclude names no {NOUNS[axis]} of the result")
        grid = reindexed(grid, axis, wanted)
    if exclude.ndim != 2 or grid.shape != result.shape:
        raise InputError(f"shapes do not fit: {misfit}")
    return grid


def _skipped(block: Block, shape: tuple[int, int], first_row: int | None) -> Block:
    pairs = sp.csr_array(shape, dtype=bool) if block is None else to_sparse(block)
    pairs = with_values(pairs, np.ones(pairs.nnz, bool))
    return pairs if first_row is None else pairs + sp.eye_array(*shape, k=first_row, dtype=bool)


def _prepared(grid: Grid, rows: Splits, ranking: Ranking) -> Grid:
    """The rows whose dot products give the metric, in panels."""
    grid = reblock(grid, BlockLayout(rows, (0, grid.shape[1])))
    result = replace(grid, dtype=ranking.dtype, blocks={}, entries={}, boxes={}, transpose_of=None)
    for index, block in grid.blocks.items():
        result.add(index, "normalise", _prepare, block, ranking, entries=grid.entries[index])
    return result


def _prepare(panel: Block, ranking: Ranking) -> Block:
    if panel is None:
        return None
    require_finite(panel)
    panel = with_values(panel, plain(values_of(panel)))
    if ranking.metric == "jaccard":
        panel = with_values(panel, values_of(panel) != 0)
    return cast(unit_rows(panel) if ranking.metric == "cosine" else panel, ranking.dtype)


def _transpose(panel: Block) -> Block:
    return transposed(panel) if sp.issparse(panel) else plain(panel.T)
