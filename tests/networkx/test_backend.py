import os
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from tests.networkx.answering import FUNCTIONS

THEIRS = [
    "link_analysis/tests/test_pagerank.py",
    "centrality/tests/test_betweenness_centrality.py",
    "centrality/tests/test_degree_centrality.py",
    "components/tests/test_connected.py",
    "components/tests/test_weakly_connected.py",
    "components/tests/test_strongly_connected.py",
    "community/tests/test_leiden.py",
    "shortest_paths/tests/test_unweighted.py",
    "shortest_paths/tests/test_weighted.py",
    "shortest_paths/tests/test_generic.py",
    "tests/test_cluster.py",
    "tests/test_core.py",
]


def test_networkx_own_tests_pass_on_the_back_end(tmp_path):
    root, answered = Path(nx.__file__).parent, tmp_path / "answered"
    command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "--rootdir", root]
    command += ["--confcutdir", root, "-p", "no:cacheprovider", "-p", "tests.networkx.answering"]
    variables = {"NETWORKX_TEST_BACKEND": "hama", "NETWORKX_FALLBACK_TO_NX": "1"}
    variables |= {"HAMA_ANSWERED": str(answered), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ended = subprocess.run(
        [*command, *(root / "algorithms" / file for file in THEIRS)],
        env=os.environ | variables,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stdout[-5000:] + ended.stderr[-2000:]
    assert set(answered.read_text().split()) == FUNCTIONS


def test_importing_networkx_loads_nothing_of_ours():
    program = "import sys, networkx; print('hama_ops' in sys.modules, *networkx.config.backends)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert printed[0] == "False"
    assert "hama" in printed


def drawn(kind, seed, name=lambda n: n):
    """With loops, repeats, weights on most edges, and a node without any edge."""
    random, graph = np.random.default_rng(seed), kind()
    graph.add_nodes_from(map(name, random.permutation(31).tolist()))
    for u, v, weight in random.integers(0, [30, 30, 9], (70, 3)).tolist():
        graph.add_edge(name(u), name(v), **({"weight": weight} if weight else {}))
    return graph


def same_answers(given, graph, source, **backend):
    def agree(function, *arguments, **named):
        ours, theirs = (
            function(given, *arguments, **named, **backend),
            function(graph, *arguments, **named),
        )
        assert ours == pytest.approx(theirs, rel=1e-9)
        return ours, theirs

    agree(nx.pagerank)
    agree(nx.pagerank, 0.7, {source: 2, "stranger": 1}, nstart={source: 1}, tol=1e-9)
    agree(nx.single_source_shortest_path_length, source, 1.5)
    agree(nx.single_source_dijkstra_path_length, source, 9)
    agree(nx.betweenness_centrality, normalized=False, weight="weight")
    each = nx.strongly_connected_components if graph.is_directed() else nx.connected_components
    assert set(map(frozenset, each(given, **backend))) == set(map(frozenset, each(graph)))
    place = {node: k for k, nodes in enumerate(each(given, **backend)) for node in nodes}
    assert all(place[u] >= place[v] for u, v in graph.edges())
    return agree


KINDS = pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])


@KINDS
def test_a_networkx_graph_with_any_nodes(ws, kind):
    graph = drawn(kind, 0, lambda n: (n, str(n // 2), (n, None))[n % 3])
    agree = same_answers(graph, graph, 3, backend="hama")
    agree(nx.pagerank, weight=None)
    agree(nx.betweenness_centrality, 5, seed=1)
    ours, _ = agree(nx.single_source_dijkstra_path_length, 3)
    assert list(ours.values()) == sorted(ours.values())
    assert set(map(type, ours.values())) == {int}


@KINDS
def test_our_graph_goes_straight_in(ws, kind):
    graph = drawn(kind, 1, "v{}".format)
    ours = ws.graph(graph, partitions=3)
    same_answers(ours, graph, "v3")
    with nx.config(fallback_to_nx=True):
        assert nx.wiener_index(ours) == nx.wiener_index(graph)
        assert (nx.to_numpy_array(ours, list(graph)) == nx.to_numpy_array(graph)).all()


def test_loops_in_our_graph_are_refused_as_networkx_refuses_them(ws):
    assert nx.core_number(ws.graph([1, 2], [2, 3], directed=False)) == {1: 1, 2: 1, 3: 1}
    with pytest.raises(nx.NetworkXNotImplemented, match="self loops"):
        nx.core_number(ws.graph([1, 2], [2, 2], directed=False))


@pytest.mark.filterwarnings("error:Note")
def test_no_stale_copy_stays_with_the_graph(ws):
    graph = nx.Graph([(1, 2, {"weight": 5})])
    assert nx.shortest_path_length(graph, 1, 2, "weight", backend="hama") == 5
    graph[1][2]["weight"] = 7.5
    assert nx.shortest_path_length(graph, 1, 2, "weight", backend="hama") == 7.5
    assert pickle.loads(pickle.dumps(graph)).edges == graph.edges


@pytest.mark.parametrize("weight", [Fraction(1, 3), None, float("inf"), 2**60 + 1, -1])
def test_weights_that_we_could_not_match_are_declined(ws, weight):
    graph = nx.DiGraph([(1, 2, {"weight": weight})])
    with pytest.raises(NotImplementedError):
        nx.single_source_dijkstra_path_length(graph, 1, backend="hama")
    expected = nx.single_source_dijkstra_path_length(graph, 1)
    with nx.config.backend_priority(algos=["hama"]):
        assert nx.single_source_dijkstra_path_length(graph, 1) == expected


def test_other_definitions_are_declined(ws):
    for function in (nx.clustering, nx.core_number):
        with pytest.raises(NotImplementedError):
            function(nx.DiGraph([(1, 2), (2, 1)]), backend="hama")
    with pytest.raises(NotImplementedError):
        nx.pagerank(ws.graph([1], [2], [3.0]), weight="cost")
