"""Graphs and results between NetworkX's terms and ours."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.graph import exporting
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import VertexValues
from hama_ops.workspace import Workspace

NAME = "hama"
WEIGHT = "weight"  # the attribute that a Graph's weights go by
EXACT = 2**53  # float64 holds every integer up to this


def decline_if(unmatched: object, what: str) -> None:
    """NetworkX takes this error for a refusal, and tries another back end if it may."""
    if unmatched:
        raise NotImplementedError(f"the {NAME} back end does not take {what}")


class Operand:
    """A function's graph, whether NetworkX's or ours, with the weights that `weight` names.

    A NetworkX graph is converted at each call, so no change to it and no closed workspace can
    leave a stale copy. Its nodes may be anything hashable, so their ids are their positions.
    """

    def __init__(self, given: nx.Graph | Graph, weight: Any = None) -> None:
        decline_if(callable(weight), "a function for the weights")
        self._given: Any = given
        self._weight = weight
        self._ours = isinstance(given, Graph)
        self.directed: bool = given.is_directed()
        self.multigraph: bool = given.is_multigraph()
        self.whole = False  # whether all weights are Python's or NumPy's integers
        if isinstance(given, Graph):
            self.weighted = weight is not None and given.use_weights()
            decline_if(self.weighted and weight != WEIGHT, f"weights other than {WEIGHT!r}")
        else:
            self.weighted = weight is not None
            # NetworkX has cached the graph as its own conversion, and would warn of that next time.
            (getattr(given, "__networkx_cache__", None) or {}).get("backends", {}).pop(NAME, None)

    @cached_property
    def nodes(self) -> list[Hashable]:
        """In the order of a result's rows."""
        return self._given.ids().to_pylist() if self._ours else list(self._given)

    @cached_property
    def _ids(self) -> dict[Hashable, Any]:
        return dict(zip(self.nodes, self.nodes if self._ours else range(len(self)), strict=True))

    def __len__(self) -> int:
        return self._given.vertex_count if self._ours else len(self._given)

    def __contains__(self, node: Any) -> bool:
        try:
            return node in self._ids
        except TypeError:  # as in NetworkX, what cannot be hashed is no node
            return False

    def ids(self, nodes: Iterable[Hashable]) -> list[Any]:
        return [self._ids[node] for node in nodes]

    def count_repeats(self) -> None:
        """For a function in which each of a multigraph's parallel edges counts."""
        if self.multigraph and not self.weighted:
            decline_if(self._ours, "repeated edges without their weights")
            self.weighted = True

    @cached_property
    def graph(self) -> Graph:
        if isinstance(given := self._given, Graph):
            return given
        edges, ids = list(given.edges(data=True)), self._ids
        sources, targets = (np.array([ids[e[end]] for e in edges], np.int64) for end in (0, 1))
        weights = self._weights([edge[2].get(self._weight, 1) for edge in edges] * self.weighted)
        self.weighted = self.weighted and (self.multigraph or bool((weights != 1).any()))
        return Workspace(Context.current()).graph(
            sources,
            targets,
            weights if self.weighted else None,
            directed=self.directed,
            vertices=np.arange(len(self)),
        )

    def _weights(self, given: list[Any]) -> np.ndarray:
        kinds = set(map(type, given))
        self.whole = all(issubclass(kind, int | np.integer) for kind in kinds)
        plain = all(issubclass(kind, int | float | np.integer) for kind in kinds)
        decline_if(not plain, "weights other than integers and floats")
        decline_if(self.whole and sum(map(abs, map(int, given))) > EXACT, "such large integers")
        decline_if(not np.isfinite(weights := np.array(given, float)).all(), "NaN or infinity")
        return weights

    def has_loops(self) -> bool:
        if not self._ours:
            return nx.number_of_selfloops(self._given) > 0
        parts = zip(self.graph.parts(), self.graph.shape.splits, strict=False)
        looks = [Vertex(COUNT, _has_loops, part, first, place=part.place) for part, first in parts]
        return any(compute(self.graph.context.cluster, looks))

    def by_node(self, result: VertexValues) -> dict[Hashable, Any]:
        table = result.to_arrow()
        nodes = table[0].to_pylist() if self._ours else self.nodes
        return dict(zip(nodes, table[1].to_pylist(), strict=True))

    def groups(self, labels: VertexValues) -> dict[Any, set[Hashable]]:
        """The nodes of each label, in the order of their first nodes."""
        found: dict[Any, set[Hashable]] = {}
        for node, label in self.by_node(labels).items():
            found.setdefault(label, set()).add(node)
        return found

    def sinks_first(self, labels: VertexValues) -> list[set[Hashable]]:
        """Strong components, each after all that it leads to, as Tarjan's method finds them."""
        groups, (ids, values) = self.groups(labels), labels.to_arrow().columns[:2]
        order: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(groups, ()))
        edges = pa.concat_tables(_edge_tables(self.graph))
        ends = [values.take(pc.index_in(end, ids)) for end in edges.columns[:2]]
        links = pa.table(ends, ["from", "to"]).filter(pc.not_equal(*ends))
        for link in links.group_by(["from", "to"], use_threads=False).aggregate([]).to_pylist():
            order.add(link["from"], link["to"])
        return [groups[label] for label in order.static_order()]


def _edge_tables(graph: Graph) -> list[pa.Table]:
    return compute(graph.context.cluster, exporting.edge_tables(graph, once=not graph.directed))


def _has_loops(part: Part, first: int) -> bool:
    return bool((part.sources == part.rows() + first).any())


def to_networkx(graph: Graph) -> nx.Graph:
    """The whole graph on the driver, for a function that only NetworkX has."""
    kinds = (nx.MultiGraph, nx.MultiDiGraph) if graph.is_multigraph() else (nx.Graph, nx.DiGraph)
    result = kinds[graph.directed]()
    result.add_nodes_from(graph.ids().to_pylist())
    add = result.add_weighted_edges_from if graph.use_weights() else result.add_edges_from
    for table in _edge_tables(graph):
        add(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return result
