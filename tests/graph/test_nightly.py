"""What a job needs that runs every night on a graph that has changed."""

from collections import Counter
from math import inf
from uuid import UUID

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from tests.graph.drawn import graphs
from tests.support import restarting, small_shares

FEWER = settings(max_examples=10)


def inherited(components, before):
    """The manual's rules, written out."""
    home = {vertex: min(members) for members in components for vertex in members}
    votes = Counter((label, home[vertex]) for vertex, label in before.items() if vertex in home)
    heirs = {}
    for label, component in sorted(votes, key=lambda pair: (-votes[pair], pair[1])):
        if home.get(label, component) == component:
            heirs.setdefault(label, component)
    names = {}
    for label, component in sorted(heirs.items(), key=lambda pair: (-votes[pair], pair[0])):
        names.setdefault(component, label)
    return {vertex: names.get(component, component) for vertex, component in home.items()}


@pytest.mark.parametrize(
    ("edges", "before", "after"),
    [
        ("ab bc", "bb cb", "ab bb cb"),  # a smaller id joins
        ("bc", "aa ba ca", "ba ca"),  # the label's own vertex has left
        ("ab bc cd de", "aa ba cc dc ec", "ac bc cc dc ec"),  # a merge: the larger wins
        ("ab bc cd", "aa ba cc dc", "aa ba ca da"),  # a tie
        ("aa bc", "aa ba ca", "aa bb cb"),  # a split: the label stays with its vertex
        ("bb cd", "aa ba ca da", "bb ca da"),  # or, without that, goes with most
        ("ab", "", "aa ba"),
    ],
)
def test_merges_and_splits(ws, edges, before, after):
    graph = ws.graph(*zip(*edges.split(), strict=True))
    assert hama.components(graph, start=dict(before.split())).to_dict() == dict(after.split())


def test_labels_over_several_nights(split):
    workspace, partitions = split
    name = int if partitions == 1 else "v{}".format
    random, before = np.random.default_rng(0), {}
    labels = workspace.load(f"nightly/{partitions}", missing_ok=True)
    for _ in range(3):
        ends = [list(map(name, side)) for side in random.integers(0, 400, (2, 170)).tolist()]
        graph = workspace.graph(*ends, partitions=partitions)
        with small_shares(6000):
            labels = hama.components(graph, start=labels)
        parts = list(nx.connected_components(nx.Graph(list(zip(*ends, strict=True)))))
        assert labels.to_dict() == (before := inherited(parts, before))
        assert labels.count == len(set(before.values())) == len(parts)
    labels.save(f"nightly/{partitions}")
    again = hama.components(graph, start=workspace.load(f"nightly/{partitions}", missing_ok=True))
    assert again.to_dict() == before
    assert again.lineage.inputs == [f"hama://nightly/{partitions}@1"]


def test_labels_of_another_kind_than_the_ids(ws):
    graph = ws.graph([1, 3], [2, 4])
    assert hama.components(graph, start={"2": "old"}).to_dict() == {
        1: "old",
        2: "old",
        3: "3",
        4: "3",
    }
    assert hama.components(graph, start={4: 2**63}).to_dict()[3] == 2**63
    assert hama.components(ws.graph([1, 2], [2, 1]), strong=True, start={2: 9}).top(1) == [(1, 9)]
    a, b, c = (UUID(int=k) for k in range(3))
    earlier = hama.components(ws.graph([b], [c]))
    assert hama.components(ws.graph([a], [c]), start=earlier).to_dict() == {a: b, c: b}
    for start, message in [({1: 0.5}, "start holds 0.5"), ({1: 1, "1": 2}, "twice"), (3, "a dict")]:
        with pytest.raises(hama.InputError, match=message):
            hama.components(graph, start=start)


@FEWER
@given(graphs(least_weight=-2), st.integers(0, 4))
def test_paths_of_few_edges_from_many_sources(ws, drawn, depth):
    depth, sources = min(depth, len(drawn.vertices) - 1), drawn.vertices[:3]
    edges = list(drawn.networkx().to_directed().edges(data="weight"))
    expected = dict.fromkeys(drawn.vertices, inf) | dict.fromkeys(sources, 0)
    for _ in range(depth):
        for target, offer in [(v, expected[u] + weight) for u, v, weight in edges]:
            expected[target] = min(expected[target], offer)
    found = hama.sssp(drawn.on(ws), [*sources, 10**9], max_depth=depth, missing_ok=True)
    assert found.to_dict() == expected


def test_a_limited_search_rounds_as_a_whole_one_and_survives_restarts(split):
    workspace, partitions = split
    graph = workspace.graph(range(9), range(1, 10), [0.1] * 9, partitions=partitions)
    with restarting():
        found = hama.sssp(graph, 0, max_depth=6).to_dict()
    assert list(found.values()) == [0, *np.cumsum([0.1] * 6), inf, inf, inf]
    with pytest.raises(hama.InputError, match="not both"):
        hama.sssp(graph, 0, max_depth=6, predecessors=True)


@pytest.mark.parametrize("search", [hama.bfs, hama.sssp])
def test_sources_that_have_left(ws, search):
    graph = ws.graph(["a", "b"], ["b", "c"], [1, 1], partitions=2)
    assert search(graph, ["gone", "b"], missing_ok=True).to_dict() == {"a": inf, "b": 0, "c": 1}
    for sources in ("gone", []):
        assert search(graph, sources, missing_ok=True, predecessors=True).reached == 0
    with pytest.raises(hama.InputError, match="'gone' is not a vertex"):
        search(graph, ["b", "gone"])


def test_a_joined_table_gives_starts_and_sources(ws):
    small, graph = ws.graph([5], [6]), ws.graph([5, 1, 8], [6, 6, 9])
    ranks = hama.pagerank(graph, tol=1e-12)
    table = hama.join(hama.degrees(graph), hama.components(small), ranks)  # with nulls
    assert hama.components(graph, start=table).to_dict() == {1: 5, 5: 5, 6: 5, 8: 8, 9: 8}
    assert hama.pagerank(graph, start=table).iterations == 1
    assert hama.bfs(graph, table["component"] == 5).reached == 2


def test_seeds_that_have_left(ws):
    graph = ws.graph([1, 2, 3], [2, 3, 1])
    ranks = hama.pagerank(graph, personalization={1: 1, 9: 5}, missing_ok=True, tol=1e-12)
    expected = nx.pagerank(
        nx.cycle_graph([1, 2, 3], nx.DiGraph), 0.85, {1: 1}, max_iter=999, tol=1e-12
    )
    assert ranks.to_dict() == pytest.approx(expected)
    with pytest.raises(hama.InputError, match="more than 0"):
        hama.pagerank(graph, personalization=[9], missing_ok=True)


@FEWER
@given(graphs())
def test_weighted_degrees(ws, drawn):
    graph, peer = drawn.on(ws), drawn.networkx(sum)
    for direction, view in [("both", "degree"), ("in", "in_degree"), ("out", "out_degree")]:
        expected = dict(getattr(peer, view if drawn.directed else "degree")(weight="weight"))
        assert hama.degrees(graph, direction, weighted=True).to_dict() == expected
