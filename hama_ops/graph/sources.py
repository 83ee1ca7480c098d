"""The ways to get a graph in a workspace."""

from __future__ import annotations

from typing import Any

from hama_ops.engines.context import Context
from hama_ops.engines.origin import Path, imported
from hama_ops.formats import open_graph
from hama_ops.graph.graph import Graph, from_edges, from_file


class GraphSources:
    context: Context

    def graph(
        self,
        sources: Any,
        targets: Any,
        weights: Any = None,
        *,
        directed: bool = True,
        vertices: Any = None,
        partitions: int | None = None,
    ) -> Graph:
        """A graph from columns of integer or string ids. `vertices` adds ids that have no edge."""
        return from_edges(
            self.context,
            sources,
            targets,
            weights,
            directed=directed,
            vertices=vertices,
            partitions=partitions,
        )

    def read_graph(self, path: Path, *, partitions: int | None = None, **options: Any) -> Graph:
        """Read a file on the workers, with options such as `directed`, `weight` and `vertices`."""
        file = open_graph(path, **options)
        return from_file(self.context, file, partitions, imported(path, file.summary))
