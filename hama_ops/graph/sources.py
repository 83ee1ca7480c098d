"""The ways to get a graph in a workspace."""

from __future__ import annotations

from typing import Any

from hama_ops.engines.context import Context
from hama_ops.engines.origin import Path, imported
from hama_ops.errors import InputError
from hama_ops.formats import as_path, open_graph
from hama_ops.graph.build import BuildOptions, build_from, generators
from hama_ops.graph.build.generators import Weights
from hama_ops.graph.convert import adopt, from_edges, from_file
from hama_ops.graph.graph import Graph
from hama_ops.storage import Lineage


class GraphSources:
    context: Context

    def graph(
        self,
        sources: Any,
        targets: Any = None,
        weights: Any = None,
        *,
        directed: bool | None = None,
        vertices: Any = None,
        partitions: int | None = None,
        source: Any = None,
        target: Any = None,
        weight: Any = None,
    ) -> Graph:
        """A graph from columns of integer or string ids. `vertices` adds ids that have no edge.

        Or from one frame, NetworkX graph or square matrix. Then `source`, `target`
        and `weight` name columns or attributes, and `vertices` gives a matrix's rows their ids.
        """
        names = source, target, weight
        if targets is None and weights is None:
            return adopt(self.context, sources, names, directed, vertices, partitions)
        if any(name is not None for name in names):
            raise InputError(
                "source, target and weight name a table's columns; did you mean weights?"
            )
        return from_edges(self.context, sources, targets, weights, directed, vertices, partitions)

    def read_graph(self, path: Path, *, partitions: int | None = None, **options: Any) -> Graph:
        """Read a file on the workers, with options such as `directed`, `weight` and `vertices`."""
        file = open_graph(as_path(path), **options)
        return from_file(self.context, file, partitions, imported(path, file.summary))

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
        built = build_from(
            self.context.cluster, pieces, BuildOptions(False, bool(weights), partitions)
        )
        size = {"rows": int(rows), "columns": int(columns), "shuffle": bool(shuffle)}
        return Graph(self.context, *built, _made("grid", weights, seed, **size))


def _made(kind: str, weights: Weights, seed: int, **size: Any) -> Lineage:
    return Lineage(
        kind, {**size, "weights": weights and list(map(int, weights)), "seed": int(seed)}
    )
