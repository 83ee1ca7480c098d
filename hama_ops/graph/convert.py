"""Graphs from what users hold in memory: columns, tables, NetworkX graphs and matrices."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hama_ops.engines.context import Context
from hama_ops.engines.origin import derived
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Edges, GraphFile, Piece, open_graph
from hama_ops.formats.arrays import join, text
from hama_ops.formats.bad_rows import skips
from hama_ops.formats.conversion import to_column
from hama_ops.formats.frames import is_frame, open_frame
from hama_ops.formats.graphs import lone_vertices, side_marks
from hama_ops.formats.id_kinds import plain
from hama_ops.formats.sources import is_paths
from hama_ops.formats.tables import lineage_of
from hama_ops.graph.build import BuildOptions, build, build_from, build_here
from hama_ops.graph.graph import Graph
from hama_ops.linalg.matrix.layout import SMALL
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


@dataclass(frozen=True)
class Choices:
    """The options of `ws.graph` that every kind of input takes."""

    directed: bool | None = None
    vertices: Any = None
    partitions: int | None = None
    bipartite: bool | Sequence[str] = False
    repeats: str | None = None
    on_bad_rows: str | None = None


def adopt(
    context: Context,
    value: Any,
    names: tuple[Any, Any, Any] = (None, None, None),
    choices: Choices = Choices(),
) -> Graph:
    """`names` choose the source, the target and the weight."""
    source, target, weight = names
    if is_frame(value) or is_paths(value):
        options = {"source": source, "target": target, "weight": weight, **vars(choices)}
        if choices.vertices is None or isinstance(choices.vertices, str | os.PathLike):
            return from_table(context, value, **options)
        return from_table(context, value, as_ids(options.pop("vertices"), "vertices"), **options)
    if source is not None or target is not None:
        raise InputError("source and target name the columns of a table")
    if skips(choices.on_bad_rows):
        raise InputError(f"on_bad_rows is for tables and columns, not a {type(value).__name__}")
    directed, vertices = choices.directed, choices.vertices
    if _is(value, "networkx", "Graph"):
        if choices.bipartite:
            raise InputError("bipartite does not apply to NetworkX, whose nodes differ already")
        directed = value.is_directed() if directed is None else directed
        vertices = [*value, *(() if vertices is None else as_ids(vertices, "vertices").tolist())]
        if len(set(map(str, value))) < len(value):
            raise InputError("two nodes are written alike, such as 7 and '7': relabel them")
        edges = _networkx_edges(value, weight, mirror=directed and not value.is_directed())
        return from_edges(context, *edges, replace(choices, directed=directed, vertices=vertices))
    if isinstance(value, Matrix | np.ndarray) or sp.issparse(value):
        if not isinstance(weight, bool | None):
            raise InputError("the weights of a matrix are its entries, and have no name")
        directed = directed is None or bool(directed)
        building = BuildOptions(
            directed, weight is not False, choices.partitions, True, "", choices.repeats
        )
        return _from_matrix(from_value(context, value), choices, building)
    raise InputError(
        "a graph is made from sources and targets, a table, a NetworkX graph or a square matrix, "
        f"not from one {type(value).__name__}"
    )


def from_table(
    context: Context, value: Any, lone: Ids = None, /, partitions: int | None = None, **options: Any
) -> Graph:
    """From paths or a frame, with the options of `open_graph`, and any `lone` vertices."""
    file = open_graph(value if is_paths(value) else open_frame(value, context.cluster), **options)
    if lone is not None:
        # First, so that making it again for a lost worker does not run a query a second time.
        first, pieces = lone_vertices(file.weighted, file.marks, lone), file.pieces
        file = replace(file, pieces=lambda: chain([Piece(first)], pieces()))
    shape, parts, report = build(context.cluster, file, partitions)
    return Graph(context, shape, parts, lineage_of(value, "graph", report))


def from_edges(
    context: Context, sources: Any, targets: Any, weights: Any, choices: Choices
) -> Graph:
    if skips(choices.on_bad_rows):
        return adopt(context, _as_table(sources, targets, weights), choices=choices)
    vertices = () if choices.vertices is None else choices.vertices
    given = {"sources": sources, "targets": targets, "vertices": vertices}
    columns = [as_ids(value, name) for name, value in given.items()]
    if choices.bipartite:
        marks = side_marks(choices.bipartite, ["source", "target"])
        columns[:2] = map(_marked, marks, columns[:2])
        lone_vertices(False, marks, columns[2])
    kind = common_kind(map(kind_of, columns))
    sources, targets, vertices = (as_kind(column, kind) for column in columns)
    if len(sources) != len(targets):
        raise InputError(f"there are {len(sources)} sources and {len(targets)} targets")
    if weights is not None:
        weights = _as_weights(weights, len(sources))
    directed, weighted = choices.directed is None or bool(choices.directed), weights is not None
    if len(sources) + len(vertices) < SMALL:
        options = BuildOptions(directed, weighted, choices.partitions, repeats=choices.repeats)
        built = build_here(context.cluster, Edges(sources, targets, weights, vertices, 0), options)
        return Graph(context, *built, Lineage("graph"))

    def piece(start: int) -> Piece[Edges]:
        run = slice(start, start + PIECE_EDGES)
        shares = None if weights is None else weights[run]
        return Piece(Edges(sources[run], targets[run], shares, vertices[run], 0))

    file = GraphFile(
        pieces=partial(map, piece, range(0, max(1, len(sources), len(vertices)), PIECE_EDGES)),
        summary="columns",
        entries=len(sources),
        directed=directed,
        weighted=weighted,
        repeats=choices.repeats,
    )
    shape, parts, _ = build(context.cluster, file, choices.partitions)
    return Graph(context, shape, parts, Lineage("graph"))


def _as_table(*columns: Any) -> pa.Table:
    given = dict(zip(("source", "target", "weight"), columns, strict=True))
    given = {name: column for name, column in given.items() if column is not None}
    for name, column in given.items():
        if isinstance(column, str | bytes) or not isinstance(column, Iterable):
            raise InputError(f"{name}s must be a sequence, not a {type(column).__name__}")
        given[name] = to_column(column if isinstance(column, Sized) else list(column))
    if len(set(map(len, given.values()))) > 1:
        raise InputError("there are " + " and ".join(f"{len(c)} {n}s" for n, c in given.items()))
    return pa.table(given)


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


def _from_matrix(matrix: Matrix, choices: Choices, options: BuildOptions) -> Graph:
    grid, (rows, columns), vertices = matrix.grid, matrix.grid.labels, choices.vertices
    named = vertices is None and rows is not None and columns is not None
    if matrix.ndim != 2 or not (named or choices.bipartite or grid.shape[0] == grid.shape[1]):
        raise InputError(
            f"the matrix of a graph must be square, not {size_of(matrix)}: give a list of edges "
            "as sources and targets or, if rows and columns are different things, bipartite=True"
        )
    if options.weighted and grid.dtype.kind == "c":
        raise InputError("complex values cannot be weights: pass weight=False")
    cluster, marks = matrix.context.cluster, ["", ""]
    if choices.bipartite:
        if vertices is not None:
            raise InputError("the vertices of a bipartite matrix are its labels: use with_labels")
        marks = side_marks(choices.bipartite, ["row", "column"])
        sides = zip(grid.labels, grid.shape, strict=True)
        rows, columns = (np.arange(size) if own is None else own for own, size in sides)
    elif vertices is not None:
        grid = in_order(matrix).grid
        rows = columns = as_ids(vertices, "vertices")
        if not len(rows) == len(factorize(rows)[0]) == grid.shape[0]:
            raise InputError(f"vertices must give each of the {grid.shape[0]} rows its own id")
    elif not named:
        rows = columns = columns if rows is None else rows
    panels = every_panel(reblock(grid, grid.layout.panels()))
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
        pieces = pointwise("rows-to-edges", partial(_named, marks), pieces, *ends)
        if across is not down or choices.bipartite:
            lone = partial(_lone, options.weighted, marks[1])
            pieces += pointwise("rows-to-edges", lone, across.pieces)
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


def _marked(mark: str, ids: Ids) -> Ids:
    return join(mark, text(ids)) if mark else plain(ids)


def _named(marks: list[str], edges: Edges, *ends: Ids) -> Edges:
    columns = list(map(_marked, [*marks, marks[0]], ends))
    kind = common_kind(map(kind_of, columns))
    sources, targets, vertices = (as_kind(column, kind) for column in columns)
    return Edges(sources, targets, edges.weights, vertices, 0)


def _lone(weighted: bool, mark: str, ids: Ids) -> Edges:
    return lone_vertices(weighted, (), _marked(mark, ids))
