"""On a cluster that we did not start, jobs go on and the cluster stays as it was."""

import colorsys
import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest

import hama_ops as hama
from hama_ops.engines import dag, stages
from hama_ops.engines.bsp import Outcome, run_loop
from hama_ops.engines.vertex import Vertex
from hama_ops.runtime import watchdog
from hama_ops.runtime.release import PLUGIN
from hama_ops.settings import resolve
from tests.faults.faults import JOBS, KILL, STOP, Fault, count_up, eager_checkpoints, striking
from tests.faults.team import adapt, count, resize
from tests.five_jobs import multiply, run_five_jobs, solve
from tests.support import eventually


@pytest.fixture
def two(team):
    resize(team, 2)
    return team


def tables(server):
    named = server.handlers, server.stream_handlers, server.plugins, server.periodic_callbacks
    return [{name: id(entry) for name, entry in table.items()} for table in named]


def scheduler_state(dask_scheduler):
    scheduler = dask_scheduler
    policies = sorted(map(id, scheduler.extensions["amm"].policies))
    sets = scheduler.tasks, scheduler.workers, scheduler.extensions, scheduler.worker_plugins
    return tables(scheduler), policies, *map(set, sets), dict(scheduler.resources)


def worker_state(dask_worker):
    worker, memory = dask_worker, dask_worker.memory_manager
    limits = memory.memory_pause_fraction, worker.state.transfer_message_bytes_limit
    return tables(worker), limits, worker.data.offset, worker.data.n, os.getpid(), set(worker.data)


def state_of(client):
    return client.run_on_scheduler(scheduler_state), client.run(worker_state)


def assert_returns_to(before, client):
    deadline = time.monotonic() + 20
    while (now := state_of(client)) != before and time.monotonic() < deadline:
        time.sleep(0.1)
    assert now == before


def test_scheduler_and_workers_are_the_same_after_our_jobs(two):
    before, during = state_of(two), []
    with hama.connect(scheduler=two) as workspace:
        run_five_jobs(workspace)
        kept = workspace.matrix(np.eye(4), partitions=2)  # still referred to after the block
        with hama.watching(lambda _: during.append(state_of(two))), eager_checkpoints(0):
            run_loop(workspace.context.cluster, "count", count_up, [(2,)] * 2)
    assert_returns_to(before, two)
    assert kept.shape == (4, 4)
    assert during
    for scheduler, workers in during:  # nothing is replaced or set, and additions bear our name
        for old, new in [(before[0], scheduler), *((before[1][w], workers[w]) for w in workers)]:
            for found, table in zip(old[0], new[0], strict=True):
                assert {n: entry for n, entry in table.items() if PLUGIN not in n} == found
            assert old[1] == new[1]


def test_the_plugin_goes_with_the_last_workspace_also_of_a_killed_driver(two):
    before, scheduler = state_of(two), two.cluster.scheduler
    code = (
        "import sys, hama_ops as hama\n"
        "from tests.faults.faults import count_up\n"
        "from hama_ops.engines.bsp import run_loop\n"
        "with hama.connect(scheduler=sys.argv[1]) as ws, hama.watching(print):\n"
        "    run_loop(ws.context.cluster, 'count', count_up, [(10**9,)] * 2)\n"
    )
    command = [sys.executable, "-u", "-c", code, scheduler.address]
    first, second = hama.connect(scheduler=two), hama.connect(scheduler=two)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        try:
            first.close()
            multiply(second)
            assert any("iteration" in line for line in driver.stdout)
            second.close()
            assert PLUGIN in scheduler.plugins
        finally:
            driver.kill()
    assert_returns_to(before, two)


async def end_late(peer, folder):
    (folder / "began").touch()
    eventually((folder / "go").exists, 60)  # a kernel, which the gang's end cannot stop
    (folder / "ended").touch()
    return Outcome(kept=1)


def test_a_result_that_comes_after_the_plugin_has_gone_is_dropped(two, tmp_path):
    def stop_once_begun(*_):
        if (tmp_path / "began").exists():
            raise StopIteration

    before = state_of(two)
    with hama.connect(scheduler=two) as workspace, workspace.job("late") as job:
        job.poll = stop_once_begun
        with pytest.raises(StopIteration):
            run_loop(workspace.context.cluster, "late", end_late, [(tmp_path,)])
    (tmp_path / "go").touch()
    eventually((tmp_path / "ended").exists)
    assert_returns_to(before, two)


def test_another_release_has_a_plugin_of_its_own(two):
    scheduler, other = two.cluster.scheduler, "hama-ops-99"
    with hama.connect(scheduler=two) as workspace:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hama_ops.runtime.cluster.PLUGIN", other)
            patch.setattr("hama_ops.runtime.plugin.PLUGIN", other)
            patch.setattr("hama_ops.runtime.plugin.VERSION", "99")
            with hama.connect(scheduler=two) as newer:
                assert {PLUGIN, other} <= scheduler.plugins.keys() & scheduler.handlers.keys()
                with pytest.raises(hama.Unavailable, match=r"has hama-ops \S+, not 99"):
                    multiply(newer)
        assert other not in {*scheduler.plugins, *scheduler.handlers}
        multiply(workspace)


def test_a_workspace_that_opens_just_after_the_plugin_was_removed_keeps_its_own(two, monkeypatch):
    monkeypatch.setattr("hama_ops.runtime.plugin.TICK_SECONDS", 3600)
    with hama.connect(scheduler=two):
        removed = two.cluster.scheduler.plugins[PLUGIN]
        two.unregister_scheduler_plugin(PLUGIN)
        with hama.connect(scheduler=two) as workspace:
            two.sync(removed._tick)
            assert len(workspace.context.cluster.workers()) == 2


def test_a_refused_or_removed_plugin_is_explained(two, cli, monkeypatch):
    scheduler = two.cluster.scheduler
    before = state_of(two)
    with hama.connect(scheduler=two) as workspace:
        two.unregister_scheduler_plugin(PLUGIN)
        assert_returns_to(before, two)
        with pytest.raises(hama.Unavailable, match="removed: connect again"):
            multiply(workspace)
    monkeypatch.setattr(scheduler, "blocked_handlers", ["register_scheduler_plugin"])
    advice = "refuses register_scheduler_plugin.* distributed.scheduler.blocked-handlers"
    with pytest.raises(hama.InputError, match=advice):
        hama.connect(scheduler=two)
    status, out, _ = cli("doctor", "--scheduler", scheduler.address)
    assert (status, "blocked-handlers" in out) == (1, True)


@contextmanager
def worker_without_the_package(client):
    code = "import sys; sys.modules['hama_ops'] = None; from dask.__main__ import main; main()"
    options = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard --no-nanny"
    command = [sys.executable, "-c", code, "worker", client.scheduler.address, *options.split()]
    others = set(client.nthreads())
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            [address] = eventually(lambda: client.nthreads().keys() - others, 90)
            yield address
            assert client.submit(os.getpid, workers=[address]).result() == process.pid
        finally:
            process.kill()


def test_a_worker_that_cannot_import_the_package_is_named_and_lives(team, caplog, cli):
    resize(team, 1)
    with hama.connect(scheduler=team) as workspace, worker_without_the_package(team) as address:
        cluster = workspace.context.cluster
        # It is idle beside a long queue, so Dask would have it steal.
        naps = stages.clone("nap", lambda index: time.sleep(0.05) or index, 30)
        assert dag.compute(cluster, [Vertex("sum", sum, naps)]) == [435]
        solve(workspace)
        with team.as_current():  # the user's own graph may run anywhere
            array = workspace.matrix(np.r_[0.0, 0, 1, 2], partitions=2).to_dask()
        assert team.compute(array.sum(), workers=[address]).result() == 3
        assert f"worker {address} cannot import hama-ops" in caplog.text
        status, out, _ = cli("doctor", "--scheduler", team.scheduler.address, "--json")
        assert (status, f"worker {address} cannot import" in out) == (1, True)
        workspace.close()
        assert team.compute(array.sum()).result() == 3
        del array
        team.cluster.scale(0)
        eventually(lambda: count(team) == 1)
        with hama.connect(scheduler=team) as alone, pytest.raises(hama.Unavailable, match=address):
            multiply(alone)


def pids(client):
    return {worker.address: worker.pid for worker in client.cluster.scheduler.workers.values()}


def test_a_worker_that_lacks_a_package_of_a_task_is_named_and_lives(two, request):
    before = pids(two)
    two.run(lambda: sys.modules.update(colorsys=None))
    request.addfinalizer(lambda: two.run(lambda: bool(sys.modules.pop("colorsys"))))
    with (
        hama.connect(scheduler=two) as workspace,
        pytest.raises(hama.InputError, match=r"worker \S+ cannot load a task.*colorsys"),
    ):
        dag.compute(workspace.context.cluster, [Vertex("hue", colorsys.rgb_to_hsv, 1, 0, 0)])
    assert pids(two) == before


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("job", "event", "nth"), [("multiply", "multiply", 2), ("cg", "exchange", 100)]
)
def test_a_frozen_worker_is_left_out_and_not_evicted(two, undisturbed, steady, job, event, nth):
    expected, before = undisturbed(job), pids(two)
    with hama.connect(scheduler=two) as workspace:
        try:
            with striking(workspace, Fault(event, nth, STOP), workers=2) as struck:
                assert JOBS[job](workspace) == expected
                assert (struck(), len(workspace.context.cluster.workers())) == (1, 1)
        finally:
            for pid in before.values():
                os.kill(pid, signal.SIGCONT)
        eventually(lambda: len(workspace.context.cluster.workers()) == 2)
        assert JOBS[job](workspace) == expected
    assert pids(two) == before


def hold_gil(seconds):
    return ctypes.PyDLL(None).sleep(seconds)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("holds_gil", [False, True])
def test_a_worker_taken_by_another_tenant_is_left_out(two, tmp_path, steady, holds_gil):
    def task():
        (tmp_path / "began").touch()
        if holds_gil:  # until the pipe is opened from the other side
            ctypes.PyDLL(None).open(bytes(tmp_path / "pipe"), os.O_RDONLY)
        else:
            (tmp_path / "pipe").read_text()
        return "theirs"

    os.mkfifo(tmp_path / "pipe")
    before = pids(two)
    with hama.connect(scheduler=two) as workspace:
        matrix = workspace.matrix(2 * np.eye(8), partitions=4)
        theirs = two.submit(task, workers=[min(before)])
        eventually((tmp_path / "began").exists)
        try:
            x = hama.solve(matrix, np.arange(8.0), method="cg").x.to_numpy()
        finally:
            (tmp_path / "pipe").write_text("")
    np.testing.assert_allclose(x, np.arange(8) / 2)
    assert (theirs.result(), pids(two)) == ("theirs", before)


def test_our_own_silent_kernel_ends_even_if_no_witness_vouches_for_it(two, monkeypatch, steady):
    async def no_witness(*_):
        return None

    monkeypatch.setattr(watchdog.Watchdog, "_is_frozen", no_witness)
    monkeypatch.setitem(watchdog.PATIENCE, watchdog.SILENT, 0.8)
    monkeypatch.setattr(watchdog, "SILENT_SECONDS", 0.5)
    with hama.connect(scheduler=two) as workspace, workspace.job("kernel") as job:
        assert dag.compute(workspace.context.cluster, [Vertex("kernel", hold_gil, 4)]) == [0]
    assert job.report.retries > 0


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("workers", "job", "event", "nth"),
    [(1, "multiply", "multiply", 2), (2, "mapreduce", "reduce", 1), (2, "cg", "exchange", 100)],
)
def test_a_job_goes_on_after_all_workers_were_lost(team, undisturbed, workers, job, event, nth):
    expected = undisturbed(job)
    resize(team, workers)
    before, fault = pids(team), Fault(event, nth, KILL, everyone=True)
    with hama.connect(scheduler=team) as workspace, striking(workspace, fault, workers=workers):
        assert JOBS[job](workspace) == expected
    assert not pids(team).keys() & before.keys()


def test_an_adaptive_cluster_starts_from_zero_and_returns_there(team):
    resize(team, 0)
    adapt(team, 2)
    with hama.connect(scheduler=team) as workspace:
        run_five_jobs(workspace)
    eventually(lambda: count(team) == 0)


def run(cluster, kind, function, vertices, steps):
    if kind == "transfer":
        return dag.scatter(cluster, "input", [1])
    if kind == "graph":
        return dag.persist(cluster, stages.clone("vertex", function, vertices))
    return run_loop(cluster, "count", count_up, [steps] * 4)


@pytest.mark.parametrize("kind", ["graph", "loop"])
def test_an_adaptive_cluster_grows_for_a_long_job_and_shrinks_after_it(team, kind, tmp_path):
    def nap(_):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.3)

    def until_two_work(_):
        if job.report.moves or len(list(tmp_path.iterdir())) > 1:
            raise StopIteration

    resize(team, 0)
    adapt(team, 2)
    with hama.connect(scheduler=team) as workspace:
        cluster = workspace.context.cluster
        with (
            workspace.job("long") as job,
            hama.watching(until_two_work),
            pytest.raises(StopIteration),
        ):
            run(cluster, kind, nap, 300, (3000, 0.01))
        assert count(team) == 2
        eventually(lambda: count(team) == 0)


def test_a_job_shows_that_it_waits_for_workers(team, caplog, monkeypatch):
    def come_once_shown(progress):
        if progress.stage == "waiting for workers":
            team.cluster.scale(1)

    resize(team, 0)
    monkeypatch.setattr("hama_ops.runtime.waiting.WARN_SECONDS", 1)
    with hama.connect(scheduler=team, worker_timeout="inf") as workspace:
        with hama.watching(come_once_shown):
            multiply(workspace)
        assert "waiting for workers: the cluster has no workers" in caplog.text


def test_time_that_the_driver_spends_elsewhere_is_no_wait(two):
    with hama.connect(scheduler=two, worker_timeout=1.2) as workspace:
        cluster = workspace.context.cluster
        check = cluster.watch("job")
        eventually(lambda: cluster.ask("check", job="job")[1] > 1.5)  # as in a long checkpoint
        assert not check()


def test_workers_that_are_given_up_together_double_the_patience_once():
    workers = list(map(str, range(2000)))
    members = Mock(fit={"well", "late", *workers}, left_out={})
    dog, now = watchdog.Watchdog(members, evicts=False), time.monotonic()
    for silent, seconds, out in (workers, 5, workers), (["late"], 5, []), (["late"], 9, ["late"]):
        dog._awaited, dog._troubles = {*silent}, dict.fromkeys(silent, watchdog.SILENT)
        dog._since = dict.fromkeys(silent, now - seconds)
        dog._judge()
        assert list(members.exclude.call_args.args[0]) == out


def test_a_wait_ends_when_the_user_says(team, cli, monkeypatch, tmp_path):
    resize(team, 0)
    with (
        hama.connect(scheduler=team, worker_timeout=0.3) as workspace,
        pytest.raises(hama.Unavailable, match=r"300\S* ms.*has no workers.*worker_timeout"),
    ):
        multiply(workspace)
    (tmp_path / "edges").write_text("1 2\n")
    command = "pagerank", tmp_path / "edges", "--scheduler", team.scheduler.address
    monkeypatch.setenv("HAMA_WORKER_TIMEOUT", "200ms")
    assert "waited 200" in cli(*command)[2]
    assert "waited 100" in cli(*command, "--worker-timeout", "0.1")[2]
    eventually(lambda: not team.cluster.scheduler.tasks)


@pytest.mark.parametrize("bad", [0, -1, "soon", "", "5 parsecs", True, float("nan"), [1]])
def test_a_bad_timeout_is_refused(bad):
    with pytest.raises(hama.InputError, match="worker_timeout must be a time"):
        resolve(worker_timeout=bad)


def pause(dask_worker, fraction):
    dask_worker.memory_manager.memory_pause_fraction = fraction


def test_a_loop_goes_on_without_a_member_that_stays_paused(two, monkeypatch, steady):
    def pause_one(_):
        two.run(pause, fraction=1e-9, workers=[min(pids(two))])
        eventually(lambda: len(two.cluster.scheduler.running) == 1)

    monkeypatch.setitem(watchdog.PATIENCE, watchdog.PAUSED, 0.5)
    with hama.connect(scheduler=two) as workspace, workspace.job("count") as job:
        try:
            with hama.watching(pause_one), eager_checkpoints(0):
                told = run_loop(workspace.context.cluster, "count", count_up, [(3,)] * 2).told
        finally:
            two.run(pause, fraction=0.8)
    assert (job.report.retries > 0, len({pid for _, pid in told})) == (True, 1)


def test_a_worker_whose_inputs_never_arrive_is_left_out(two, monkeypatch, steady):
    def cut_off(dask_worker):
        async def fetch_for_ever(*_, **__):
            await dask_worker.finished()

        dask_worker.gather_dep = fetch_for_ever

    monkeypatch.setitem(watchdog.PATIENCE, watchdog.STALLED, 1)
    with hama.connect(scheduler=two) as workspace, workspace.job("sum") as job:
        cluster = workspace.context.cluster
        first, terms = cluster.workers()[0].address, dag.scatter(cluster, "term", [3, 4])
        two.run(cut_off, workers=[first])
        try:
            assert dag.compute(cluster, [Vertex("sum", sum, terms, place=0)]) == [7]
            assert first not in [worker.address for worker in cluster.workers()]
        finally:
            resize(two, 0)
    assert job.report.retries > 0


@pytest.mark.parametrize("kind", ["graph", "loop", "transfer"])
def test_a_job_that_stands_still_fails_and_says_why(team, kind):
    resize(team, 1)
    with hama.connect(scheduler=team, worker_timeout=1) as workspace:
        team.run(pause, fraction=1e-9)
        try:
            eventually(lambda: not team.cluster.scheduler.running)
            with pytest.raises(hama.Unavailable, match="has paused for lack of memory"):
                run(workspace.context.cluster, kind, int, 1, (1,))
        finally:
            team.run(pause, fraction=0.8)


def test_the_doctor_passes_a_sound_cluster_and_leaves_it_as_it_was(two, cli):
    before = state_of(two)
    out = cli("doctor", "--scheduler", two.scheduler.address)[1]
    assert "problem" not in out, out
    assert all(check in out for check in ("plugin", "package", "code", "loops", "cleanup"))
    assert_returns_to(before, two)


def test_a_private_workspace_leaves_the_log_of_the_users_own_cluster_alone(team, caplog):
    logger = logging.getLogger("distributed.scheduler")
    filters = list(logger.filters)
    logger.addHandler(caplog.handler)
    try:
        with hama.connect():
            team.run_on_scheduler(lambda: logger.error("theirs"))
            logger.error("mine")
    finally:
        logger.removeHandler(caplog.handler)
    assert {"theirs", "mine"} <= {*caplog.messages}
    assert logger.filters == filters
