"""Every algorithm on random graphs, against NetworkX or the definition written out."""

import math
from collections import Counter
from itertools import permutations

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from tests.graph.drawn import graphs
from tests.graph.every import ALGORITHMS, as_if_large

FEWER = settings(max_examples=12)


def check_paths(result, peer, source, distances, weight):
    """The predecessor is the smallest id before a vertex on a shortest path of fewest edges."""
    distances = dict.fromkeys(peer, math.inf) | distances
    assert result.to_dict() == distances
    tight = nx.DiGraph()
    tight.add_node(source)
    for u, v, data in peer.to_directed().edges(data=True):
        if distances[u] + data.get(weight, 1) == distances[v] < math.inf:
            tight.add_edge(u, v)
    before = nx.predecessor(tight, source)
    table = result.to_arrow().to_pydict()
    assert table["predecessor"] == [min(before.get(v) or [v]) for v in table["id"]]
    assert result.reached == len(before)


@given(graphs())
def test_traversals(ws, drawn):
    graph, peer, source = drawn.on(ws), drawn.networkx(), drawn.vertices[0]
    hops = nx.single_source_shortest_path_length(peer, source)
    check_paths(hama.bfs(graph, source, predecessors=True), peer, source, hops, None)
    lengths = nx.single_source_dijkstra_path_length(peer, source)
    check_paths(hama.sssp(graph, source, predecessors=True), peer, source, lengths, "weight")
    groups = list(nx.connected_components(drawn.simple()))
    connected = hama.components(graph)
    assert connected.to_dict() == {v: min(group) for group in groups for v in group}
    assert (connected.count, connected.largest) == (len(groups), max(map(len, groups)))


@given(graphs(directed=True), st.sampled_from([0, 5, 999]))
def test_strong_components(ws, drawn, few):
    groups = list(nx.strongly_connected_components(drawn.networkx()))
    found = as_if_large(hama.components, "FEW_EDGES", few)(drawn.on(ws), strong=True)
    assert found.to_dict() == {v: min(group) for group in groups for v in group}
    assert (found.count, found.largest) == (len(groups), max(map(len, groups)))


@FEWER
@given(graphs(), st.integers(0, 3))
def test_several_sources_and_a_depth(ws, drawn, depth):
    graph, peer, sources = drawn.on(ws), drawn.networkx(), drawn.vertices[:3]
    unreached = dict.fromkeys(peer, math.inf)
    hops = nx.multi_source_dijkstra_path_length(peer, sources, depth, lambda *_: 1)
    assert hama.bfs(graph, sources, max_depth=depth).to_dict() == unreached | hops
    found = hama.sssp(graph, sources, predecessors=True)
    assert found.to_dict() == unreached | nx.multi_source_dijkstra_path_length(peer, sources)


@given(graphs(least_weight=-2, directed=True))
def test_negative_weights(ws, drawn):
    graph, peer, source = drawn.on(ws), drawn.networkx(), drawn.vertices[0]
    reachable = peer.subgraph(nx.descendants(peer, source) | {source}).copy()
    if nx.negative_edge_cycle(reachable):
        with pytest.raises(hama.InputError, match="cycle of negative weight"):
            hama.sssp(graph, source)
    else:
        lengths = nx.single_source_bellman_ford_path_length(reachable, source)
        check_paths(hama.sssp(graph, source, predecessors=True), peer, source, lengths, "weight")


@given(graphs())
def test_neighbourhoods(ws, drawn):
    graph, simple, arcs = drawn.on(ws), drawn.simple(), drawn.networkx().to_directed()
    assert hama.triangle_count(graph).to_dict() == nx.triangles(simple)
    for k_core in (hama.k_core, ALGORITHMS["k-core"]):
        assert k_core(graph).to_dict() == nx.core_number(simple)
    pairs = {v: [arcs.has_edge(*pair) for pair in permutations(simple[v], 2)] for v in simple}
    assert hama.clustering_coefficient(graph).to_dict() == {
        v: sum(linked) / max(1, len(linked)) for v, linked in pairs.items()
    }
    labels = {v: v for v in arcs}
    for _ in range(6):
        votes = {v: Counter(labels[u] for u in nx.all_neighbors(arcs, v) if u != v) for v in arcs}
        labels = {
            v: min(c, key=lambda label: (-c[label], label), default=labels[v])
            for v, c in votes.items()
        }
    assert hama.label_propagation(graph, 6).to_dict() == labels


@FEWER
@given(graphs(), st.booleans(), st.booleans())
def test_pagerank(ws, drawn, weighted, personal):
    jumps = {v: k + 0.5 for k, v in enumerate(drawn.vertices[:3])} if personal else None
    ranks = hama.pagerank(drawn.on(ws), 0.7, tol=1e-13, weighted=weighted, personalization=jumps)
    expected = nx.pagerank(
        drawn.networkx(sum), 0.7, jumps, 500, 1e-15, weight="weight" if weighted else None
    )
    assert ranks.to_dict() == pytest.approx(expected, abs=1e-11)


@FEWER
@given(
    graphs(least_weight=1),
    st.booleans(),
    st.sampled_from([0.5, 1, 2]),
    st.sampled_from([1, 30, 999]),
)
def test_communities(ws, drawn, weighted, resolution, grain):
    communities = as_if_large(hama.communities, "GRAIN", grain)
    found = communities(drawn.on(ws), weighted=weighted, resolution=resolution)
    groups = nx.utils.groups(found.to_dict())
    assert all(label == min(group) for label, group in groups.items())
    assert all(nx.is_connected(drawn.simple().subgraph(group)) for group in groups.values())
    table = found.to_arrow().to_pydict()
    assert table["size"] == [len(groups[label]) for label in table["community"]]
    if drawn.edges:
        drawn.directed = False
        graph = drawn.networkx(sum)
        rules = {"weight": "weight" if weighted else None, "resolution": resolution}
        theirs = nx.community.louvain_communities(graph, seed=0, **rules)
        assert found.modularity == pytest.approx(
            nx.community.modularity(graph, groups.values(), **rules), abs=1e-12
        )
        assert found.modularity >= nx.community.modularity(graph, theirs, **rules) - 0.05


@settings(max_examples=6)
@given(graphs())
def test_derived_graphs(ws, drawn):
    graph, peer, ids = drawn.on(ws), drawn.networkx(sum), sorted(drawn.vertices)

    def same(ours, theirs):
        assert ours.ids().to_pylist() == sorted(theirs)
        assert ours.edge_count == theirs.number_of_edges()
        expected = nx.to_numpy_array(theirs, sorted(theirs))
        assert (ours.to_matrix().to_numpy() == expected).all()

    same(graph, peer)
    same(graph.reverse(), peer.reverse() if drawn.directed else peer)
    same(graph.subgraph(ids[::2], partitions=2), peer.subgraph(ids[::2]))
    same(ws.graph(graph.to_matrix(), directed=drawn.directed, vertices=graph.ids()), peer)
    assert hama.degrees(graph).to_dict() == dict(peer.degree)
    if drawn.directed:
        assert hama.degrees(graph, "in").to_dict() == dict(peer.in_degree)
        assert hama.degrees(graph.reverse(), "in").to_dict() == dict(peer.out_degree)
