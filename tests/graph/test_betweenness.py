"""Betweenness against NetworkX and exact fractions, on a copy of the graph and in place."""

from fractions import Fraction
from importlib import import_module

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from tests.graph.drawn import graphs
from tests.graph.every import backing
from tests.support import restarting


def both_ways(ws, graph, **settings):
    found = hama.betweenness(graph, **settings)
    with backing(ws, shared=False):
        assert hama.betweenness(graph, **settings).to_arrow() == found.to_arrow()
    return found


@settings(max_examples=15)
@given(graphs(least_weight=1), st.booleans(), st.booleans())
def test_all_sources_give_networkxs_values(ws, drawn, weighted, normalized):
    weight = "weight" if weighted else None
    expected = nx.betweenness_centrality(drawn.networkx(), normalized=normalized, weight=weight)
    found = hama.betweenness(drawn.on(ws), weighted=weighted, normalized=normalized)
    assert found.to_dict() == pytest.approx(expected, abs=1e-12)
    assert (found.exact, found.samples) == (True, len(expected))


@pytest.mark.parametrize(("directed", "weighted"), [(False, False), (True, False), (True, True)])
def test_a_sample_is_scaled_as_in_networkx(ws, monkeypatch, directed, weighted):
    monkeypatch.setattr(import_module(hama.betweenness.__module__), "LONG_WORK", 0)
    peer = nx.gnm_random_graph(90, 400, seed=1, directed=directed)
    nx.set_edge_attributes(peer, {(u, v): 1 + (u + v) % 3 for u, v in peer.edges}, "weight")
    sample = nx.utils.create_py_random_state(2).sample(list(peer), 6)
    expected = nx.betweenness_centrality(peer, 6, False, "weight" if weighted else None, seed=2)
    found = both_ways(ws, ws.graph(peer, partitions=3), sources=sample * 2, weighted=weighted)
    assert found.to_dict() == pytest.approx(expected)
    assert (found.exact, found.samples) == (False, 6)


def test_the_seed_alone_chooses_the_sample(ws):
    peer = nx.barabasi_albert_graph(300, 2, seed=0)
    one, five = (ws.graph(peer, partitions=count) for count in (1, 5))
    found = hama.betweenness(one, 30).to_dict()
    with restarting():
        assert hama.betweenness(five, 30).to_dict() == pytest.approx(found)
    assert hama.betweenness(one, 30, seed=1).to_dict() != found


@pytest.mark.parametrize("layers", [300, 800])
def test_counts_of_paths_past_the_floats(ws, layers):
    """Three vertices a layer, each joined to all of the next; and a plain path beside them."""
    peer = nx.DiGraph([(0, 3), (0, 4), (0, 5)])
    peer.add_edges_from((v, v // 3 * 3 + 3 + k) for v in range(3, 3 * layers) for k in range(3))
    nx.add_path(peer, [0, *range(-1, -layers, -1), 3 * layers])
    counts, shares = {0: 1}, dict.fromkeys(peer, Fraction(0))
    for v in (order := list(nx.topological_sort(peer))[1:]):
        counts[v] = sum(counts[u] for u in peer.pred[v])
    for v in reversed(order):
        shares[v] = sum(Fraction(counts[v], counts[w]) * (1 + shares[w]) for w in peer[v])
    found = both_ways(ws, ws.graph(peer, partitions=2), sources=[0])
    expected = {v: float(share * (len(peer) - 1)) for v, share in shares.items()}
    assert found.to_dict() == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("weights", "settings", "message"),
    [
        ([1, 0], {}, "above 0, and one is 0"),
        ([1, np.inf], {}, "finite"),
        ([1e308, 1e308], {}, "more than a float"),
        ([1, 1e-20], {}, "too small"),
        (None, {}, "no weights"),
        ([1, 1], {"samples": 0}, "samples"),
        ([1, 1], {"sources": [7]}, "7 is not a vertex"),
    ],
)
def test_bad_input_is_named(ws, weights, settings, message):
    with pytest.raises(hama.InputError, match=message):
        hama.betweenness(ws.graph([0, 1], [1, 2], weights), weighted=True, **settings)
