"""Known answers, bad input, and what only larger graphs or other clusters show."""

from functools import partial
from itertools import product
from math import inf

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph

import hama_ops as hama
from hama_ops.engines.dag import compute
from hama_ops.graph import buckets, frontier, groups, running, traversal, union_find
from hama_ops.graph.adjacency import as_csr
from hama_ops.graph.algorithms import __all__ as names
from hama_ops.graph.algorithms import triangles
from hama_ops.graph.tiles import tile
from hama_ops.linalg.matrix.layout import even_splits
from tests.graph.every import ALGORITHMS, as_if_large, backing, tangle
from tests.support import restarting

WITH_SOURCE = ("bfs", "sssp")


def values(result):
    return list(result.to_dict().values())


def test_small_cases_that_other_tools_get_wrong(split):
    workspace, partitions = split
    graph = partial(workspace.graph, partitions=partitions)
    assert values(hama.pagerank(graph(["a"], ["b"]))) == pytest.approx([20 / 57, 37 / 57])
    assert values(hama.sssp(graph([0, 1, 0], [1, 2, 2], [0, 1, 5]), 0)) == [0, 0, 1]
    assert values(hama.sssp(graph([0, 0, 2, 1], [1, 2, 1, 3], [2, 5, -4, 1]), 0)) == [0, 1, 5, 2]
    listed = graph([10], [20], vertices=[10, 20, 35])
    assert hama.components(listed).to_dict() == {10: 10, 20: 10, 35: 35}
    assert hama.components(graph([10], [20])).count == 1
    ring = graph([1, 2, 3], [2, 3, 1])
    assert [values(hama.label_propagation(ring, k)) for k in (1, 2)] == [[2, 1, 1], [1, 1, 1]]


def test_the_empty_graph(ws):
    graph = ws.graph([], [], partitions=2)
    for name in names:
        if name in WITH_SOURCE:
            with pytest.raises(hama.InputError, match="source 0 is not a vertex"):
                getattr(hama, name)(graph, 0)
        else:
            result = getattr(hama, name)(graph)
            assert (result.to_dict(), result.top()) == ({}, [])
    assert graph.subgraph([]).to_matrix().to_numpy().shape == (0, 0)


def test_a_source_is_found_by_its_text(ws):
    numbers, words = ws.graph([7], [2**64 - 1]), ws.graph(["7"], ["007"])
    assert values(hama.bfs(numbers, "7")) == [0, 1]
    assert values(hama.bfs(numbers, str(2**64 - 1))) == [inf, 0]
    assert hama.bfs(words, np.int32(7)).to_dict() == {"007": 1, "7": 0}
    assert numbers.subgraph(["7"]).ids().to_pylist() == [7]
    with pytest.raises(hama.InputError, match="holds '07', which is not a vertex"):
        numbers.subgraph(["7", "07", "-1", "x"])
    for source in ("007", -1, 2**70, None):
        with pytest.raises(hama.InputError, match="source"):
            hama.bfs(numbers, source)


def test_odd_weights(ws):
    assert values(hama.sssp(ws.graph([0, 1], [1, 2], [inf, 1]), 0, predecessors=True)) == [
        0,
        inf,
        inf,
    ]
    assert values(hama.sssp(ws.graph([0, 2], [1, 2], [1, -1]), 0)) == [0, 1, inf]
    with pytest.raises(hama.InputError, match="minus infinity"):
        hama.sssp(ws.graph([0], [1], [-inf]), 0)
    with pytest.raises(hama.InputError, match="cycle of negative weight"):
        hama.sssp(ws.graph([0], [1], [-1], directed=False), 0)
    with pytest.raises(hama.InputError, match="scale them"):
        hama.pagerank(ws.graph([0], [1], [1e-320]), weighted=True)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pagerank", {"damping": 2}, "damping"),
        ("pagerank", {"iterations": 2, "tol": 1}, "fixes the count"),
        ("pagerank", {"weighted": True}, "no weights"),
        ("pagerank", {"personalization": [1, 9]}, "holds 9, which is not a vertex"),
        ("pagerank", {"personalization": {1: 0}}, "more than 0"),
        ("pagerank", {"personalization": {1: -1}}, "0 or more"),
        ("pagerank", {"personalization": {1: 1, "1": 2}}, "two amounts"),
        ("pagerank", {"start": {1: "high"}}, "finite numbers"),
        ("communities", {"resolution": 0}, "resolution"),
        ("label_propagation", {"iterations": -1}, "iterations"),
        ("degrees", {"direction": "up"}, "in, out or both"),
    ],
)
def test_bad_settings_are_named(ws, name, settings, message):
    with pytest.raises(hama.InputError, match=message):
        getattr(hama, name)(ws.graph([1], [2]), **settings)


def test_pagerank_that_runs_out_keeps_its_result(ws):
    graph = ws.graph([1], [2])
    expected = hama.pagerank(graph)
    with pytest.raises(hama.NotConverged) as failure:
        hama.pagerank(graph, max_iterations=1)
    assert values(failure.value.result) == pytest.approx([0.2875, 0.7125])
    again = hama.pagerank(graph)
    assert (values(again), again.history) == (values(expected), expected.history)


def test_a_warm_start_from_stored_ranks_of_an_older_graph(split):
    workspace, partitions = split
    old = nx.barabasi_albert_graph(200, 1, seed=0)
    hama.pagerank(workspace.graph(old, partitions=2)).save("earlier")
    new = nx.Graph([*list(old.edges)[:-1], (0, "newcomer")])
    graph, earlier = workspace.graph(new, partitions=partitions), workspace.load("earlier")
    cold, warm = (hama.pagerank(graph, tol=1e-5, start=start) for start in (None, earlier))
    assert warm.history[0] < cold.history[0] / 20
    assert warm.iterations < cold.iterations - 10
    expected = {str(k): v for k, v in nx.pagerank(new, tol=1e-12, max_iter=500).items()}
    assert warm.to_dict() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("skew", "partitions"), [(1, 2), (6, 1), (6, 7), (6, 600)])
def test_sums_over_tiles_and_hubs_are_scipys(ws, skew, partitions):
    random = np.random.default_rng(0)
    sources, targets = (300_000 * random.random((2, 400_000)) ** skew).astype(int)
    graph = ws.graph(sources, targets, vertices=np.arange(300_000), partitions=min(partitions, 7))
    part, count = compute(ws.context.cluster, graph.parts())[0], graph.vertex_count
    splits = graph.shape.splits if partitions <= 7 else even_splits(count, partitions)
    tiles = tile(part, splits)
    assert (len(tiles.hubs.numbers) > 0) == (skew > 1)
    values, sums = random.integers(1000, size=count).astype(float), np.full(len(part), np.nan)
    tiles.add_up(values, sums)
    np.testing.assert_array_equal(sums, as_csr(part, count) @ values)


def test_pagerank_in_tiles_is_that_of_the_plain_method(ws):
    ends = (600_000 * np.random.default_rng(0).random((2, 600_000)) ** 4).astype(int)
    tiled, plain = (ws.graph(*ends, weights, partitions=2) for weights in (None, ends[0]))
    ranks = [values(hama.pagerank(graph, iterations=3)) for graph in (tiled, plain)]
    np.testing.assert_allclose(*ranks, rtol=1e-12)
    assert tiled.cached("tiles", list)
    with backing(ws, shared=False):
        assert values(hama.pagerank(tiled, iterations=3)) == ranks[0]


def test_long_searches_with_a_small_budget(ws, monkeypatch):
    monkeypatch.setattr(buckets, "LEAST_BUDGET", 50)
    for graph in (ws.rmat(10, weights=(0, 9), partitions=3), ws.grid(40, 40, weights=(0, 9))):
        matrix, source = graph.to_matrix().to_scipy(), graph.ids()[0].as_py()
        assert values(hama.bfs(graph, source)) == list(
            csgraph.dijkstra(matrix, True, 0, unweighted=True)
        )
        graph = ws.graph(matrix, partitions=3)
        assert values(hama.sssp(graph, 0)) == list(csgraph.dijkstra(matrix, True, 0))


def layers(depth):
    """Each is joined to all of the next. Two are wide enough to pull, and vertex 0 is unreached."""
    widths = [1, 1, 3, 40, 40, *[3] * (depth - 3)]
    levels = np.repeat(np.arange(-1.0, depth + 1), widths)
    shuffled = np.append(levels[:2], np.random.default_rng(0).permutation(levels[2:]))
    sources, targets = np.nonzero(shuffled[:, None] + 1 == shuffled)
    return sources, targets, [inf, *shuffled[1:]]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("depth", [15, 16, 17, 22])
def test_bfs_hands_its_levels_over_to_the_frontier(split, depth):
    workspace, partitions = split
    sources, targets, expected = layers(depth)
    graph = workspace.graph(sources, targets, partitions=partitions)
    assert values(hama.bfs(graph, 1)) == expected
    for limit in (3, 16, 18):
        near = [level if level <= limit else inf for level in expected]
        assert values(hama.bfs(graph, 1, max_depth=limit)) == near
    with restarting():
        found = hama.bfs(graph, 1)
    assert (values(found), found.farthest, found.reached) == (expected, depth, len(expected) - 1)


def test_bfs_pushes_and_pulls_with_empty_partitions(ws, monkeypatch):
    module, used = traversal, set()
    for name in ("_push", "_pull"):
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, k=kernel: used.add(k.__name__) or k(*a))
    sources, targets, expected = layers(18)
    graph = ws.graph(sources, targets, partitions=70)
    assert 0 in np.diff(graph.shape.splits)
    graph.outward()
    assert values(hama.bfs(graph, 1)) == expected
    assert used == {"_push", "_pull"}
    with backing(ws, shared=False):
        assert values(hama.bfs(ws.graph(sources, targets, partitions=7), 1)) == expected


def test_a_negative_cycle_is_found_long_before_the_last_round(ws, monkeypatch):
    chain, steps = np.arange(5000), []
    graph = ws.graph([*chain, 2], [*chain + 1, 1], [1] * 5000 + [-2])
    advance = frontier.Frontier.advance
    monkeypatch.setattr(
        frontier.Frontier, "advance", lambda *a, **k: steps.append(1) or advance(*a, **k)
    )
    with pytest.raises(hama.InputError, match="cycle of negative weight"):
        hama.sssp(graph, 0)
    assert 0 < len(steps) <= 16


def test_triangles_whose_corners_share_slots(ws, monkeypatch):
    monkeypatch.setattr(triangles, "SLOTS", 4)
    peer = nx.gnm_random_graph(40, 300, seed=0)
    assert hama.triangle_count(ws.graph(peer, partitions=3)).to_dict() == nx.triangles(peer)


def smallest_of(labels):
    return np.unique(labels, return_index=True)[1][labels].tolist()


@pytest.mark.parametrize("edges", [1500, 2500, 9000])
@pytest.mark.parametrize("directed", [False, True])
def test_components_with_and_without_a_giant_are_scipys(ws, monkeypatch, edges, directed):
    monkeypatch.setattr(union_find, "FEW_PAIRS", 5)
    monkeypatch.setattr(groups, "FEW_LABELS", 5)
    components = as_if_large(hama.components, "FEW_EDGES", 50)
    ends = (4000 * np.random.default_rng(edges).random((2, edges)) ** [[1], [2]]).astype(int)
    matrix = sp.coo_array((np.ones(edges), ends), shape=(4000, 4000))
    graph = ws.graph(*ends, vertices=np.arange(4000), directed=directed, partitions=7)
    for shared, kind in product((True, False), ("weak", "strong")):
        _, labels = csgraph.connected_components(matrix, directed, kind)
        with backing(ws, shared):
            assert values(components(graph, strong=kind == "strong")) == smallest_of(labels)


def test_a_long_chain_of_strong_components_takes_few_rounds(ws):
    chain = np.arange(29_999)
    sources, targets = np.append(chain, chain[::3] + 2), np.append(chain + 1, chain[::3])
    found = ALGORITHMS["strong components"](ws.graph(sources, targets, partitions=3))
    assert values(found) == [v - v % 3 for v in range(30_000)]
    assert found.supersteps <= 2 * np.log2(10_000)


def test_communities_whose_smaller_graphs_stay_split(ws):
    communities = as_if_large(hama.communities, "GRAIN", 100)
    peer = nx.planted_partition_graph(20, 40, 0.25, 0.005, seed=0)
    graph, planted = ws.graph(peer, partitions=7), peer.graph["partition"]
    found = communities(graph)
    members = nx.utils.groups(found.to_dict()).values()
    assert all(nx.is_connected(peer.subgraph(group)) for group in members)
    assert found.modularity == pytest.approx(nx.community.modularity(peer, members))
    assert found.modularity > nx.community.modularity(peer, planted) - 0.005
    with backing(ws, shared=False), restarting():
        assert communities(graph).to_arrow() == found.to_arrow()


def test_ends_in_two_partitions_do_not_just_swap_communities(ws):
    graph = ws.graph(range(3), range(3, 6), directed=False, partitions=2)
    communities = as_if_large(hama.communities, "GRAIN", 1)
    assert [communities(graph, seed=seed).count for seed in range(12)] == [3] * 12


@pytest.mark.parametrize("name", ALGORITHMS)
def test_any_cluster_and_backing_gives_the_same_bits(ws, three, name):
    expected = ALGORITHMS[name](tangle(ws)).to_arrow()
    for shared in (True, False):
        with backing(three, shared):
            assert ALGORITHMS[name](tangle(three)).to_arrow() == expected


def test_what_cannot_fit_is_refused_before_it_starts(ws, monkeypatch):
    graph = tangle(ws)
    monkeypatch.setattr(running, "SURE_BYTES", 0)
    monkeypatch.setattr(running, "room_in", lambda _: 1000)
    for algorithm in ALGORITHMS.values():
        with pytest.raises(hama.InputError, match=r"needs about .* kiB on each .* more workers"):
            algorithm(graph)


def test_every_loop_goes_on_from_its_state(ws):
    ends = np.array([[0, 0, 1, 2, 3, 4, 4, 5, 6, 7], [1, 2, 2, 3, 4, 5, 6, 6, 7, 7]])
    graph = ws.graph(*ends, [3, 5, 1, 2, 1, 4, 1, 2, 1, 1], partitions=3)
    negative = ws.graph([0, 0, 2, 1], [1, 2, 1, 3], [2, 5, -4, 1], partitions=2)
    dense = partial(hama.bfs, ws.graph(nx.barbell_graph(12, 1), partitions=2), 0)
    jobs = [partial(job, graph) for name, job in ALGORITHMS.items() if "pregel" not in name]
    for job in (*jobs, partial(hama.sssp, negative, 0), dense):
        expected = job().to_arrow()
        with restarting():
            assert job().to_arrow() == expected, job


def test_a_distance_past_the_floats_is_not_taken_for_unreachable(ws):
    with pytest.raises(hama.InputError, match="more than a float"):
        hama.sssp(ws.graph([0, 1], [1, 2], [1e308, 1e308], partitions=2), 0)
    graph = ws.graph([0, 1, 0, 0], [1, 2, 2, 3], [1e308, 1e308, 1, inf])
    assert values(hama.sssp(graph, 0)) == [0, 1e308, 1, inf]


def test_a_matrix_is_undirected_by_numpys_false_too(ws):
    graph = ws.graph(np.array([[0, 1], [0, 0]]), directed=np.False_)
    assert values(hama.bfs(graph, 1)) == [1, 0]


@pytest.mark.parametrize("depth", range(1, 10))
@pytest.mark.parametrize("weight", [0.7, 1000.0])
def test_a_cycle_of_weight_zero_is_not_negative(ws, depth, weight):
    chain = np.arange(depth + 1)
    weights = [0.1] + [0.2 / depth] * (depth - 1) + [weight, -weight]
    found = hama.sssp(
        ws.graph([*chain, depth + 1], [*chain + 1, depth], weights), 0, predecessors=True
    )
    assert values(found) == pytest.approx([0, *np.cumsum(weights[:-1])], rel=1e-14)
    assert found.to_arrow()["predecessor"].to_pylist() == [0, *chain]


@pytest.mark.parametrize("partitions", [1, 3])
def test_paths_over_weights_of_every_size(ws, monkeypatch, partitions):
    monkeypatch.setattr(buckets, "LEAST_BUDGET", 200)
    random = np.random.default_rng(0)
    matrix = sp.random_array((1500, 1500), density=0.003, format="csr", rng=random)
    for exponents in ([-300, 0, 300], range(-12, 12), [0] * 99 + [200]):
        matrix.data = 10.0 ** random.choice(exponents, matrix.nnz)
        found = hama.sssp(ws.graph(matrix, partitions=partitions), 0)
        assert values(found) == list(csgraph.dijkstra(matrix, indices=0))
        assert found.supersteps < 600


@pytest.mark.parametrize("depth", [5, 14, 15])
def test_a_first_search_of_few_levels_needs_no_out_edges(ws, depth):
    sources, targets, expected = layers(depth)
    graph = ws.graph(sources, targets, partitions=3)
    first = hama.bfs(graph, 1, predecessors=True)
    assert (values(first), graph.has_cached("outward")) == (expected, depth == 15)
    assert hama.bfs(graph, 1, predecessors=True).to_arrow() == first.to_arrow()
    assert graph.has_cached("outward")
