import math
import traceback
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from examples import pregel as examples
from hama_ops.errors import ProgramError
from tests.graph.every import backing
from tests.support import restarting

EDGES = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(0, 9)), min_size=1)


@pytest.fixture(params=["plain", "compiled"])
def mode(request):
    """Both ways to run a program, inside this process."""
    return {"debug": True} if request.param == "plain" else {"compiled": True}


def ring(ws, count=4, partitions=2):
    return ws.graph(range(count), [*range(1, count), 0], partitions=partitions)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("compiled", [False, True])
def test_programs_match_the_built_in_algorithms(split, data, compiled):
    ws, partitions = split
    options = {"compiled": compiled, "debug": partitions == 1 and not compiled}
    email = ws.read_graph(data / "graphs/email-Eu-core.txt", partitions=partitions)
    ranks = examples.pagerank(email, 8, **options).to_dict()
    assert ranks == pytest.approx(hama.pagerank(email, iterations=8).to_dict(), rel=1e-12)
    rome = ws.read_graph(data / "graphs/rome99.gr", partitions=partitions)
    assert examples.shortest_paths(rome, 1, **options).to_dict() == hama.sssp(rome, 1).to_dict()
    authors = ws.read_graph(data / "graphs/ca-GrQc.txt", directed=False, partitions=partitions)
    assert examples.components(authors, **options).to_dict() == hama.components(authors).to_dict()


@given(EDGES)
def test_random_graphs_against_networkx(ws, edges):
    edges = [(1, *edges[0][1:]), *edges]
    graph = ws.graph(*zip(*edges, strict=True), partitions=3)
    peer = nx.MultiDiGraph()
    peer.add_weighted_edges_from(edges)
    expected = dict.fromkeys(peer, math.inf) | nx.single_source_dijkstra_path_length(peer, 1)
    for mode in ({"debug": True}, {"compiled": True}):
        assert examples.shortest_paths(graph, 1, **mode).to_dict() == expected


def mix(total, number):
    return (total * 31 + number) % 1_000_003


def busy(vertex, messages):
    """Uses all that a vertex can do, in ways that show the order of its messages."""
    total, last = vertex.value
    for sender, amount in messages:
        total, last = mix(total, sender), last + amount
    if vertex.phase == 0:
        for edge in range(vertex.out_degree):
            vertex.edge_values[edge] *= 2
        vertex.send_to_neighbors((vertex.id, 1))
    else:
        vertex.send(vertex.aggregated("target"), (vertex.id, len(messages)))
        for neighbor, weight in vertex.edges:
            vertex.send(neighbor, (total, weight))
        if vertex.id + 3 not in vertex.neighbors and vertex.neighbors:
            vertex.send_along(-1, (vertex.neighbors[0], 0.5))
    vertex.aggregate("best", (total, vertex.id))
    vertex.aggregate("runs", 1)
    vertex.value = total, last
    if not messages or total % 3:
        vertex.vote_to_halt()


def conduct(master):
    master.memory["runs"] = master.memory.get("runs", 0) + master.aggregated("runs")
    master.set("target", master.aggregated("best")[1])
    if master.superstep == 2:
        master.phase = 1
        master.wake()
    if master.superstep == 5:
        master.set("runs", master.memory["runs"])
        master.halt()


def test_every_way_of_running_gives_the_same_result(ws, three):
    random = np.random.default_rng(0)
    edges = *(random.integers(0, 40, (2, 90)) * 3), random.integers(1, 5, 90)
    aggregators = {"best": (max, (-1, 0)), "target": (max, 0), "runs": (sum, 0)}

    def run(graph, **options):
        job = {"aggregators": aggregators, "master": conduct, **options}
        result = hama.pregel(graph, busy, lambda id: (id, 0.0), **job)
        return result.to_dict(), result.aggregated, result.supersteps, result.messages

    graph = ws.graph(*edges, partitions=7)
    expected = run(graph, debug=True)
    assert expected[2] == 5
    assert run(graph, compiled=True) == expected
    spread = three.graph(*edges, partitions=7)
    with restarting():
        assert run(spread) == run(graph, compiled=True) == expected


def test_halting_waking_and_a_message_of_zero(ws, mode):
    def compute(vertex, messages):
        if messages or (vertex.superstep == 0 and vertex.id == 0):
            vertex.value = vertex.superstep + max(messages, default=0)
            if vertex.superstep < 3:
                vertex.send_to_neighbors(0)
                vertex.send_to_neighbors(-1)
        vertex.vote_to_halt()

    graph = ring(ws, 40)
    result = hama.pregel(graph, compute, -1, combine="max", **mode)
    assert result.to_dict() == dict.fromkeys(range(40), -1) | {0: 0, 1: 1, 2: 2, 3: 3}
    assert (result.supersteps, result.messages) == (4, 6)
    with restarting():
        again = hama.pregel(graph, compute, -1, combine="max", **mode)
    assert again.to_dict() == result.to_dict()
    with pytest.raises(hama.NotConverged, match="max_supersteps") as caught:
        hama.pregel(graph, compute, -1, combine="max", max_supersteps=2, **mode)
    assert caught.value.result.top(1) == [(1, 1)]
    assert hama.pregel(graph, compute, -1, combine="max", **mode).facts == result.facts
    assert hama.pregel(ws.graph([], []), compute, -1, combine="max", **mode).to_dict() == {}


def test_any_values_and_no_sharing(split, tmp_path):
    ws, partitions = split

    @dataclass
    class Seen:
        names: set

    def compute(vertex, messages):
        for message in messages:
            vertex.value.names |= message.names
            message.names.clear()
        vertex.value.names.add(vertex.id)
        if vertex.superstep == 0:
            vertex.send_to_neighbors(vertex.value)
            vertex.value.names.add("after")
        vertex.vote_to_halt()

    graph = ws.graph(["a", "a", "b"], ["b", "c", "c"], partitions=partitions)
    result = hama.pregel(graph, compute, Seen(set()), debug=partitions == 1)
    assert result.to_dict() == {n: Seen({"after", *"abc"[: i + 1]}) for i, n in enumerate("abc")}
    result.save("seen")
    assert ws.load("seen").to_dict()["b"] == '{"names": ["a", "after", "b"]}'


def test_no_digit_of_a_result_is_lost(ws):
    for values in ([2**63, 1], [2**53 + 1, 0.5], [-1, 2**63], [True, False], ["x", None]):
        result = hama.pregel(
            ring(ws, 2), lambda v, _: v.vote_to_halt(), values.__getitem__, debug=True
        )
        assert list(result.to_dict().values()) == values


def failing(vertex, messages):
    vertex.send_to_neighbors(vertex.id)
    for message in messages:
        vertex.value = 1 // (message - 2)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_error_shows_the_traceback_the_vertex_and_the_superstep(ws, three, compiled):
    with pytest.raises(ProgramError, match=r"at vertex 3 in superstep 1.*ZeroDivision") as caught:
        hama.pregel(ring(ws if compiled else three), failing, 0, compiled=compiled)
    assert "1 // (message - 2)" in "".join(traceback.format_exception(caught.value))


def tell_a_stranger(vertex, messages):
    if vertex.superstep == 0:
        vertex.send(vertex.id * 7 % 40, vertex.id + vertex.neighbors[0])
    vertex.value = sum(messages)
    vertex.vote_to_halt()


@pytest.mark.parametrize("mode", [{"debug": True}, {"compiled": True}])
def test_ids_that_a_partition_does_not_hold_are_found(ws, mode):
    ids = np.arange(40)
    graph = ws.graph(ids, (ids + 1) % 40, partitions=7)
    with backing(ws, shared=False):
        found = hama.pregel(graph, tell_a_stranger, 0, **mode).to_dict()
        assert found == {v * 7 % 40: v + (v + 1) % 40 for v in range(40)}
        with pytest.raises(hama.InputError, match=r"vertex 2 in superstep 0.*no vertex 14"):
            hama.pregel(ws.graph([0, 2], [2, 0], partitions=2), tell_a_stranger, 0, **mode)


def test_string_ids_that_a_partition_does_not_hold_are_found(ws):
    def greet(vertex, messages):
        if not vertex.superstep:
            vertex.send(vertex.id[::-1], vertex.id)
        vertex.value = "".join(messages)
        vertex.vote_to_halt()

    names = [a + b for a in "abcd" for b in "abcd"]
    with backing(ws, shared=False):
        found = hama.pregel(ws.graph(names[:-1], names[1:], partitions=5), greet, debug=True)
    assert found.to_dict() == {name: name[::-1] for name in names}


def test_a_message_to_nobody(ws, mode):
    with pytest.raises(hama.InputError, match=r"vertex 3 in superstep 0.*no vertex 4"):
        hama.pregel(ring(ws), lambda vertex, _: vertex.send(vertex.id + 1, 0), 0, **mode)


def halve(vertex, messages):
    vertex.value = vertex.value / 2


def rename(vertex, messages):
    vertex.superstep = 3


@pytest.mark.parametrize(
    ("compute", "options", "message"),
    [
        (halve, {}, r"value is int64, which cannot hold float64"),
        (rename, {}, "superstep cannot be set"),
        (lambda v, m: v.send_to_neighbors(0.5), {}, r"message=.*test_pregel.py, line"),
        (lambda v, m: v.aggregate("x", 1), {}, "no aggregator 'x'"),
        (lambda v, m: input(), {}, "does not compile.*input"),
        (halve, {"value": "text"}, "a number, or a tuple"),
        (lambda v, m: None, {"phase": "first"}, "the phase is int64"),
        (halve, {"combine": "mean"}, "one of sum"),
    ],
)
def test_compiled_programs_are_refused_before_they_go_wrong(ws, compute, options, message):
    with pytest.raises(hama.InputError, match=message):
        hama.pregel(ring(ws), compute, **{"value": 1, **options}, compiled=True)


def test_compiled_programs_and_unusual_ids(ws):
    def own_id(vertex, messages):
        vertex.value = vertex.id
        vertex.vote_to_halt()

    wide = ws.graph([2**63 + 1], [2**53 + 1])
    assert all(k == v for k, v in hama.pregel(wide, own_id, int, compiled=True).to_dict().items())
    with pytest.raises(hama.InputError, match="cannot hold uint64"):
        hama.pregel(wide, own_id, 0.0, compiled=True)
    with pytest.raises(hama.InputError, match="strings"):
        hama.pregel(ws.graph(["a"], ["b"]), own_id, 0, compiled=True)


FACTOR = 2


def test_an_edited_program_is_compiled_again(ws, monkeypatch):
    def scale(value):
        return value * FACTOR

    def compute(vertex, messages):
        vertex.value = scale(vertex.value)
        vertex.vote_to_halt()

    for factor in (2, 3):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert hama.pregel(ring(ws), compute, 5, compiled=True).to_dict()[0] == 5 * factor
