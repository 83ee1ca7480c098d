"""Partitions that are made in place hold the graph that its list of edges would give."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from tests.graph.drawn import IDS, Drawn


def assert_same(graph, expected):
    assert graph.ids().equals(expected.ids())
    for name in ("edges", "repeats", "negative", "directed", "weighted"):
        assert getattr(graph.shape, name) == getattr(expected.shape, name)
    if graph.vertex_count:
        assert (graph.to_matrix().to_scipy() != expected.to_matrix().to_scipy()).nnz == 0
        for job in (lambda g: hama.degrees(g, "out"), lambda g: hama.degrees(g.reverse(), "out")):
            assert job(graph).to_dict() == job(expected).to_dict()
        assert hama.components(graph).to_dict() == hama.components(expected).to_dict()


EDGE = st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(-1, 3))


@given(IDS, st.lists(EDGE, max_size=40), st.sets(st.integers(0, 9), min_size=1), st.data())
def test_a_subgraph_is_the_graph_of_its_edges(ws, name, edges, kept, data):
    directed, count = data.draw(st.booleans()), data.draw(st.sampled_from([1, 3]))

    def drawn(among):
        inside = [(name(u), name(v), w) for u, v, w in edges if {u, v} <= among]
        return Drawn(list(map(name, sorted(among))), inside, directed, count)

    with pytest.MonkeyPatch.context() as patch:
        if data.draw(st.booleans()):  # as if the subgraph were too large to hold in a loop
            patch.setitem(vars(ws.context), "room", 0)
        part = drawn({*range(10)}).on(ws).subgraph(drawn(kept).vertices, partitions=count)
    assert_same(part, drawn(kept).on(ws))


def test_a_large_subgraph_keeps_its_partitions_unless_they_become_uneven(three):
    graph, ids = three.grid(600, 600, partitions=4), np.arange(600 * 600)
    for kept, partitions in (ids[ids % 600 < 300], 4), (ids[: 300 * 600], 2):
        part = graph.subgraph(kept)
        assert (part.partitions, part.edge_count) == (partitions, 2 * 300 * 600 - 900)
        assert hama.bfs(part, 0).facts["farthest"] == 898


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 9), (9, 1), (2, 2), (5, 7)])
def test_a_lattice_is_that_of_networkx(split, rows, columns):
    ws, partitions = split
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(rows, columns), ordering="sorted")
    assert_same(ws.grid(rows, columns, partitions=partitions), ws.graph(lattice))
