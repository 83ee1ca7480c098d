"""Seeded graphs, made in pieces on the workers. A piece depends only on the seed and its place."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral

import numpy as np

from hama_ops.engines.dag import persist
from hama_ops.engines.stages import clone
from hama_ops.engines.vertex import Persisted, Vertex
from hama_ops.errors import InputError, whole_number
from hama_ops.formats import Edges
from hama_ops.graph.build.assemble import BuildOptions, Shape, checked_partitions
from hama_ops.graph.build.numbering import MAX_VERTICES
from hama_ops.graph.part import Part, offsets
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import distinct
from hama_ops.parallel.layout import Splits
from hama_ops.runtime.cluster import Cluster

PIECE = 1 << 20
MAX_EDGES = 1 << 36
Weights = tuple[int, int] | None


def rmat(scale: int, edge_factor: int, weights: Weights, seed: int) -> list[Vertex]:
    if whole_number("scale", scale, least=1) > 31:
        raise InputError(f"scale can be at most 31, not {scale}")
    count = whole_number("edge_factor", edge_factor, least=1) << int(scale)
    if count > MAX_EDGES:
        raise InputError(f"that would be {count:,} edges, and {MAX_EDGES:,} is the limit")
    return _pieces("rmat", partial(_rmat, int(scale)), count, weights, seed)


def grid(rows: int, columns: int, shuffle: bool, weights: Weights, seed: int) -> list[Vertex]:
    count = whole_number("rows", rows, least=1) * whole_number("columns", columns, least=1)
    if count > MAX_VERTICES:
        raise InputError(f"a graph can have at most {MAX_VERTICES:,} vertices, not {count:,}")
    return _pieces("grid", partial(_grid, count, int(columns), shuffle), count, weights, seed)


def plain_grid(
    cluster: Cluster, rows: int, columns: int, options: BuildOptions
) -> tuple[Shape, list[Persisted]]:
    """Without weights or shuffled ids, a partition knows its own edges."""
    size = rows * columns
    edges, id_bytes = 2 * size - rows - columns, 8 * size
    count = checked_partitions(cluster, size, 2 * edges, options, id_bytes, most_incoming=4)
    splits = tuple(size * index // count for index in range(count + 1))
    parts = persist(cluster, clone("grid", _grid_part, count, splits, columns))
    return Shape(False, False, "int64", splits, edges, 0, False), parts


def _grid_part(index: int, splits: Splits, columns: int) -> Part:
    first, stop, size = *splits[index : index + 2], splits[-1]
    own, none = np.arange(first, stop, dtype=np.uint32), np.zeros(0, np.uint32)
    degrees, sources = np.empty_like(own), np.empty(4 * len(own), np.uint32)
    sources = sources[: _lattice(first, columns, size, degrees, sources)]
    edges = offsets(degrees), sources, None, none, none, None
    return Part(own.astype(np.int64), own, *edges, distinct(sources), degrees)


@jit
def _lattice(first: int, columns: int, size: int, degrees: np.ndarray, into: np.ndarray) -> int:
    count, column = 0, first % columns
    for row in range(len(degrees)):
        before, own = count, first + row
        for step, exists in (
            (-columns, own >= columns),
            (-1, column > 0),
            (1, column < columns - 1),
            (columns, own < size - columns),
        ):
            into[np.uint64(count)] = own + step
            count += exists
        degrees[row], column = count - before, (column + 1) * (column < columns - 1)
    return count


def _pieces(stage: str, make: Callable, count: int, weights: Weights, seed: int) -> list[Vertex]:
    if weights is not None and not (
        isinstance(weights, tuple | list)
        and [isinstance(end, Integral) for end in weights] == [True, True]
        and -(2**53) <= weights[0] <= weights[1] <= 2**53
    ):
        raise InputError(f"weights must be whole numbers (lowest, highest), not {weights!r}")
    return clone(
        stage, _piece, -(-count // PIECE), make, count, weights, whole_number("seed", seed)
    )


def _piece(index: int, make: Callable, count: int, weights: Weights, seed: int) -> Edges:
    random = np.random.default_rng([seed, index, 1])
    span = range(index * PIECE, min(count, (index + 1) * PIECE))
    sources, targets, vertices = make(span, random, seed)
    drawn = weights and random.integers(*weights, len(sources), endpoint=True).astype(np.float64)
    return Edges(sources, targets, drawn, vertices, 0)


def _rmat(scale: int, span: range, random: np.random.Generator, seed: int) -> tuple:
    sources: np.ndarray = np.zeros(len(span), np.uint32)
    targets = sources
    for _ in range(scale):
        draw = random.random(len(span), np.float32)  # quadrants of 57, 19, 19 and 5 per cent
        lower = draw >= 0.76
        sources = sources << 1 | lower
        targets = targets << 1 | ((draw >= 0.57) ^ lower ^ (draw >= 0.95))
    kept = sources != targets
    return *(_shuffled(ends[kept], 1 << scale, seed) for ends in (sources, targets)), None


def _grid(
    count: int, columns: int, shuffle: bool, span: range, _: np.random.Generator, seed: int
) -> tuple:
    own = np.arange(span.start, span.stop)
    across, down = own[own % columns != columns - 1], own[own < count - columns]
    ids = np.append(across, down), np.append(across + 1, down + columns), own
    return tuple(_shuffled(column, count, seed) for column in ids) if shuffle else ids


def _shuffled(ids: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A permutation of range(count) that needs no table: mix the bits until they are in range."""
    bits = max(2, (count - 1).bit_length())
    keys = np.random.default_rng(seed).integers(1 << bits, size=(4, 2), dtype=np.uint32)
    mixed, todo = ids.astype(np.uint32), np.arange(len(ids))
    while len(todo):
        values = mixed[todo]
        for factor, offset in keys:
            values = (values * (factor | 1) + offset) & ((1 << bits) - 1)
            values ^= values >> (bits // 2)
        mixed[todo] = values
        todo = todo[values >= count]
    return mixed.astype(np.int64)
