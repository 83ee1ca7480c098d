"""A table as a Pregel program's first values, and named columns as its last."""

from decimal import Decimal
from uuid import UUID

import networkx as nx
import pyarrow as pa
import pytest

import hama_ops as hama

NETWORK = nx.gnm_random_graph(30, 60, seed=2, directed=True)
INNER = NETWORK.subgraph(range(20))


def gather(vertex, messages):
    """Adds the first items of the vertices that lead here to the second."""
    own, total = vertex.value
    for message in messages:
        total += message[0]
    vertex.value = own, total
    if vertex.superstep == 0:
        vertex.send_to_neighbors(vertex.value)
    vertex.vote_to_halt()


def gathered(first):
    return [
        {"id": v, "own": own, "total": first[v] + sum(NETWORK.degree[u] for u in NETWORK.pred[v])}
        for v, own in sorted(NETWORK.degree)
    ]


@pytest.fixture(scope="module")
def graph(three):
    return three.graph(NETWORK, partitions=7)


@pytest.fixture(scope="module")
def inner(graph):
    return hama.degrees(graph.subgraph(range(20)))


@pytest.mark.parametrize("compiled", [False, True])
def test_columns_go_in_and_come_out(graph, inner, compiled):
    table = hama.join(own=hama.degrees(graph), total=inner)
    result = hama.pregel(graph, gather, table, default=lambda id_: -id_, compiled=compiled)
    first = {v: -v for v in NETWORK} | dict(INNER.degree)
    assert result.to_arrow().to_pylist() == gathered(first)

    table.fillna(0).save("first values")
    loaded = hama.Workspace(graph.context).load("first values")
    result = hama.pregel(graph, gather, loaded, columns=["a", "b"], compiled=compiled)
    expected = gathered(dict.fromkeys(NETWORK, 0) | dict(INNER.degree))
    assert result.to_arrow() == pa.Table.from_pylist(expected).rename_columns(["id", "a", "b"])
    assert result.lineage.inputs == loaded.lineage.inputs


def test_named_columns_have_types_and_nulls_of_their_own(graph):
    def describe(vertex, _):
        vertex.value = {"name": f"v{vertex.id}", "odd": vertex.value if vertex.id % 2 else None}
        vertex.vote_to_halt()

    result = hama.pregel(graph, describe, hama.degrees(graph), columns=["odd", "name"], debug=True)
    assert result.to_arrow().to_pylist() == [
        {"id": v, "odd": degree if v % 2 else None, "name": f"v{v}"} for v, degree in NETWORK.degree
    ]
    objects = hama.pregel(graph, describe, 5, debug=True)
    assert objects.loc[3] == {"name": "v3", "odd": 5}
    with pytest.raises(hama.InputError, match="Python objects"):
        hama.pregel(graph, describe, objects)


def test_a_default_of_zero_is_false_among_booleans(ws):
    graph = ws.graph(["a", "b"], ["b", "c"])
    inner = hama.degrees(graph.subgraph(["a", "b"]))
    table = hama.join(degree=inner, seen=inner > 0)
    result = hama.pregel(graph, lambda v, _: v.vote_to_halt(), table, default=0, debug=True)
    assert result.to_arrow()["seen"] == pa.chunked_array([[True, True, False]])
    assert result.to_arrow()["degree"] == pa.chunked_array([[1, 1, 0]])


def test_refusals(graph, inner):
    def halt(vertex, _):
        vertex.vote_to_halt()

    with pytest.raises(hama.InputError, match=r"none for the vertex 2\d: give default="):
        hama.pregel(graph, halt, inner, debug=True)
    with pytest.raises(hama.InputError, match="a tuple of 2 values"):
        hama.pregel(graph, halt, 1, columns=["a", "b"], debug=True)
    with pytest.raises(hama.InputError, match="different names"):
        hama.pregel(graph, halt, 1, columns=["a", "id"])


@pytest.mark.parametrize("as_id", [lambda n: UUID(int=n), lambda n: bytes([n]), Decimal])
def test_a_named_column_of_ids_keeps_their_type(ws, as_id):
    def first_neighbour(vertex, messages):
        vertex.value = (min(vertex.neighbors, default=None), 1)
        vertex.vote_to_halt()

    a, b, c = map(as_id, (1, 20, 200))
    graph = ws.graph([a, b], [b, c], partitions=3)
    found = hama.pregel(graph, first_neighbour, 0, columns=["next", "one"], debug=True)
    assert found["next"].to_dict() == {a: b, b: c, c: None}
