"""The Graph that users hold: partitions on a workspace's cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from hama_ops.engines.context import Context
from hama_ops.engines.dag import fetch, keep, stream
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Edges, GraphFile, check_output, write_table
from hama_ops.graph.build import Shape, build
from hama_ops.graph.ids import (
    Ids,
    as_ids,
    as_kind,
    common_kind,
    concatenate,
    convert,
    kind_of,
    search,
    take,
    to_arrow,
)
from hama_ops.graph.part import Part
from hama_ops.graph.stored import save_graph
from hama_ops.graph.transpose import transpose
from hama_ops.storage import Lineage, Version

T = TypeVar("T")
PIECE_EDGES = 1 << 21


class Graph:
    """Vertices with users' ids, and edges with or without weights. It never changes."""

    def __init__(
        self, context: Context, shape: Shape, parts: Sequence[Vertex], lineage: Lineage
    ) -> None:
        self.context = context
        self.shape = shape
        self.lineage = lineage
        self._parts = parts
        self._cache: dict[Any, Any] = {}

    @property
    def directed(self) -> bool:
        return self.shape.directed

    @property
    def weighted(self) -> bool:
        return self.shape.weighted

    @property
    def vertex_count(self) -> int:
        return self.shape.splits[-1]

    @property
    def edge_count(self) -> int:
        """Distinct edges. An undirected edge counts once."""
        return self.shape.edges

    @property
    def partitions(self) -> int:
        return len(self.shape.splits) - 1

    def __repr__(self) -> str:
        return f"<Graph {self.describe()}, {self.partitions} partitions>"

    def describe(self) -> str:
        kind = ("directed" if self.directed else "undirected") + ", weighted" * self.weighted
        return f"{self.vertex_count:,} vertices, {self.edge_count:,} edges, {kind}"

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """What algorithms prepare once, for as long as this graph lives."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def parts(self) -> list[Held]:
        """The resident `Part` of each partition."""
        return self.cached("parts", lambda: keep(self.context.cluster, self._parts))

    def outward(self) -> list[Held]:
        """Each partition's `Part` of the reversed graph, built on first need.

        It has the same rows and numbers, so its `sources` are the targets of a row's out-edges.
        """
        if not self.directed:
            return self.parts()
        return self.cached(
            "outward",
            lambda: keep(self.context.cluster, transpose(self.parts(), self.shape.splits)),
        )

    def numbers_of(self, ids: Any, name: str = "ids") -> np.ndarray:
        """The number of each id, or -1 if the graph lacks it. The text "7" finds the id 7."""
        given = as_ids(ids, name)
        wanted, positions = convert(given, self.shape.id_kind)
        searches = pointwise("find", partial(_find, wanted), self.parts())
        numbers = np.full(len(given), -1)
        for first, (found, rows) in zip(
            self.shape.splits, fetch(self.context.cluster, searches), strict=False
        ):
            numbers[positions[found]] = first + rows
        return numbers

    def persist(self) -> Graph:
        """Keep the partitions on the workers. Only a loaded graph is not there already."""
        self.parts()
        return self

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish as the next version of `name` in the workspace's store."""
        return save_graph(self.context, name, self.shape, self.parts(), self.lineage, purpose)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the edges, repeats included, as a table of source, target and any weight."""
        check_output(path, "table")
        write_table(path, self._edge_tables())

    def _edge_tables(self) -> Iterator[pa.Table]:
        cluster, parts = self.context.cluster, self.parts()
        ids = concatenate(fetch(cluster, pointwise("ids", attrgetter("ids"), parts)))
        for part, first in zip(stream(cluster, parts, "write", 1), self.shape.splits, strict=False):
            yield _edge_table(part, first, ids, self.directed)


def from_file(context: Context, file: GraphFile, partitions: int | None, lineage: Lineage) -> Graph:
    shape, parts = build(
        context.cluster, file.pieces(), file.check, file.directed, file.weighted, partitions
    )
    return Graph(context, shape, parts, lineage)


def from_edges(
    context: Context,
    sources: Any,
    targets: Any,
    weights: Any = None,
    *,
    directed: bool = True,
    vertices: Any = None,
    partitions: int | None = None,
) -> Graph:
    given = {
        "sources": sources,
        "targets": targets,
        "vertices": () if vertices is None else vertices,
    }
    columns = [as_ids(value, name) for name, value in given.items()]
    kind = common_kind(map(kind_of, columns))
    sources, targets, vertices = (as_kind(column, kind) for column in columns)
    if len(sources) != len(targets):
        raise InputError(f"there are {len(sources)} sources and {len(targets)} targets")
    if weights is not None:
        weights = _as_weights(weights, len(sources))
    pieces = (
        _Given(
            Edges(
                sources[run],
                targets[run],
                None if weights is None else weights[run],
                vertices[run],
                0,
            )
        )
        for start in range(0, max(1, len(sources), len(vertices)), PIECE_EDGES)
        for run in [slice(start, start + PIECE_EDGES)]
    )
    weighted = weights is not None
    shape, parts = build(context.cluster, pieces, lambda _: None, directed, weighted, partitions)
    return Graph(context, shape, parts, Lineage("graph"))


class _Given:
    """Edges in memory, as a piece of a file."""

    def __init__(self, edges: Edges) -> None:
        self.edges = edges

    def visible(self) -> bool:
        return True

    def read(self) -> Edges:
        return self.edges


def _find(wanted: Ids, part: Part) -> tuple[np.ndarray, np.ndarray]:
    rows = search(part.ids, wanted)
    return np.flatnonzero(rows >= 0), rows[rows >= 0]


def _as_weights(value: Any, count: int) -> np.ndarray:
    try:
        weights = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError("weights must be real numbers, with none missing") from error
    if weights.shape != (count,):
        raise InputError(f"there are {count} edges, and weights of shape {weights.shape}")
    if np.isnan(weights).any():
        raise InputError(f"the weight of edge {np.isnan(weights).argmax()} is NaN")
    return weights


def _edge_table(part: Part, first: int, ids: Ids, directed: bool) -> pa.Table:
    sources = np.append(part.sources, part.repeat_sources)
    targets = np.append(part.rows(), part.repeat_rows) + first
    once = slice(None) if directed else sources <= targets
    columns = {"source": take(ids, sources[once]), "target": take(ids, targets[once])}
    if part.weights is not None and part.repeat_weights is not None:
        columns["weight"] = np.append(part.weights, part.repeat_weights)[once]
    return pa.Table.from_arrays(list(map(to_arrow, columns.values())), list(columns))
