"""NetworkX's functions on our algorithms, with NetworkX's names, parameters, results and errors.

NetworkX looks each function up in this module by its name, so no other name here may be one of
NetworkX's. A call whose answer we could not match is declined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import wraps
from operator import itemgetter
from random import Random
from typing import Any, ParamSpec, TypeAlias, TypeVar

import networkx as nx

from hama_ops.errors import InputError, NotConverged
from hama_ops.graph import algorithms
from hama_ops.graph.algorithms.paths import NEGATIVE_CYCLE
from hama_ops.graph.graph import Graph
from hama_ops.networkx.convert import WEIGHT, Operand, decline_if, to_networkx

P = ParamSpec("P")
T = TypeVar("T")
AnyGraph: TypeAlias = nx.Graph | Graph
Nodes = set[Hashable]
ByNode = dict[Hashable, Any]


def convert_from_nx(graph: nx.Graph, **_: Any) -> nx.Graph:
    """Each function converts its graph itself, once it knows that it can answer."""
    return graph


def convert_to_nx(result: Any, *, name: str | None = None) -> Any:
    return to_networkx(result) if isinstance(result, Graph) else result


def _declining(function: Callable[P, T]) -> Callable[P, T]:
    """What our algorithms refuse, NetworkX may have an answer to, or an error of its own."""

    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(*arguments, **named)
        except InputError as error:
            if str(error) == NEGATIVE_CYCLE:
                raise nx.NetworkXUnbounded("Negative cycle detected.") from error
            raise NotImplementedError(str(error)) from error

    return call


# Ranks and centralities


@_declining
def pagerank(
    G: AnyGraph,
    alpha: float = 0.85,
    personalization: Mapping[Hashable, float] | None = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    nstart: Mapping[Hashable, float] | None = None,
    weight: Any = WEIGHT,
    dangling: Mapping[Hashable, float] | None = None,
) -> ByNode:
    decline_if(dangling is not None, "dangling")
    if not len(given := Operand(G, weight)):
        return {}
    given.count_repeats()

    def by_id(amounts: Mapping[Hashable, float] | None) -> dict[Any, float] | None:
        if amounts is None:
            return None
        values = [amounts.get(node, 0) for node in given.nodes]
        return dict(zip(given.ids(given.nodes), values, strict=True))

    if (jumps := by_id(personalization)) and not any(jumps.values()):
        raise ZeroDivisionError("the personalization of every node is 0")
    if max_iter < 1:
        raise nx.PowerIterationFailedConvergence(max_iter)
    try:
        ranks = algorithms.pagerank(
            given.graph,
            alpha,
            tol=tol * len(given),
            max_iterations=max_iter,
            weighted=given.weighted,
            personalization=jumps,
            start=by_id(nstart),
        )
    except NotConverged as error:
        raise nx.PowerIterationFailedConvergence(max_iter) from error
    return given.by_node(ranks)


@_declining
def betweenness_centrality(
    G: AnyGraph,
    k: int | None = None,
    normalized: bool = True,
    weight: Any = None,
    endpoints: bool = False,
    seed: Random | None = None,
) -> ByNode:
    """NetworkX has made a generator of `seed`, so the sample is the one that it would draw."""
    given = Operand(G, weight)
    decline_if(endpoints, "endpoints")
    graph, sources = given.graph, None
    if k is not None and k != len(given):
        decline_if(k < 2, "fewer than two samples")
        sources = given.ids((seed or Random()).sample(given.nodes, k))
    found = algorithms.betweenness(
        graph, None, sources=sources, weighted=given.weighted, normalized=normalized
    )
    return given.by_node(found)


def _degree_centrality(direction: str) -> Callable[[AnyGraph], ByNode]:
    def centrality(G: AnyGraph) -> ByNode:
        if len(given := Operand(G)) <= 1:
            return dict.fromkeys(given.nodes, 1)
        decline_if(given.multigraph, "a multigraph")
        degrees, scale = algorithms.degrees(given.graph, direction), 1 / (len(given) - 1)
        return {node: degree * scale for node, degree in given.by_node(degrees).items()}

    return _declining(centrality)


degree_centrality, in_degree_centrality, out_degree_centrality = map(
    _degree_centrality, ("both", "in", "out")
)


# Components and communities. NetworkX has checked that the graph's direction suits the function.


def _component_functions(strong: bool) -> tuple[Callable[[AnyGraph], Any], ...]:
    def each(G: AnyGraph) -> Iterator[Nodes]:
        given = Operand(G)
        labels = algorithms.components(given.graph, strong=strong)
        yield from given.sinks_first(labels) if strong else given.groups(labels).values()

    def number(G: AnyGraph) -> int:
        return algorithms.components(Operand(G).graph, strong=strong).count

    def is_one(G: AnyGraph) -> bool:
        if not (count := number(G)):
            raise nx.NetworkXPointlessConcept("Connectivity is undefined for the null graph.")
        return count == 1

    return each, number, is_one


connected_components, number_connected_components, is_connected = _component_functions(False)
weakly_connected_components, number_weakly_connected_components, is_weakly_connected = (
    _component_functions(False)
)
strongly_connected_components, number_strongly_connected_components, is_strongly_connected = (
    _component_functions(True)
)


@_declining
def leiden_communities(
    G: AnyGraph,
    weight: Any = WEIGHT,
    resolution: float = 1,
    max_level: int | None = None,
    seed: Random | None = None,
) -> list[Nodes]:
    decline_if(max_level is not None, "max_level")
    (given := Operand(G, weight)).count_repeats()
    drawn = (seed or Random()).randint(0, 2**31 - 1)
    found = algorithms.communities(
        given.graph, seed=drawn, resolution=resolution, weighted=given.weighted
    )
    return list(given.groups(found).values())


# Paths


@_declining
def _lengths(
    given: Operand, sources: Any, cutoff: float | None = None, negative: bool = False
) -> ByNode:
    """To the nodes within reach, nearest first."""
    for source in sources:
        if source not in given:
            raise nx.NodeNotFound(f"Node {source} not found in graph")
    graph, starts = given.graph, given.ids(sources)
    limit = math.inf if cutoff is None else cutoff
    if given.weighted:
        decline_if(graph.shape.negative and not negative, "negative weights in Dijkstra's method")
        decline_if(limit < 0, "a negative cutoff")
        found = algorithms.sssp(graph, starts)
    else:
        limit = max(limit, 0)
        found = algorithms.bfs(graph, starts, max_depth=None if limit == math.inf else int(limit))
    kind = int if given.whole or not given.weighted else float
    pairs = sorted(given.by_node(found).items(), key=itemgetter(1))
    return {node: kind(length) for node, length in pairs if length <= limit and length < math.inf}


def single_source_shortest_path_length(
    G: AnyGraph, source: Hashable, cutoff: float | None = None
) -> ByNode:
    """NetworkX goes on to another level while the last one is below the cutoff."""
    levels = cutoff if cutoff is None or math.isinf(cutoff) else math.ceil(cutoff)
    return _lengths(Operand(G), [source], levels)


def single_source_dijkstra_path_length(
    G: AnyGraph, source: Hashable, cutoff: float | None = None, weight: Any = WEIGHT
) -> ByNode:
    return _lengths(Operand(G, weight), [source], cutoff)


def multi_source_dijkstra_path_length(
    G: AnyGraph, sources: Any, cutoff: float | None = None, weight: Any = WEIGHT
) -> ByNode:
    if not sources:
        raise ValueError("sources must not be empty")
    return _lengths(Operand(G, weight), list(sources), cutoff)


def single_source_bellman_ford_path_length(
    G: AnyGraph, source: Hashable, weight: Any = WEIGHT
) -> ByNode:
    return _lengths(Operand(G, weight), [source], negative=True)


def shortest_path_length(
    G: AnyGraph,
    source: Hashable | None = None,
    target: Hashable | None = None,
    weight: Any = None,
    method: str = "dijkstra",
) -> Any:
    if method not in ("dijkstra", "bellman-ford"):
        raise ValueError(f"method not supported: {method}")
    given = Operand(G, weight)
    decline_if(source is None, "paths without a source")
    decline_if(target is not None and target not in given, "a target that is no node")
    lengths = _lengths(given, [source], negative=method == "bellman-ford")
    if target is not None and target not in lengths:
        raise nx.NetworkXNoPath(f"No path between {source} and {target}.")
    return lengths if target is None else lengths[target]


# Triangles and cores


def _simple(G: AnyGraph, weight: Any = None) -> Operand:
    """NetworkX defines these otherwise than LDBC where edges have directions or weights."""
    given = Operand(G)
    decline_if(given.directed or given.multigraph, "a directed graph or a multigraph")
    decline_if(weight is not None, "weights")
    return given


def _chosen(given: Operand, values: ByNode, nodes: Any) -> Any:
    """NetworkX's `nodes` is nothing for all, one node, or several, of which it skips strangers."""
    if nodes is None or nodes in given:
        return values if nodes is None else values[nodes]
    try:
        return {node: values[node] for node in nodes if node in values}
    except TypeError as error:
        raise nx.NetworkXError(f"{nodes} is not a node or a sequence of nodes.") from error


def triangles(G: AnyGraph, nodes: Any = None) -> Any:
    given = _simple(G)
    return _chosen(given, given.by_node(algorithms.triangle_count(given.graph)), nodes)


def clustering(G: AnyGraph, nodes: Any = None, weight: Any = None) -> Any:
    given = _simple(G, weight)
    return _chosen(given, given.by_node(algorithms.clustering_coefficient(given.graph)), nodes)


def average_clustering(
    G: AnyGraph, nodes: Any = None, weight: Any = None, count_zeros: bool = True
) -> float:
    values = [value for value in clustering(G, nodes, weight).values() if value or count_zeros]
    return sum(values) / len(values)


def core_number(G: AnyGraph) -> ByNode:
    if (given := _simple(G)).has_loops():
        raise nx.NetworkXNotImplemented("Input graph has self loops which is not permitted")
    return given.by_node(algorithms.k_core(given.graph))
