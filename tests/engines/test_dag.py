import asyncio
import functools
import operator
import os

import numpy as np
import pytest
import threadpoolctl
from distributed import get_worker
from distributed.utils import key_split
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.engines import dag, stages
from hama_ops.engines.vertex import Vertex, ancestry
from hama_ops.errors import WorkerLost
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.runtime import internals
from tests.support import eventually


def test_a_shuffle_gives_each_consumer_its_item_of_every_producer(split):
    cluster = split[0].context.cluster
    producers = stages.clone("produce", lambda i: [(i, j) for j in range(3)], 4)
    consumers = [Vertex("consume", list, inbox) for inbox in stages.all_to_all(producers, 3)]
    assert dag.compute(cluster, consumers) == [[(i, j) for i in range(4)] for j in range(3)]


def test_pointwise(ws):
    left, right = stages.clone("left", int, 3), stages.clone("right", lambda i: 10 * i, 3)
    sums = stages.pointwise("add", operator.add, left, right)
    assert dag.compute(ws.context.cluster, sums) == [0, 11, 22]
    with pytest.raises(hama.InputError, match="3 and 2"):
        stages.pointwise("add", operator.add, left, right[:2])


@given(count=st.integers(1, 30), fan_in=st.integers(2, 5))
def test_a_tree_combines_in_the_order_of_its_sources(ws, count, fan_in):
    root = stages.tree("join", "".join, stages.clone("leaf", lambda i: f"{i},", count), fan_in)
    assert dag.compute(ws.context.cluster, [root]) == ["".join(f"{i}," for i in range(count))]


def test_constants_that_look_like_dask_tasks_stay_constants(ws):
    [held] = dag.persist(ws.context.cluster, [Vertex("one", int, 1)])
    constants = ((len, "abc"), held.future.key, [("x", 0)], {"k": (abs, -1)})
    echo = Vertex("echo", lambda *given: given, held, *constants)
    assert dag.compute(ws.context.cluster, [echo]) == [(1, *constants)]


def test_places_spread_neighbours_over_the_workers(three):
    cluster = three.context.cluster
    held = dag.scatter(cluster, "where", list(range(6)))
    holders = three.client.who_has([vertex.future for vertex in held])
    assert [list(holders[vertex.future.key]) for vertex in held] == [
        [worker.address] for worker in cluster.workers() for _ in range(2)
    ]


def test_the_dashboard_groups_tasks_by_stage(ws):
    [held] = dag.persist(ws.context.cluster, [Vertex("read-edges", int)])
    assert key_split(held.future.key) == "read-edges"


@pytest.mark.long
def test_a_shared_input_runs_once_and_a_long_chain_needs_no_recursion(ws):
    vertex = Vertex("draw", os.urandom, 8)
    chain = functools.reduce(lambda last, _: Vertex("copy", bytes, last), range(1050), vertex)
    first, last = dag.compute(ws.context.cluster, [vertex, chain])
    assert first == last


def test_an_error_reaches_the_caller_and_leaves_no_task(split):
    workspace = split[0]
    vertices = stages.clone("divide", lambda i: 1 / (i - 2), 5)
    with pytest.raises(ZeroDivisionError):
        dag.compute(workspace.context.cluster, [stages.tree("sum", sum, vertices)])
    tasks = workspace.client.cluster.scheduler.tasks
    eventually(lambda: not any(key_split(key) == "divide" for key in list(tasks)))


def test_waiting_for_a_long_vertex_leaves_nothing_on_the_event_loop(ws, monkeypatch, tmp_path):
    monkeypatch.setattr("hama_ops.runtime.cluster.POLL_SECONDS", 0.001)
    counts, over = [], tmp_path / "over"

    def look(_):
        counts.append(len(asyncio.all_tasks(ws.client.loop.asyncio_loop)))
        if len(counts) == 200:
            over.touch()

    with hama.watching(look):
        dag.persist(ws.context.cluster, [Vertex("long", eventually, over.exists)])
    assert max(counts) < counts[0] + 50


def test_results_pass_between_workspaces(ws, three):
    [held] = dag.scatter(ws.context.cluster, "input", [np.arange(4)])
    where = Vertex("sum", lambda x: (int(x.sum()), get_worker().address), held)
    [(total, address)] = dag.compute(three.context.cluster, [where])
    assert total == 6
    assert address in three.client.nthreads()


def blas_threads(*_):
    return {i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"}


def test_blas_has_one_thread_in_a_vertex_and_all_of_them_afterwards(ws):
    threads = ws.context.cluster.workers()[0].threads
    dag.compute(ws.context.cluster, [Vertex("warm", int)])
    before = blas_threads()
    for _ in range(5):  # so that the first thread in is not always the last one out
        inside = dag.compute(ws.context.cluster, stages.clone("blas", blas_threads, 4 * threads))
        assert inside == [{1}] * 4 * threads
    assert blas_threads() == before
    assert before == {threads} or any(name.endswith("NUM_THREADS") for name in os.environ)


def test_a_vertex_that_cannot_fit_is_refused_before_anything_runs(three, tmp_path):
    marker = Vertex("mark", (tmp_path / "ran").touch)
    huge = Vertex("multiply", id, marker, nbytes=1 << 50)
    with pytest.raises(hama.InputError, match=r"multiply needs about 1\.00 PiB.*limit.*block_size"):
        dag.persist(three.context.cluster, [huge])
    assert not (tmp_path / "ran").exists()


def test_a_report_counts_stages_and_bytes(three, steady):
    matrix = three.matrix(np.ones((300, 300)), partitions=3)
    matrix.save("counted")
    with three.job("square") as job:
        loaded = three.load("counted")
        (loaded @ loaded).persist()
    report = job.report
    assert report.bytes_read == 300 * 300 * 8
    assert report.stages["load"].vertices == 3
    assert report.stages["multiply"].seconds > 0
    # Each of the three workers needs the two panels that it did not load.
    assert 0 < report.bytes_moved <= 2.1 * report.bytes_read
    assert (report.retries, report.checkpoints) == (0, 0)


def test_a_graph_that_loses_a_worker_every_time_ends_with_an_error(ws, monkeypatch):
    def lose(_):
        raise WorkerLost("lost")

    monkeypatch.setattr("hama_ops.engines.recovery.MAX_LOSSES", 2)
    sound = Vertex("sound", int)
    with pytest.raises(hama.Unavailable, match="3 times in a row"):
        dag.persist(ws.context.cluster, [sound, Vertex("lose", lose, sound)])


@pytest.mark.parametrize(("sources", "count"), [(16, 16), (17, 23), (30, 18)])
def test_a_large_exchange_takes_two_steps_and_keeps_the_order(ws, monkeypatch, sources, count):
    monkeypatch.setattr(stages, "DIRECT_ITEMS", 0)
    producers = stages.clone("produce", lambda i: [(i, j) for j in range(count)], sources)
    consumers = [Vertex("consume", list, inbox) for inbox in stages.all_to_all(producers, count)]
    expected = [[(i, j) for i in range(sources)] for j in range(count)]
    assert dag.compute(ws.context.cluster, consumers) == expected


def test_the_vertices_of_a_large_exchange_are_far_fewer_than_its_items():
    inboxes = stages.all_to_all(stages.clone("produce", list, 256), 256)
    assert len(ancestry(inboxes)) < 256 * 256 / 7


@pytest.mark.timeout(30)
def test_small_graphs_do_not_wait_for_dasks_batches(tmp_path):
    """This fails, by its timeout, if Dask changes how it holds messages back."""
    with hama.connect(store=tmp_path) as workspace:
        scheduler, streams = workspace.client.cluster.scheduler, [workspace.client.scheduler_comm]
        streams += [*scheduler.stream_comms.values(), *scheduler.client_comms.values()]
        for stream in streams:
            stream.interval = 3600
        try:
            for _ in range(3):
                chain = Vertex("second", abs, Vertex("first", int, "-6"))
                assert dag.compute(workspace.context.cluster, [chain]) == [6]
        finally:
            for stream in streams:
                stream.interval = 0
                internals.flush(stream)


def test_keeping_a_dense_matrix_counts_only_the_blocks_that_may_be_empty(three, steady):
    grid = Grid(BlockLayout((0, 2, 4), (0, 2)), np.dtype(float), sparse=False)
    grid.add((0, 0), "make", np.ones, (2, 2))
    grid.add((1, 0), "make", lambda: None)
    with three.job("keep") as job:
        assert list(grid.persisted(three.context.cluster).blocks) == [(0, 0)]
    assert job.report.stages["count"].vertices == 1
