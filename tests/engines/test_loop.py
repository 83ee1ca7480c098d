import asyncio
import collections
import copy
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed.comm
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import hama_ops as hama
from hama_ops.engines import dag
from hama_ops.engines.bsp import Outcome, driver, run_loop
from hama_ops.engines.bsp.collectives import Collectives
from tests.support import eventually, restarting


@pytest.fixture(scope="module")
def five_in_threads():
    """Five workers in this process, with unequal numbers of threads."""
    options = {"processes": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=4, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **options
    ) as cluster:
        cluster.new_spec["options"] = {**cluster.new_spec["options"], "nthreads": 3}
        cluster.scale(5)
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(5)
            with hama.connect(scheduler=client) as workspace:
                yield workspace


@pytest.fixture(params=["ws", "three", "five_in_threads"])
def cluster(request):
    return request.getfixturevalue(request.param).context.cluster


async def call_each(peer, values):
    own = values[peer.index]
    peer.send((peer.index + 1) % peer.count, "first")
    peer.send(0, peer.index)
    await peer.barrier()
    return (
        await peer.sum(own),
        await peer.max(own),
        await peer.all_gather(peer.index),
        await peer.sync(),
        await peer.exchange({target: (peer.index, target) for target in range(peer.index)}),
    )


def pairwise_sum(values):
    """Each run whose length is a power of two by halves, and the runs from left to right."""
    total, values = 0, list(values)
    while values:
        length = 1 << len(values).bit_length() - 1
        run, values = np.array(values[:length]), values[length:]
        while len(run) > 1:
            run = run[::2] + run[1::2]
        total += run[0]
    return total


@pytest.mark.parametrize("count", [1, 2, 3, 7, 16])
def test_collectives_follow_partition_order_on_any_workers(cluster, count):
    values = (
        np.random.default_rng(count).standard_normal(count) * 10.0 ** np.arange(count)
    ).tolist()
    told = run_loop(cluster, "collect", call_each, [(values,)] * count).told
    for index, (total, largest, everyone, mail, parcels) in enumerate(told):
        assert total == pairwise_sum(values)  # to the bit
        assert largest == max(values)
        assert everyone == list(range(count))
        assert mail == ([*range(count - 1), "first", count - 1] if index == 0 else ["first"])
        assert list(parcels.items()) == [(s, (s, index)) for s in range(index + 1, count)]


async def pass_on(peer, rounds):
    for _ in range(rounds):
        await peer.sum(1)
        await peer.exchange({(peer.index + 1) % peer.count: peer.index})
        await peer.tick()


def test_messages_grow_with_the_workers_and_not_with_their_square(five_in_threads):
    with five_in_threads.job("ring") as job, dask.config.set({"hama.epoch-seconds": 600}):
        run_loop(five_in_threads.context.cluster, "ring", pass_on, [(10,)] * 7)
    # Up and down the tree for the sum, the same to announce the parcels, and the parcels.
    assert (job.report.supersteps, job.report.messages) == (10, 10 * (2 * 4 + 2 * 4 + 5))


class Wires:
    """Links between members in one event loop."""

    def __init__(self, rank, queues):
        self.rank, self.queues = rank, queues

    async def swap(self, sends, sources):
        for target, value in sends.items():
            self.queues[self.rank, target].put_nowait(copy.deepcopy(value))
        return [await self.queues[source, self.rank].get() for source in sources]


@pytest.mark.parametrize("size", [1, 3, 4, 5, 16, 17, 23, 70])
def test_any_number_of_members_agree(size):
    random, queues = np.random.default_rng(size), collections.defaultdict(asyncio.Queue)
    sending, late = random.random((size, size)) < 0.3, random.integers(size)

    async def member(rank):
        collectives = Collectives(Wires(rank, queues), rank, size, lambda: rank == late)
        assert await collectives.reduce([rank], list) == list(range(size))
        assert collectives.time_is_up
        assert await collectives.gather(rank) == list(range(size))
        collectives.time_is_up = None
        parcels = {int(target): (rank, target) for target in np.flatnonzero(sending[rank])}
        arrived = await collectives.deliver(parcels)
        assert list(arrived.items()) == [(s, (s, rank)) for s in np.flatnonzero(sending[:, rank])]
        assert collectives.time_is_up

    async def everyone():
        await asyncio.wait_for(asyncio.gather(*map(member, range(size))), 30)

    asyncio.run(everyone())
    assert all(queue.empty() for queue in queues.values())


async def count_up(peer, step, until):
    state = peer.restored or {"total": np.zeros(2), "steps": 0}
    while state["steps"] < until:
        state["total"] += await peer.sum(step)
        state["steps"] += 1
        await peer.tick(state, state["steps"] / until, iteration=state["steps"])
    return Outcome(kept=state["total"], told=state["steps"])


def test_epochs_report_progress_and_results_stay_on_the_workers(cluster):
    seen = []
    with dask.config.set({"hama.epoch-seconds": 0}), hama.watching(seen.append):
        finished = run_loop(cluster, "count", count_up, [(i, 3) for i in range(7)])
    assert [p.figures["iteration"] for p in seen if p.figures] == [1, 2, 3]
    assert finished.told == [3] * 7
    np.testing.assert_array_equal(dag.compute(cluster, finished.kept), np.full((7, 2), 63))


def test_a_new_gang_goes_on_from_the_state_of_the_last(three):
    with restarting(), three.job("count") as job:
        finished = run_loop(three.context.cluster, "count", count_up, [(i, 3) for i in range(7)])
    assert job.report.moves == 3
    np.testing.assert_array_equal(dag.compute(three.context.cluster, finished.kept), [[63, 63]] * 7)


def test_jobs_at_once_share_one_threaded_workers_without_deadlock(three):
    def job(step):
        finished = run_loop(three.context.cluster, "count", count_up, [(step, 30)] * (1 + step))
        return dag.compute(three.context.cluster, finished.kept)[0][0]

    with dask.config.set({"hama.epoch-seconds": 0.01}), ThreadPoolExecutor(5) as pool:
        totals = list(pool.map(job, range(1, 6)))
    assert totals == [30 * step * (1 + step) for step in range(1, 6)]


def seats():
    from hama_ops.runtime import gang_worker

    return len(gang_worker._members)


async def fail_in_one(peer):
    await peer.barrier()
    if peer.index == 5:
        raise KeyError("from partition five")
    await peer.barrier()


async def disagree(peer):
    await (peer.barrier() if peer.index else peer.sum(1))


def test_an_error_in_one_partition_ends_the_loop_everywhere(cluster):
    with pytest.raises(KeyError, match="five"):
        run_loop(cluster, "fail", fail_in_one, [()] * 7)
    with pytest.raises(hama.HamaError, match="same calls"):
        run_loop(cluster, "fail", disagree, [()] * 7)
    eventually(lambda: not any(cluster.everywhere(seats)))


def test_a_listener_that_raises_stops_the_loop(three):
    def stop(progress):
        raise KeyboardInterrupt

    cluster = three.context.cluster
    with hama.watching(stop), pytest.raises(KeyboardInterrupt):
        run_loop(cluster, "count", count_up, [(1, 10**9)] * 3)
    eventually(lambda: not any(cluster.everywhere(seats)))
    assert run_loop(cluster, "count", count_up, [(1, 2)] * 3).told == [2] * 3


async def sum_mapped(peer, values):
    base = values
    while getattr(base, "base", None) is not None:
        base = base.base
    return type(base.obj).__name__, await peer.sum(values.sum())


def test_partitions_that_exceed_memory_are_read_from_disk(three, monkeypatch):
    monkeypatch.setattr(driver, "RESIDENT_SHARE", 1e-9)
    held = dag.scatter(three.context.cluster, "values", [np.full(50_000, i) for i in range(7)])
    told = run_loop(three.context.cluster, "sum", sum_mapped, [(h,) for h in held]).told
    assert told == [("mmap", 21 * 50_000)] * 7


def refuse_to_dial(refusing):
    from hama_ops.runtime import ports

    async def connect(*_, **__):
        raise OSError("blocked")

    ports.connect = connect if refusing else distributed.comm.connect


def test_workers_that_cannot_reach_each_other_give_an_error(three, monkeypatch):
    monkeypatch.setattr("hama_ops.engines.recovery.MAX_LOSSES", 1)
    monkeypatch.setattr("hama_ops.runtime.gang.GRACE_SECONDS", 0)
    three.client.run(refuse_to_dial, True)
    try:
        with pytest.raises(hama.Unavailable, match="cannot reach each other"):
            run_loop(three.context.cluster, "count", count_up, [(1, 2)] * 3)
    finally:
        three.client.run(refuse_to_dial, False)


@pytest.mark.parametrize("protocol", ["tcp", "ws"])
def test_links_go_through_the_workers_own_ports_and_leave_no_handler(protocol, tmp_path):
    async def pass_on(peer):
        peer.send((peer.index + 1) % peer.count, np.full(100_000, peer.index))
        [given] = await peer.sync()
        listening = {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}
        return given.mean(), len(listening)

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol=protocol,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        hama.connect(scheduler=cluster.scheduler_address, store=tmp_path) as workspace,
    ):
        ports = {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}
        handlers = [set(worker.handlers) for worker in cluster.workers.values()]
        with workspace.job("ring") as job:
            found = hama.bsp(pass_on, 4, workspace=workspace)
        assert found == [(before, len(ports)) for before in (3, 0, 1, 2)]
        assert job.report.bytes_moved > 1_600_000
        eventually(lambda: [set(w.handlers) for w in cluster.workers.values()] == handlers)
