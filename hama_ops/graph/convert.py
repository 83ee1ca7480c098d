"""Graphs from what users hold in memory: columns, tables, NetworkX graphs and matrices."""

from __future__ import annotations

import sys
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.context import Context
from hama_ops.engines.origin import derived
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Edges, GraphFile, Piece, is_frame, open_graph
from hama_ops.graph.build import BuildOptions, build, build_from
from hama_ops.graph.graph import Graph
from hama_ops.linalg.matrix.matrix import Matrix, from_value, in_order, size_of
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.parallel.column import PartitionedColumn
from hama_ops.parallel.ids import (
    Ids,
    as_ids,
    as_kind,
    common_kind,
    factorize,
    kind_of,
)
from hama_ops.storage import Lineage

PIECE_EDGES = 1 << 21


def as_graph(value: Any) -> Graph:
    """An algorithm's operand as a graph, in the newest workspace if it is in none."""
    if isinstance(value, Graph):
        return value
    return adopt(value.context if isinstance(value, Matrix) else Context.current(), value)


def adopt(
    context: Context,
    value: Any,
    names: tuple[Any, Any, Any] = (None, None, None),
    directed: bool | None = None,
    vertices: Any = None,
    partitions: int | None = None,
) -> Graph:
    """`names` choose the source, the target and the weight."""
    source, target, weight = names
    if is_frame(value):
        file = open_graph(value, source=source, target=target, weight=weight, directed=directed)
        if vertices is not None:
            ids, pieces = as_ids(vertices, "vertices"), file.pieces
            lone = _lone(file.weighted, ids)
            file = replace(file, pieces=lambda: chain(pieces(), [Piece(lone)]))
        return from_file(context, file, partitions, Lineage("graph"))
    if source is not None or target is not None:
        raise InputError("source and target name the columns of a table")
    if _is(value, "networkx", "Graph"):
        directed = value.is_directed() if directed is None else directed
        vertices = [*value, *(() if vertices is None else as_ids(vertices, "vertices").tolist())]
        if len(set(map(str, value))) < len(value):
            raise InputError("two nodes are written alike, such as 7 and '7': relabel them")
        edges = _networkx_edges(value, weight, mirror=directed and not value.is_directed())
        return from_edges(context, *edges, directed, vertices, partitions)
    if isinstance(value, Matrix | np.ndarray) or sp.issparse(value):
        if not isinstance(weight, bool | None):
            raise InputError("the weights of a matrix are its entries, and have no name")
        directed = directed is None or bool(directed)
        options = BuildOptions(directed, weight is not False, partitions, mirrored=True)
        return _from_matrix(from_value(context, value), vertices, options)
    raise InputError(
        "a graph is made from sources and targets, a table, a NetworkX graph or a square matrix, "
        f"not from one {type(value).__name__}"
    )


def from_file(context: Context, file: GraphFile, partitions: int | None, lineage: Lineage) -> Graph:
    options = BuildOptions(
        file.directed, file.weighted, partitions, file.mirrored, file.weight_question
    )
    return Graph(context, *build(context.cluster, file.pieces, file.check, options), lineage)


def from_edges(
    context: Context,
    sources: Any,
    targets: Any,
    weights: Any,
    directed: bool | None,
    vertices: Any,
    partitions: int | None,
) -> Graph:
    vertices = () if vertices is None else vertices
    given = {"sources": sources, "targets": targets, "vertices": vertices}
    columns = [as_ids(value, name) for name, value in given.items()]
    kind = common_kind(map(kind_of, columns))
    sources, targets, vertices = (as_kind(column, kind) for column in columns)
    if len(sources) != len(targets):
        raise InputError(f"there are {len(sources)} sources and {len(targets)} targets")
    if weights is not None:
        weights = _as_weights(weights, len(sources))

    def piece(start: int) -> Piece[Edges]:
        run = slice(start, start + PIECE_EDGES)
        shares = None if weights is None else weights[run]
        return Piece(Edges(sources[run], targets[run], shares, vertices[run], 0))

    pieces = partial(map, piece, range(0, max(1, len(sources), len(vertices)), PIECE_EDGES))
    options = BuildOptions(directed is None or bool(directed), weights is not None, partitions)
    return Graph(
        context, *build(context.cluster, pieces, lambda _: None, options), Lineage("graph")
    )


def _is(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _numbers(column: Any) -> np.ndarray:
    """Decimals become floats, and what is masked becomes NaN."""
    if np.ma.is_masked(column):
        return column.astype(np.float64).filled(np.nan)
    array = np.asarray(column)
    decimals = array.dtype == object and any(isinstance(item, Decimal) for item in array.flat)
    return array.astype(np.float64) if decimals else array


def _as_weights(value: Any, count: int) -> np.ndarray:
    try:
        weights = _numbers(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError("weights must be real numbers, with none missing") from error
    if weights.shape != (count,):
        raise InputError(f"there are {count} edges, and weights of shape {weights.shape}")
    if np.isnan(weights).any():
        raise InputError(f"the weight of edge {np.isnan(weights).argmax()} is NaN or missing")
    return weights


def _networkx_edges(graph: Any, weight: Any, mirror: bool) -> tuple[list, list, list | None]:
    """An edge without the attribute weighs 1, as it does in NetworkX."""
    name = "weight" if isinstance(weight, bool | None) else weight
    edges = list(graph.edges(data=True))
    edges += [(v, u, data) for u, v, data in edges if mirror and u != v]
    weighted = weight is not False and any(name in data for _, _, data in edges)
    if weight and edges and not weighted:
        raise InputError(f"no edge has the attribute {name!r}")
    weights = [data.get(name, 1) for _, _, data in edges] if weighted else None
    return [edge[0] for edge in edges], [edge[1] for edge in edges], weights


def _from_matrix(matrix: Matrix, vertices: Any, options: BuildOptions) -> Graph:
    grid, (rows, columns) = matrix.grid, matrix.grid.labels
    named = vertices is None and rows is not None and columns is not None
    if matrix.ndim != 2 or not (named or grid.shape[0] == grid.shape[1]):
        raise InputError(
            f"the matrix of a graph must be square, not {size_of(matrix)}: "
            "give a list of edges as sources and targets"
        )
    if options.weighted and grid.dtype.kind == "c":
        raise InputError("complex values cannot be weights: pass weight=False")
    if vertices is not None:
        grid = in_order(matrix).grid
        rows = columns = as_ids(vertices, "vertices")
        if not len(rows) == len(factorize(rows)[0]) == grid.shape[0]:
            raise InputError(f"vertices must give each of the {grid.shape[0]} rows its own id")
    elif not named:
        rows = columns = columns if rows is None else rows
    cluster, panels = matrix.context.cluster, every_panel(reblock(grid, grid.layout.panels()))
    pieces = [
        Vertex("rows-to-edges", _entries, panel, first, options.weighted, place=panel.place)
        for panel, first in zip(panels, grid.layout.rows, strict=False)
    ]
    if rows is not None:
        down = PartitionedColumn.of(cluster, rows)
        across = down if columns is rows else PartitionedColumn.of(cluster, columns)
        ends = [
            side.at(pointwise("rows-to-edges", attrgetter(end), pieces))
            for side, end in ((down, "sources"), (across, "targets"), (down, "vertices"))
        ]
        pieces = pointwise("rows-to-edges", _named, pieces, *ends)
        if across is not down:
            pieces += pointwise("rows-to-edges", partial(_lone, options.weighted), across.pieces)
    built = build_from(cluster, pieces, options)
    return Graph(matrix.context, *built, derived("graph", matrix.lineage))


def _entries(panel: Any, first: int, weighted: bool) -> Edges:
    """A stored zero of a sparse matrix is an edge of weight 0."""
    entries = sp.coo_array((0, 0) if panel is None else panel)
    weights = entries.data.astype(np.float64) if weighted else None
    if weights is not None and np.isnan(weights).any():
        k = np.isnan(weights).argmax()
        raise InputError(f"the weight at [{entries.row[k] + first}, {entries.col[k]}] is NaN")
    sources, targets = entries.row.astype(np.int64) + first, entries.col.astype(np.int64)
    return Edges(sources, targets, weights, np.arange(first, first + entries.shape[0]), 0)


def _named(edges: Edges, sources: Ids, targets: Ids, vertices: Ids) -> Edges:
    return Edges(sources, targets, edges.weights, vertices, 0)


def _lone(weighted: bool, ids: Ids) -> Edges:
    return Edges(ids[:0], ids[:0], np.empty(0) if weighted else None, ids, 0)
