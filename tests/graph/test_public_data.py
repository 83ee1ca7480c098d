"""The LDBC Graphalytics validation cases, and real graphs whose counts are known."""

import csv
import json
import math

import networkx as nx
import pytest

import hama_ops as hama
from tests.graph.drawn import read_edges

ALGORITHMS = {
    "bfs": hama.bfs,
    "sssp": hama.sssp,
    "pr": hama.pagerank,
    "wcc": hama.components,
    "cdlp": hama.label_propagation,
    "lcc": hama.clustering_coefficient,
}


@pytest.mark.parametrize("number", range(24))
def test_graphalytics(split, data, number):
    (workspace, partitions), folder = split, data / "graphalytics"
    case = json.loads((folder / "cases.json").read_text())[number]
    graph = workspace.read_graph(
        folder / case["edges"],
        vertices=folder / case["vertices"],
        directed=case["directed"],
        partitions=partitions,
    )
    rows = map(str.split, (folder / case["expected"]).read_text().splitlines())
    expected = {int(k): math.inf if v == str(2**63 - 1) else float(v) for k, v in rows}
    got = ALGORITHMS[case["algorithm"]](graph, **case["params"]).to_dict()
    assert got == pytest.approx(expected, rel=1e-4 * (case["compare"] == "epsilon"), abs=0)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("number", range(8))
def test_the_counts_of_the_index(split, data, number):
    workspace, partitions = split
    with open(data / "graphs/INDEX.tsv") as index:
        row = list(csv.DictReader(index, delimiter="\t"))[number]
    path, directed = data / "graphs" / row["file"], row["kind"] == "directed"
    graph = workspace.read_graph(path, directed=directed, partitions=partitions)
    connected = hama.components(graph)
    got = {
        "vertices": graph.vertex_count,
        "edge_lines": graph.edge_count + graph.shape.repeats,
        "weak_components": connected.count,
        "largest_component": connected.largest,
        "triangles": hama.triangle_count(graph).total,
    }
    matrix = graph.to_matrix().to_scipy()
    matrix.data[:] = 1
    got["self_loops"] = matrix.trace()
    got["simple_undirected_edges"] = ((matrix + matrix.T).nnz - matrix.trace()) / 2
    if directed:
        got["repeated_lines"] = graph.shape.repeats
        got["sinks"] = list(hama.degrees(graph, "out").to_dict().values()).count(0)
    assert got == {name: int(row[name]) for name in got}
    assert graph.weighted == bool(row["weights"])


def test_wiki_vote_matches_networkx(split, data):
    workspace, partitions = split
    path = data / "graphs/wiki-Vote.txt"
    graph, peer = workspace.read_graph(path, partitions=partitions), nx.DiGraph(read_edges(path))
    ranks = hama.pagerank(graph, tol=1e-12).to_dict()
    assert ranks == pytest.approx(nx.pagerank(peer, tol=1e-16, max_iter=500), rel=1e-8)
    hops = nx.single_source_shortest_path_length(peer, 30)
    assert hama.bfs(graph, 30).to_dict() == dict.fromkeys(peer, math.inf) | hops
    assert hama.k_core(graph).to_dict() == nx.core_number(nx.Graph(peer))


def test_roads_of_rome_take_the_lightest_repeat(split, data):
    workspace, partitions = split
    path, peer = data / "graphs/rome99.gr", nx.MultiDiGraph()
    arcs = (line.split()[1:] for line in path.read_text().splitlines() if line.startswith("a "))
    peer.add_weighted_edges_from(tuple(map(int, arc)) for arc in arcs)
    got = hama.sssp(workspace.read_graph(path, partitions=partitions), 143)
    assert got.to_dict() == nx.single_source_dijkstra_path_length(peer, 143)


def test_mutual_distrust_is_a_negative_cycle(split, data):
    workspace, partitions = split
    graph = workspace.read_graph(data / "graphs/soc-sign-bitcoinalpha.csv", partitions=partitions)
    with pytest.raises(hama.InputError, match="cycle of negative weight"):
        hama.sssp(graph, 1)
    with pytest.raises(hama.InputError, match="0 or more"):
        hama.pagerank(graph, weighted=True)


def test_communities_of_facebook(split, data):
    workspace, partitions = split
    path = data / "graphs/facebook_combined.txt"
    found = hama.communities(workspace.read_graph(path, partitions=partitions))
    groups = nx.utils.groups(found.to_dict())
    assert found.modularity >= 0.83
    assert found.modularity == pytest.approx(
        nx.community.modularity(nx.Graph(read_edges(path)), groups.values())
    )
    assert found.count == len(groups)
