"""The Graph that users hold: partitions on a workspace's cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from operator import attrgetter
from typing import Any, TypeVar

import pyarrow as pa

from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute, persist
from hama_ops.engines.dry_run import is_dry_run, preparing
from hama_ops.engines.origin import derived
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats.bad_rows import BadRows
from hama_ops.formats.id_kinds import INTEGERS
from hama_ops.formats.pages import html_table
from hama_ops.graph import exporting, subgraph
from hama_ops.graph.build import BuildOptions, Shape, build_from
from hama_ops.graph.stored import save_graph
from hama_ops.graph.transpose import transpose
from hama_ops.graph.values import VertexValues
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.parallel.ids import (
    argsort,
    concatenate,
    take,
    to_arrow,
)
from hama_ops.storage import Lineage, Version

T = TypeVar("T")


class Graph:
    """A graph in partitions on the workers, with your ids and optional weights. It never changes.

    Get one from a workspace, as with `ws.graph` or `ws.read_graph`, and pass it to an algorithm.

    Examples
    --------
    >>> g = ws.graph(["a", "b"], ["b", "c"])
    >>> g.vertex_count, g.edge_count, g.directed
    (3, 2, True)
    """

    __networkx_backend__ = "hama"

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
        """Whether an edge leads one way only."""
        return self.shape.directed

    @property
    def weighted(self) -> bool:
        """Whether the edges have weights."""
        return self.shape.weighted

    def is_directed(self) -> bool:
        """Internal: `directed`, by the name that NetworkX asks for."""
        return self.directed

    def is_multigraph(self) -> bool:
        """Internal: whether NetworkX sees repeated edges, which count only by their weights."""
        return self.weighted and self.shape.repeats > 0

    def use_weights(self, required: bool = False) -> bool:
        """Internal: `weighted`, for a job that depends on it. A table may leave it in doubt."""
        if self.shape.weight_question:
            raise InputError(self.shape.weight_question)
        if required and not self.weighted:
            raise InputError("weighted was asked for, and the graph has no weights")
        return self.weighted

    @property
    def vertex_count(self) -> int:
        """The number of vertices."""
        return self.shape.splits[-1]

    @property
    def edge_count(self) -> int:
        """Distinct edges. An undirected edge counts once."""
        return self.shape.edges

    @property
    def partitions(self) -> int:
        """The number of partitions."""
        return len(self.shape.splits) - 1

    @property
    def bad_rows(self) -> BadRows:
        """The `count` and the `first` few of the rows that `on_bad_rows="skip"` left out."""
        return BadRows.of(self.lineage.parameters)

    def __repr__(self) -> str:
        return f"<Graph {self.describe()}, {self.partitions} partitions>"

    def _repr_html_(self) -> str:
        header = "vertices", "edges", "directed", "weighted", "ids", "partitions"
        counts = f"{self.vertex_count:,}", f"{self.edge_count:,}"
        row = *counts, self.directed, self.weighted, self.shape.id_kind, self.partitions
        return html_table("Graph", header, [row])

    def describe(self) -> str:
        """Internal: the size and kind, for messages."""
        kind = ("directed" if self.directed else "undirected") + ", weighted" * self.weighted
        return f"{self.vertex_count:,} vertices, {self.edge_count:,} edges, {kind}"

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """Internal: what algorithms prepare once, for as long as this graph lives."""
        if key not in self._cache:
            with preparing():
                self._cache[key] = make()
        return self._cache[key]

    def has_cached(self, key: Any) -> bool:
        """Internal: whether `cached` holds this key already."""
        return key in self._cache

    def parts(self) -> list[Persisted]:
        """Internal: the resident `Part` of each partition."""
        return self.cached("parts", lambda: persist(self.context.cluster, self._parts))

    def outward(self) -> list[Persisted]:
        """Internal: each partition's `Part` of the reversed graph, built on first need.

        It has the same rows and numbers, so its `sources` are the targets of a row's out-edges.
        """
        return self.cached("outward", self._turned)

    def _turned(self) -> list[Persisted]:
        if not self.directed:
            return self.parts()
        return persist(self.context.cluster, transpose(self.parts(), self.shape.splits))

    def field(self, name: str) -> list[Vertex]:
        """Internal: one array of each `Part`."""
        return pointwise(name, attrgetter(name), self.parts())

    def id_bytes(self) -> int:
        """Internal: the size of all ids."""
        if self.shape.id_kind in INTEGERS:
            return 8 * self.vertex_count
        sizes = pointwise(COUNT, attrgetter("ids.nbytes"), self.parts())
        return self.cached("id_bytes", lambda: sum(compute(self.context.cluster, sizes)))

    def persist(self) -> Graph:
        """Keep the partitions on the workers. Only a loaded graph is not there already.

        Returns
        -------
        Graph
            This graph.

        Examples
        --------
        >>> version = ws.graph(["a", "b"], ["b", "c"]).save("short path")
        >>> g = ws.load("short path").persist()
        """
        self.parts()
        return self

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish the graph as the next version of a name in the workspace's store.

        Parameters
        ----------
        name : str
            What `ws.load` and `hama://NAME` will find it by.
        purpose : str
            A note to keep with the version.

        Returns
        -------
        Version

        Raises
        ------
        InputError
            If the name is not allowed, or some workers cannot see the store.
        Unavailable
            If the store does not answer, or another writer holds the name for too long.

        Examples
        --------
        >>> ws.graph(["a", "b"], ["b", "c"]).save("two edges").uri
        'hama://two edges@1'
        """
        return save_graph(self.context, name, self.shape, self.parts(), self.lineage, purpose)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the edges, repeats included, as a table of source, target and any weight.

        An undirected edge is written both ways.

        Parameters
        ----------
        path : str or path
            A file, whose ending chooses the format, or a folder of parts if it ends in a slash. The
            ending .e gives LDBC's three files, which also hold direction and isolated vertices.

        Raises
        ------
        InputError
            For an unknown ending, or a vertex without edges in a format that cannot hold it.

        Examples
        --------
        >>> ws.graph(["a"], ["b"]).write("edges.csv")
        >>> ws.read_graph("edges.csv").edge_count
        1
        """
        exporting.write(self, os.fspath(path))

    def ids(self) -> pa.Array:
        """Bring every id to this process.

        Returns
        -------
        pyarrow.Array
            Rising, which is the order of the rows of results and of `to_matrix`.

        Examples
        --------
        >>> ws.graph(["a", "b"], ["b", "c"]).ids().to_pylist()
        ['a', 'b', 'c']
        """
        ids = concatenate(compute(self.context.cluster, self.field("ids")))
        return to_arrow(take(ids, argsort(ids)))

    def to_matrix(self) -> Matrix:
        """Give the adjacency matrix, whose [i, j] is the weight from the i-th id to the j-th.

        Repeated weights add, and an edge without a weight is 1. Ids other than integers become
        its labels.

        Returns
        -------
        Matrix
            Lazy and sparse.

        Examples
        --------
        >>> ws.graph(["a"], ["b"], [2.5]).to_matrix().to_numpy()
        array([[0. , 2.5],
               [0. , 0. ]])
        """
        self.use_weights()
        grid = exporting.adjacency(self)
        if self.shape.id_kind not in INTEGERS:
            grid = replace(grid, labels=(ids := exporting.labels(self), ids))
        return Matrix(self.context, grid, 2, derived("adjacency", self.lineage))

    def reverse(self) -> Graph:
        """Turn every edge round.

        Returns
        -------
        Graph
            It shares its memory with this one.

        Examples
        --------
        >>> hama.bfs(ws.graph(["a", "b"], ["b", "c"]).reverse(), "c").to_dict()
        {'a': 2.0, 'b': 1.0, 'c': 0.0}
        """
        # What is cached runs even in a dry run, and here it is the work to be explained.
        parts = self._turned() if is_dry_run() else self.outward()
        result = Graph(self.context, self.shape, parts, derived("reverse", self.lineage))
        result.cached("outward", self.parts)
        return result

    def subgraph(
        self,
        vertices: VertexValues | Iterable[Any] | None = None,
        *,
        min_weight: float | None = None,
        max_weight: float | None = None,
        partitions: int | None = None,
    ) -> Graph:
        """Some of the vertices with the edges between them, or some of the edges, or both.

        Parameters
        ----------
        vertices : VertexValues or iterable, optional
            A mask, which chooses the vertices at which it is true, or ids. By default all vertices
            stay, even those that lose all their edges.
        min_weight, max_weight : float, optional
            Keep only the edges with at least, and at most, this weight. Each copy of a repeated
            edge goes by its own weight.
        partitions : int, optional
            By default those of this graph, if they stay even and suit the subgraph's size.

        Returns
        -------
        Graph

        Raises
        ------
        InputError
            If a chosen id is not in the graph, or weights are bounded and the graph has none.

        Examples
        --------
        >>> g = ws.graph(["a", "b", "c", "d"], ["hub", "hub", "hub", "a"], [1, 1, 1, 5])
        >>> g.subgraph(hama.degrees(g) <= 2).describe()
        '4 vertices, 1 edges, directed, weighted'
        >>> g.subgraph(min_weight=2).describe()
        '5 vertices, 1 edges, directed, weighted'
        """
        cluster, question = self.context.cluster, self.shape.weight_question
        options = BuildOptions(self.directed, self.weighted, partitions, weight_question=question)
        given = {"min_weight": min_weight, "max_weight": max_weight}
        bounds = {name: _bound(name, bound) for name, bound in given.items() if bound is not None}
        if bounds and not self.use_weights():
            raise InputError(f"{min(bounds)} needs weights, and the graph has none")
        settings: dict[str, Any] = dict(bounds)
        sources = [self.lineage]
        if isinstance(vertices, VertexValues):
            sources.append(vertices.lineage)
            if vertices.lineage.operation == "mask":
                settings["where"] = vertices.expression()
        graph, lineage = self, derived("subgraph", *sources, **settings)
        if vertices is not None:
            with preparing():
                marks = subgraph.chosen(self, vertices)
            graph = Graph(self.context, *subgraph.induced(self, marks), lineage)
            suits = partitions is None and subgraph.is_well_split(graph.shape)
            if (suits or partitions == graph.partitions) and not bounds:
                return graph
        built = build_from(cluster, exporting.between(graph, **bounds), options)
        return Graph(self.context, *built, lineage)


def _bound(name: str, weight: Any) -> float:
    if not isinstance(weight, Real | Decimal) or weight != weight:
        raise InputError(f"{name} must be a number, not {weight!r}")
    return float(weight)
