"""A graph's edges by their ids again: as a file, a matrix, or the pieces of a subgraph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from hama_ops.engines.dag import fetch, stream
from hama_ops.engines.stages import all_to_all, pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Edges, check_output, printing, write_table
from hama_ops.formats.output import replacing, require_writable
from hama_ops.formats.sources import ending, reported, shown
from hama_ops.graph.adjacency import stack_up, total_weights
from hama_ops.graph.build import Shape
from hama_ops.graph.part import Part
from hama_ops.linalg.blocks import or_none
from hama_ops.linalg.grid import Grid
from hama_ops.linalg.layout import Layout, choose_layout
from hama_ops.parallel.ids import Ids, concatenate, take, to_arrow
from hama_ops.runtime.cluster import Cluster

LDBC = re.compile(r"(?is)(.*)\.e(\.(?:gz|bz2|xz|zst))?")


def column(name: str, parts: Sequence[Vertex]) -> Vertex:
    """A field of the parts, for all the vertices by number."""
    return Vertex(name, concatenate, pointwise(name, attrgetter(name), parts), place=0.0)


def edges_of(part: Part, first: int, once: bool) -> dict[str, np.ndarray]:
    """The edges by number, with repeats. `once` drops the mirror images of undirected edges."""
    edges = {
        "source": np.append(part.sources, part.repeat_sources),
        "target": np.append(part.rows(), part.repeat_rows) + first,
    }
    if part.weights is not None and part.repeat_weights is not None:
        edges["weight"] = np.append(part.weights, part.repeat_weights)
    return _only(edges, edges["source"] <= edges["target"]) if once else edges


def _only(edges: dict[str, np.ndarray], kept: np.ndarray) -> dict[str, np.ndarray]:
    return {name: values[kept] for name, values in edges.items()}


def write(cluster: Cluster, shape: Shape, parts: Sequence[Vertex], path: str) -> None:
    ldbc = LDBC.fullmatch(path)
    if ldbc:
        paths = [path, f"{ldbc[1]}.v{ldbc[2] or ''}", f"{ldbc[1]}.properties"]
        for each in paths:
            require_writable(each)
    else:
        check_output(path, "table")
        if alone := sum(fetch(cluster, pointwise("count", _isolated, parts))):
            raise InputError(
                f"a table of edges would lose {alone:,} of the vertices, which have none: "
                "write a file that ends in .e, which gets a list of vertices beside it"
            )
    [ids] = fetch(cluster, [column("ids", parts)])
    if shape.id_kind == "string":
        _require_readable(ids, path)
    tables = _tables(cluster, shape, parts, ids, once=bool(ldbc) and not shape.directed)
    if not ldbc:
        return write_table(path, tables)
    with reported(path, "write"), ExitStack() as files:  # all are complete before any appears
        edges, vertices, properties = (files.enter_context(replacing(each)) for each in paths)
        properties.write(f"graph.hama.directed = {str(shape.directed).lower()}\n".encode())
        # Names cannot be told from a header, so they get one. Numbers are plain LDBC.
        if shape.id_kind == "string":
            vertices.write(b"vertex_id\n")  # a graph of words may well have a vertex "id"
            edges.write(b"source target" + b" weight" * shape.weighted + b"\n")
        vertices.write(printing.lines([printing.fields(to_arrow(ids).sort(), " ")], " "))
        for table in tables:
            edges.write(printing.table_lines(" ", table))


def _require_readable(ids: pa.Array, path: str) -> None:
    """Refuse ids that the file would change, or that no reader would take back."""
    fault = None
    if pc.min(pc.binary_length(ids)).as_py() == 0:
        fault = "an empty id: rename that vertex, or save the graph in the store"
    elif ending(path)[0] != ".parquet" and pc.any(pc.match_substring(ids, "\0")).as_py():
        fault = "an id with a NUL character: write a .parquet file"
    if fault:
        raise InputError(f"{shown(path)} cannot hold {fault}")


def _isolated(part: Part) -> int:
    return int(np.count_nonzero((np.diff(part.indptr) == 0) & (part.out_degree == 0)))


def _tables(
    cluster: Cluster, shape: Shape, parts: Sequence[Vertex], ids: Ids, once: bool
) -> Iterator[pa.Table]:
    for part, first in zip(stream(cluster, parts, "write", 1), shape.splits, strict=False):
        edges = edges_of(part, first, once)
        edges |= {end: take(ids, edges[end]) for end in ("source", "target")}
        yield pa.Table.from_arrays(list(map(to_arrow, edges.values())), list(edges))


def among(shape: Shape, parts: Sequence[Vertex], numbers: np.ndarray) -> list[Vertex]:
    """The `Edges` of the subgraph on these vertices."""
    chosen = np.zeros(shape.splits[-1], bool)
    chosen[numbers] = True
    shared = column("ids", parts), Vertex("choose", np.unpackbits, np.packbits(chosen), place=0.0)
    return [
        Vertex("subgraph", _among, part, first, not shape.directed, *shared, place=part.place)
        for part, first in zip(parts, shape.splits, strict=False)
    ]


def _among(part: Part, first: int, once: bool, ids: Ids, chosen: np.ndarray) -> Edges:
    edges = edges_of(part, first, once)
    edges = _only(edges, (chosen[edges["source"]] & chosen[edges["target"]]).view(bool))
    own = take(part.ids, np.flatnonzero(chosen[first : first + len(part)]))
    ends = take(ids, edges["source"]), take(ids, edges["target"])
    return Edges(*ends, edges.get("weight"), own, 0)


def adjacency(shape: Shape, parts: Sequence[Vertex]) -> Grid:
    """Rows and columns go by rising id."""
    count, entries = shape.splits[-1], shape.edges * (1 if shape.directed else 2)
    layout = choose_layout((count, count), sparse=True, partitions=len(parts))
    grid, order = Grid(layout, np.dtype(np.float64), sparse=True), column("order", parts)
    panels = [Vertex("edges-to-rows", _panels, p, order, layout, place=p.place) for p in parts]
    for i, inbox in enumerate(all_to_all(panels, layout.counts[0])):
        grid.add((i, 0), "adjacency", _panel, inbox, entries=max(1, entries / layout.counts[0]))
    return grid


def _panels(part: Part, order: np.ndarray, layout: Layout) -> list[sp.coo_array]:
    values = np.ones(len(part.sources)) if part.weights is None else total_weights(part)
    ends = order[part.sources], part.order[part.rows()]
    matrix = sp.csr_array((values, ends), shape=layout.shape)
    return [matrix[layout.ranges(index)[0]].tocoo() for index in layout.indices()]


def _panel(inbox: list[sp.coo_array]) -> sp.csr_array | None:
    return or_none(stack_up(inbox))
