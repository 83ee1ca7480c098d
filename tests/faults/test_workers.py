"""A worker is killed or frozen at a chosen point, and the answer keeps its bits."""

import ctypes
import gc
import os
import signal
import threading
import time
import weakref
from contextlib import suppress

import numpy as np
import pytest
from distributed import get_worker

import hama_ops as hama
from hama_ops.engines import dag, recovery, stages
from hama_ops.engines.bsp import Outcome, run_loop
from hama_ops.engines.bsp.balance import Balance
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import WorkerLost
from hama_ops.runtime.gang import Gang
from hama_ops.runtime.release import PLUGIN
from tests.faults.faults import (
    JOBS,
    KILL,
    STOP,
    Fault,
    assert_nothing_left,
    count_up,
    eager_checkpoints,
    striking,
)
from tests.support import eventually, restarting


@pytest.mark.sampled(7)
@pytest.mark.parametrize(
    ("job", "event", "nth", "how"),
    [
        ("multiply", "multiply", 2, KILL),
        ("multiply", "reblock", 1, STOP),
        ("multiply", "save", 2, KILL),
        ("multiply", "load", 1, KILL),
        ("cg", "exchange", 200, KILL),
        ("cg", "exchange", 150, STOP),
        ("cg", "checkpoint", 4, KILL),
        ("pagerank", "build-partition", 1, KILL),
        ("pagerank", "exchange", 150, KILL),
        ("pagerank", "pagerank-park", 2, STOP),
        ("pregel", "exchange", 40, KILL),
        ("pregel", "checkpoint", 1, KILL),
        ("mapreduce", "map", 1, KILL),
        ("mapreduce", "split-shuffle", 1, STOP),
        ("mapreduce", "reduce", 1, KILL),
    ],
)
def test_a_job_survives(frail, undisturbed, monkeypatch, job, event, nth, how):
    expected = undisturbed(job)
    # Whatever the machine's speed and load, the event must come.
    monkeypatch.setattr(Balance, "better", lambda *_: None)
    epoch_seconds = 0.005 if event in ("checkpoint", "pagerank-park") else 0.05
    with striking(frail, Fault(event, nth, how)) as struck, eager_checkpoints(epoch_seconds):
        assert JOBS[job](frail) == expected
        assert struck() == 1
    assert_nothing_left(frail)


def kill_one(workspace):
    address, pid = min(workspace.client.run(os.getpid).items())
    os.kill(pid, signal.SIGKILL)
    return address


def home_of(workspace, held):
    """The address and the process id of the one worker that has a result."""
    [home] = workspace.client.who_has([held.future])[held.future.key]
    return home, workspace.client.run(os.getpid)[home]


def leaving(workspace):
    return workspace.client.cluster.scheduler.plugins[PLUGIN].members.leaving


def test_resident_objects_are_rebuilt_from_their_sources(frail, tmp_path):
    values = np.random.default_rng(0).random((60, 60))
    np.save(tmp_path / "a.npy", values)
    with striking(frail):
        read = frail.read_matrix(tmp_path / "a.npy", block_size=10)
        chained = ((read @ frail.matrix(values, partitions=6)).persist() * 2).persist()
        ranks = hama.pagerank(frail.graph(range(50), range(1, 51), partitions=6))
        expected = ranks.to_dict()
    kill_one(frail)
    np.testing.assert_allclose(chained.to_numpy(), 2 * values @ values)
    assert ranks.to_dict() == expected


def test_only_what_was_lost_runs_again(frail, tmp_path, steady):
    reading, struck = tmp_path / "reading", []

    def first(index, _):
        with (tmp_path / str(index)).open("a") as file:
            print(get_worker().address, file=file)
        return index

    def second(values):
        if not reading.is_symlink():
            reading.symlink_to(str(os.getpid()))  # appears whole
            time.sleep(60)
        return sum(values)

    def strike_the_reader(_):
        if reading.is_symlink() and not struck:
            struck.append(int(os.readlink(reading)))
            time.sleep(0.2)  # for the scheduler to hear of the reader's copies
            frail.client.amm.run_once()  # Dask trims copies, as it does every two seconds
            os.kill(struck[0], signal.SIGKILL)

    with striking(frail), hama.watching(strike_the_reader):
        workers = {pid: address for address, pid in frail.client.run(os.getpid).items()}
        inputs = dag.scatter(frail.context.cluster, "input", list(range(9)))
        firsts = [Vertex("first", first, i, v, place=v.place) for i, v in enumerate(inputs)]
        assert dag.compute(frail.context.cluster, [Vertex("second", second, firsts)]) == [36]
    for index in range(9):
        runs = (tmp_path / str(index)).read_text().split()
        assert len(runs) == (2 if runs[0] == workers[struck[0]] else 1)


def test_a_loop_goes_on_from_its_last_checkpoint(frail, steady):
    fault = Fault("count-epoch", 4, KILL)
    with striking(frail, fault), eager_checkpoints(0), frail.job("count") as job:
        told = run_loop(frail.context.cluster, "count", count_up, [(6,)] * 3).told
    assert {began for began, _ in told} == {3}
    assert job.report.retries >= 1


def test_a_long_kernel_that_holds_the_gil_is_not_taken_for_frozen(frail):
    def hold_gil():
        ctypes.PyDLL(None).sleep(5)
        return os.getpid()

    with striking(frail), frail.job("long") as job:
        pids = set(frail.client.run(os.getpid).values())
        assert dag.compute(frail.context.cluster, [Vertex("kernel", hold_gil)])[0] in pids
    assert job.report.retries == 0
    assert set(frail.client.run(os.getpid).values()) == pids


def test_work_that_always_kills_its_worker_ends_with_an_error(frail, monkeypatch):
    async def die(peer):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(recovery, "MAX_LOSSES", 1)
    with striking(frail), pytest.raises(hama.Unavailable, match="2 times in a row"):
        run_loop(frail.context.cluster, "die", die, [()])


def test_a_worker_that_closes_itself_over_an_error_is_replaced(frail):
    def give_up(dask_worker):
        dask_worker.loop.call_later(0.1, dask_worker.batched_stream.comm.abort)

    with striking(frail):
        before = set(frail.client.nthreads())
        frail.client.run(give_up, workers=[min(before)])
    eventually(lambda: len(set(frail.client.nthreads()) - before) == 1, 60)
    assert min(before) not in frail.client.nthreads()


def test_a_straggler_gets_a_backup_and_one_result_counts(frail, tmp_path):
    def work(index):
        if index == 0 and not (tmp_path / "first").exists():
            (tmp_path / "first").touch()
            eventually((tmp_path / "over").exists, 60)
            return 1000
        return index

    with striking(frail), frail.job("straggle") as job:
        total = stages.tree("sum", sum, stages.clone("work", work, 6), fan_in=2)
        assert dag.compute(frail.context.cluster, [total]) == [15]
    (tmp_path / "over").touch()
    assert job.report.backups >= 1
    del total
    assert_nothing_left(frail)


def test_partitions_leave_a_slow_worker(frail):
    with striking(frail):
        address, pid = min(frail.client.run(os.getpid).items())
        frail.client.run(lambda: os.environ.update(SLOWED="0.005"), workers=[address])
        try:
            told = run_loop(frail.context.cluster, "count", count_up, [(20, 0.002)] * 6).told
        finally:
            frail.client.run(lambda: os.environ.pop("SLOWED"), workers=[address])
    assert all(began > 0 and where != pid for began, where in told)


@pytest.mark.long
def test_a_worker_that_joins_is_used_and_one_that_retires_loses_nothing(tmp_path):
    with hama.connect(workers=2, store=tmp_path) as workspace, eager_checkpoints(0.5):
        cluster, client = workspace.context.cluster, workspace.client
        kill_one(workspace)
        eventually(lambda: len(client.nthreads()) == 1)

        def until_both_work(progress):
            if job.report.moves:
                raise StopIteration

        with (
            workspace.job("grow") as job,
            hama.watching(until_both_work),
            pytest.raises(StopIteration),
        ):
            run_loop(cluster, "count", count_up, [(10**4, 0.01)] * 4)
        assert len(client.nthreads()) == 2

        matrix = workspace.matrix(np.eye(8), partitions=4)
        retiring = threading.Thread(target=client.retire_workers, args=[[min(client.nthreads())]])

        def retire_once_running(progress):
            if progress.figures and not retiring.ident:
                retiring.start()

        with workspace.job("shrink") as job, hama.watching(retire_once_running):
            run_loop(cluster, "count", count_up, [(100, 0.01)] * 4)
            retiring.join()
            np.testing.assert_array_equal(matrix.to_numpy(), np.eye(8))
        assert (job.report.retries, job.report.moves > 0, len(client.nthreads())) == (0, True, 1)


@pytest.mark.parametrize("gone", [False, True])
def test_a_worker_that_retires_between_two_gangs_costs_no_retry(tmp_path, monkeypatch, gone):
    form, formed = Gang.form, []

    def retire_before_the_second(gang):
        address = min(workspace.client.nthreads())
        if formed == [True] and gone:
            workspace.client.retire_workers([address])
        elif formed == [True]:
            leaving(workspace).add(address)
        formed.append(form(gang))
        return formed[-1]

    monkeypatch.setattr(Gang, "form", retire_before_the_second)
    with hama.connect(workers=2, store=tmp_path) as workspace, restarting():
        with workspace.job("shrink") as job:
            told = run_loop(workspace.context.cluster, "count", count_up, [(1,)] * 2).told
        assert [began for began, _ in told] == [1, 1]
        assert (job.report.retries, formed) == (0, [True, False, True])


def test_a_slow_transfer_outlasts_the_start_of_a_retirement(frail):
    class Slow:
        def __reduce__(self):
            time.sleep(1)
            return int, ()

    cluster = frail.context.cluster
    with striking(frail):
        [held] = dag.persist(cluster, [Vertex("slow", Slow)])
    leaving(frail).add(cluster.workers()[0].address)
    try:
        assert cluster.gather([held.future]) == [0]
    finally:
        leaving(frail).clear()


@pytest.mark.timeout(90)
def test_a_fetch_gives_up_on_a_retiring_worker_that_freezes(frail):
    cluster = frail.context.cluster
    with striking(frail):
        [held] = dag.scatter(cluster, "input", [1])
    home, pid = home_of(frail, held)
    leaving(frail).add(home)
    try:
        assert len(cluster.workers()) == 2
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hama_ops.runtime.processes.is_stopped", lambda _: False)  # no keeper
            os.kill(pid, STOP)
            with pytest.raises(WorkerLost):
                cluster.gather([held.future])
    finally:
        leaving(frail).clear()


async def add_up(peer, log, *terms):
    with log.open("a") as file:
        print("ran", file=file)
    return Outcome(kept=sum(terms))


def test_a_chain_of_loops_is_rebuilt_with_each_run_once(frail, tmp_path):
    cluster, log, last = frail.context.cluster, tmp_path / "log", [0, 1]
    with striking(frail):
        for _ in range(10):
            last = [last[1], *run_loop(cluster, "add", add_up, [(log, *last)]).kept]
    _, pid = home_of(frail, last[1])
    os.kill(pid, signal.SIGKILL)
    assert dag.compute(cluster, last) == [55, 89]
    assert len(log.read_text().split()) == 20


def test_the_error_of_a_lost_result_keeps_nothing_alive(frail):
    cluster = frail.context.cluster
    with striking(frail):
        [held] = dag.scatter(cluster, "input", [1])
    _, pid = home_of(frail, held)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: held.future.status == "cancelled")

    def look(future):
        with suppress(WorkerLost):
            cluster.finished(future)
            raise AssertionError("the loss went unnoticed")

    look(held.future)
    future = weakref.ref(held.future)
    held = None
    gc.collect()
    assert future() is None
