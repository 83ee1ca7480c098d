"""The ways to get a graph in a workspace."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from hama_ops.engines.context import Context
from hama_ops.engines.origin import Path
from hama_ops.errors import InputError
from hama_ops.formats import as_paths
from hama_ops.formats.bad_rows import OnBadRows
from hama_ops.formats.sources import Paths
from hama_ops.graph.build import BuildOptions, build_from, generators
from hama_ops.graph.build.generators import Weights
from hama_ops.graph.convert import Choices, adopt, from_edges, from_table
from hama_ops.graph.graph import Graph
from hama_ops.kernels.repeats import Repeats
from hama_ops.storage import Lineage


class GraphSources:
    context: Context

    def graph(
        self,
        sources: object,
        targets: Iterable[object] | None = None,
        weights: ArrayLike | None = None,
        *,
        directed: bool | None = None,
        vertices: Iterable[object] | Path | None = None,
        partitions: int | None = None,
        source: str | int | None = None,
        target: str | int | None = None,
        weight: str | int | bool | None = None,
        bipartite: bool | tuple[str, str] = False,
        repeats: Repeats | None = None,
        on_bad_rows: OnBadRows = "error",
    ) -> Graph:
        """Build a graph from a frame, columns of ids, a NetworkX graph or a matrix.

        The partitions of a Dask DataFrame stay on the workers. Any other frame, query or stream is
        sent there in pieces, with only the columns in use.

        Parameters
        ----------
        sources : frame, sequence of ids, networkx.Graph, matrix, path or list of paths
            A table of edges from Dask, pandas, Polars, DuckDB or Arrow, or one of our results; the
            ids that the edges start at; or a whole graph. An id is an integer, a string, bytes, a
            UUID or a decimal, and comes back as it was given.
        targets, weights : sequences, optional
            With a sequence of sources, the ids that the edges end at, and their weights.
        directed : bool, optional
            True by default, unless the input says otherwise.
        vertices : sequence of ids, optional
            Vertices that exist even without an edge. Of a matrix, the id of each row.
        partitions : int, optional
            By default it follows from the size.
        source, target, weight : str or int, optional
            A table's columns, by name or by a number from 1. `weight` also names an attribute of
            NetworkX, and False reads no weights.
        bipartite : bool or (str, str)
            Keep sources and targets apart. Each id becomes text that starts with its column's
            name, as `user:1` and `item:1` do, or with the name given here for its side.
        repeats : {"sum", "max", "min", "mean", "last"}, optional
            Make one edge of the copies of an edge, with that weight. Without weights, "sum" counts
            the copies. By default all are kept.
        on_bad_rows : {"error", "skip"}
            "skip" leaves out rows with a missing id or weight, logs a warning, and lists them in
            the graph's `bad_rows`.

        Returns
        -------
        Graph

        Raises
        ------
        InputError
            If it is unclear which columns to use, or a row is bad.

        Examples
        --------
        >>> ws.graph(["a", "b"], ["b", "c"])
        <Graph 3 vertices, 2 edges, directed, 1 partitions>
        >>> import pyarrow as pa
        >>> views = pa.table({"user": [1, 1, 2], "item": [1, 1, 1]})
        >>> ws.graph(views, bipartite=True, repeats="sum").ids().to_pylist()
        ['item:1', 'user:1', 'user:2']
        """
        names = source, target, weight
        choices = Choices(directed, vertices, partitions, bipartite, repeats, on_bad_rows)
        if targets is None and weights is None:
            return adopt(self.context, sources, names, choices)
        if any(name is not None for name in names):
            raise InputError(
                "source, target and weight name a table's columns; did you mean weights?"
            )
        return from_edges(self.context, sources, targets, weights, choices)

    def read_graph(self, path: Paths, *, partitions: int | None = None, **options: object) -> Graph:
        """Read a graph from files, on the workers.

        Parameters
        ----------
        path : path or list of paths
            Files, folders, globs or URLs. Several are the parts of one table, in that order.
        partitions : int, optional
            By default it follows from the size.
        **options
            Those of `graph`, where `vertices` is a file of ids, and those of delimited text, such
            as `separator` and `header`. The manual's page on formats lists them.

        Returns
        -------
        Graph

        Raises
        ------
        InputError
            If a file is missing or has a bad row, or if it can be read in two ways.
        Unavailable
            If a server does not answer.

        Examples
        --------
        >>> ws.graph([1, 2], [2, 3]).write("edges.csv")
        >>> ws.read_graph("edges.csv", directed=False)
        <Graph 3 vertices, 2 edges, undirected, 1 partitions>
        """
        return from_table(self.context, as_paths(path), partitions=partitions, **options)

    def rmat(
        self,
        scale: int,
        edge_factor: int = 16,
        *,
        weights: Weights = None,
        directed: bool = True,
        seed: int = 0,
        partitions: int | None = None,
    ) -> Graph:
        """Generate a power-law graph on the workers, by R-MAT with the parameters of Graph500.

        Parameters
        ----------
        scale : int
            The ids are shuffled numbers below ``2**scale``. Those that get no edge are left out.
        edge_factor : int
            It draws ``edge_factor * 2**scale`` edges, drops the self-loops, and keeps repeats.
        weights : (int, int), optional
            Give each edge a random whole weight, from the first number to the second.
        directed : bool
            Whether an edge leads one way only.
        seed : int
            The same seed gives the same graph.
        partitions : int, optional
            By default it follows from the size.

        Returns
        -------
        Graph

        Raises
        ------
        InputError
            If `scale` is above 31, or there would be over 2**36 edges.

        Examples
        --------
        >>> ws.rmat(8).vertex_count <= 256
        True
        """
        pieces = generators.rmat(scale, edge_factor, weights, seed)
        built = build_from(
            self.context.cluster, pieces, BuildOptions(directed, bool(weights), partitions)
        )
        size = {"scale": int(scale), "edge_factor": int(edge_factor)}
        return Graph(self.context, *built, _made("rmat", weights, seed, **size))

    def grid(
        self,
        rows: int,
        columns: int,
        *,
        weights: Weights = None,
        shuffle: bool = False,
        seed: int = 0,
        partitions: int | None = None,
    ) -> Graph:
        """Generate an undirected two-dimensional lattice on the workers.

        Parameters
        ----------
        rows, columns : int
            The vertices along each side.
        weights : (int, int), optional
            Give each edge a random whole weight, from the first number to the second.
        shuffle : bool
            Permute the ids, which otherwise count from 0, row by row.
        seed : int
            The same seed gives the same graph.
        partitions : int, optional
            By default it follows from the size.

        Returns
        -------
        Graph

        Raises
        ------
        InputError
            If there would be more vertices than a graph can have.

        Examples
        --------
        >>> g = ws.grid(2, 3)
        >>> g.vertex_count, g.edge_count
        (6, 7)
        """
        pieces = generators.grid(rows, columns, shuffle, weights, seed)
        cluster, options = self.context.cluster, BuildOptions(False, bool(weights), partitions)
        if weights or shuffle:
            built = build_from(cluster, pieces, options)
        else:
            built = generators.plain_grid(cluster, int(rows), int(columns), options)
        size = {"rows": int(rows), "columns": int(columns), "shuffle": bool(shuffle)}
        return Graph(self.context, *built, _made("grid", weights, seed, **size))


def _made(kind: str, weights: Weights, seed: int, **size: Any) -> Lineage:
    return Lineage(
        kind, {**size, "weights": weights and list(map(int, weights)), "seed": int(seed)}
    )
