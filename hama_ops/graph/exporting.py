"""A graph's edges by their ids again: as a file, a matrix, or the pieces of a subgraph."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from hama_ops.engines.dag import compute, fuse, persist, stream
from hama_ops.engines.stages import all_to_all, pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Edges, folders, printing
from hama_ops.formats.id_kinds import INTEGERS, stored_kind
from hama_ops.formats.output import replacing, require_writable
from hama_ops.formats.sources import ending, reported, shown
from hama_ops.graph.adjacency import total_weights
from hama_ops.graph.part import Part
from hama_ops.graph.tables.shard import Shard, tables_by_id
from hama_ops.kernels.positions import locate
from hama_ops.linalg.matrix.blocks import or_none
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, choose_layout, even_splits
from hama_ops.parallel.column import PartitionedColumn
from hama_ops.parallel.ids import Ids, take, to_arrow
from hama_ops.parallel.output import write_tables
from hama_ops.parallel.shuffle import (
    Columns,
    joined,
    owners_by_range,
    owners_for,
    share_bytes,
    split,
)

if TYPE_CHECKING:
    from hama_ops.graph.graph import Graph

LDBC = re.compile(r"(?is)(.*)\.e(\.(?:gz|bz2|xz|zst))?")


def at_needs(graph: Graph, columns: Sequence[Vertex], nbytes: int) -> list[Vertex]:
    """From a value for each row of each partition, one for each of its `needs`."""
    column = PartitionedColumn(graph.context.cluster, columns, graph.shape.splits, nbytes)
    return column.at(graph.field("needs"))


def source_ids(graph: Graph) -> list[Vertex]:
    return at_needs(graph, graph.field("ids"), graph.id_bytes())


def sorted_ids(graph: Graph) -> list[Persisted]:
    """Tables with the one column `id`."""
    shards = pointwise("ids", _bare, graph.parts())
    return tables_by_id(graph.context.cluster, shards)


def labels(graph: Graph) -> Any:
    """The ids by which `adjacency` goes."""
    cluster, nbytes = graph.context.cluster, graph.id_bytes()
    if nbytes <= share_bytes(cluster):
        return graph.ids()
    tables = sorted_ids(graph)
    splits = even_splits(graph.vertex_count, len(tables))
    return PartitionedColumn(cluster, pointwise("ids", _id_column, tables), splits, nbytes)


def _id_column(table: pa.Table) -> Ids:
    return table["id"].combine_chunks()


def _bare(part: Part) -> Shard:
    return Shard(part.ids, part.order, {})


def edges_of(part: Part, first: int, once: bool, piece: int = 0, pieces: int = 1) -> Columns:
    """Sources as indices into `needs`, rows, and any weights, with repeats.

    `once` drops the mirror images of undirected edges.
    """
    own, repeats = (
        slice(len(edges) * piece // pieces, len(edges) * (piece + 1) // pieces)
        for edges in (part.sources, part.repeat_sources)
    )
    lengths = np.diff(part.indptr.clip(own.start, own.stop)).astype(int)
    rows = np.repeat(np.arange(len(part), dtype=np.uint32), lengths)
    sources = np.append(part.sources[own], part.repeat_sources[repeats])
    edges = [locate(part.needs, sources), np.append(rows, part.repeat_rows[repeats])]
    if part.weights is not None:
        edges.append(np.append(part.costs[own], part.repeat_costs[repeats]))
    return _only(edges, sources <= edges[1] + first) if once else tuple(edges)


def _only(edges: Sequence[np.ndarray], kept: np.ndarray) -> Columns:
    return tuple(values[kept] for values in edges)


def _named(part: Part, needed: Ids, edges: Columns) -> Columns:
    return take(needed, edges[0]), take(part.ids, edges[1]), *edges[2:]


def files_of(path: str) -> list[str]:
    """A graph in LDBC's format takes three: edges, vertices and properties."""
    ldbc = LDBC.fullmatch(path)
    return [path, f"{ldbc[1]}.v{ldbc[2] or ''}", f"{ldbc[1]}.properties"] if ldbc else [path]


def write(graph: Graph, path: str) -> None:
    cluster, shape = graph.context.cluster, graph.shape
    if len(paths := files_of(path)) == 1:
        folders.check_table_output(path)
        name = folders.part_name(path, 0) if folders.is_folder(path) else path
        checks = partial(_check, path, ending(name)[0])
        if alone := sum(compute(cluster, pointwise(COUNT, checks, graph.parts()))):
            raise InputError(
                f"a table of edges would lose {alone:,} of the vertices, which have none: "
                "write a file that ends in .e, which gets a list of vertices beside it"
            )
        return write_tables(cluster, path, edge_tables(graph, once=False))
    for each in paths:
        require_writable(each)
    compute(cluster, pointwise(COUNT, partial(_check, path, ".e"), graph.parts()))
    with reported(path, "write"), ExitStack() as files:  # all are complete before any appears
        edges, vertices, properties = (files.enter_context(replacing(each)) for each in paths)
        properties.write(f"graph.hama.directed = {str(shape.directed).lower()}\n".encode())
        # Names cannot be told from a header, so they get one. Numbers are plain LDBC.
        if shape.id_kind not in INTEGERS:
            vertices.write(b"vertex_id\n")  # a graph of words may well have a vertex "id"
            edges.write(b"source target" + b" weight" * shape.weighted + b"\n")
        for file, tables in (
            (vertices, sorted_ids(graph)),
            (edges, edge_tables(graph, once=not shape.directed)),
        ):
            for table in stream(cluster, tables, "write", 1):
                file.write(printing.table_lines(" ", table))


def _check(path: str, form: str, part: Part) -> int:
    """Refuse ids that would not read back. Returns the number of vertices without an edge."""
    fault = None
    kind = stored_kind(part.ids)
    if kind == "string" or (kind == "binary" and form != ".parquet"):
        if pc.min(pc.binary_length(part.ids)).as_py() == 0:
            fault = "an empty id: rename that vertex, or save the graph in the store"
        elif (
            kind == "string"
            and form != ".parquet"
            and pc.any(pc.match_substring(part.ids, "\0")).as_py()
        ):
            fault = "an id with a NUL character: write a .parquet file"
    if fault:
        raise InputError(f"{shown(path)} cannot hold {fault}")
    return int(np.count_nonzero((np.diff(part.indptr) == 0) & (part.out_degree == 0)))


def edge_tables(graph: Graph, once: bool) -> list[Vertex]:
    """The edges, in tables that are small even where partitions are not."""
    cluster, shape = graph.context.cluster, graph.shape
    each = 2 * graph.id_bytes() / max(1, graph.vertex_count) + 8 * shape.weighted
    pieces = owners_for(shape.stored * each / graph.partitions, share_bytes(cluster) / 2)
    needed = persist(cluster, source_ids(graph))
    return [
        Vertex("edges", _table, part, ids, first, once, piece, pieces, place=part.place)
        for part, ids, first in zip(graph.parts(), needed, shape.splits, strict=False)
        for piece in range(pieces)
    ]


def _table(part: Part, needed: Ids, *which: Any) -> pa.Table:
    columns = list(map(to_arrow, _named(part, needed, edges_of(part, *which))))
    return pa.Table.from_arrays(columns, ["source", "target", "weight"][: len(columns)])


def between(graph: Graph, min_weight: float = -np.inf, max_weight: float = np.inf) -> list[Vertex]:
    """The `Edges` whose weights lie between these, with all vertices."""
    keep = partial(_between, not graph.directed, (min_weight, max_weight))
    given = zip(graph.shape.splits, graph.parts(), source_ids(graph), strict=False)
    return [Vertex("subgraph", keep, *inputs, place=inputs[1].place) for inputs in given]


def _between(once: bool, bounds: tuple[float, float], first: int, part: Part, needed: Ids) -> Edges:
    edges = edges_of(part, first, once)
    if bounds != (-np.inf, np.inf):
        edges = _only(edges, (bounds[0] <= edges[2]) & (edges[2] <= bounds[1]))
    sources, targets, *weights = _named(part, needed, edges)
    return Edges(sources, targets, weights[0] if weights else None, part.ids, 0)


def adjacency(graph: Graph) -> Grid:
    """Rows and columns go by rising id."""
    count, entries = graph.vertex_count, graph.edge_count * (1 if graph.directed else 2)
    layout = choose_layout((count, count), sparse=True, partitions=graph.partitions)
    grid, down = Grid(layout, np.dtype(np.float64), sparse=True), layout.counts[0]
    orders = at_needs(graph, graph.field("order"), 4 * count)
    sent = pointwise("edges-to-rows", partial(_entries, layout), graph.parts(), orders)
    for i, inbox in enumerate(all_to_all(sent, down)):
        panel = Vertex("adjacency", _panel, layout, i, inbox, place=layout.place((i, 0)))
        alone = down == graph.partitions == 1
        grid.set((i, 0), fuse(panel) if alone else panel, max(1, entries / down))
    return grid


def _entries(layout: BlockLayout, part: Part, needed: np.ndarray) -> list[Columns]:
    values = np.ones(len(part.sources)) if part.weights is None else total_weights(part)
    rows, columns = needed[locate(part.needs, part.sources)], part.order[part.rows()]
    return split((rows, columns, values), owners_by_range(layout.rows, rows), layout.counts[0])


def _panel(layout: BlockLayout, index: int, inbox: list[Columns]) -> sp.csr_array | None:
    rows, columns, values = joined(inbox)
    dtype = np.int32 if layout.shape[1] < 2**31 else np.int64
    ends = (rows - layout.rows[index]).astype(dtype), columns.astype(dtype)
    return or_none(sp.csr_array((values, ends), shape=layout.block_shape((index, 0))))
