"""A driver or a scheduler dies, or a job is cancelled, and the same job goes on later."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import hama_ops as hama
from hama_ops.storage import open_catalog, retention
from tests.apart import started_apart
from tests.faults.faults import _seats, eager_checkpoints, laplacian
from tests.support import eventually

DRIVER = """
import sys, time
import hama_ops as hama
from tests.faults.faults import eager_checkpoints
from tests.faults.test_drivers import rank

def stay(progress):
    if progress.figures.get("iteration", 0) >= 4:
        print("past a checkpoint", flush=True)
        time.sleep(100)

ws = hama.connect(store=sys.argv[1], scheduler=sys.argv[2])
with eager_checkpoints(0), hama.watching(stay):
    rank(ws)
"""


def rank(workspace, seed=0, **settings):
    edges = np.random.default_rng(seed).integers(0, 100, (2, 400))
    with workspace.job("rank") as job:
        graph = workspace.graph(*edges, partitions=5)
        ranks = hama.pagerank(graph, **(settings or {"iterations": 30})).to_dict()
    return ranks, job.report.resumed


@contextmanager
def interrupted_at(iteration):
    def stop(progress):
        if progress.figures.get("iteration") == iteration:
            raise KeyboardInterrupt

    with eager_checkpoints(0), hama.watching(stop), pytest.raises(KeyboardInterrupt):
        yield


@pytest.fixture
def local(tmp_path):
    with hama.connect(store=tmp_path) as workspace:
        yield workspace


@pytest.fixture
def own_apart(tmp_path_factory):
    with started_apart(1, tmp_path_factory.mktemp("apart")) as cluster:
        yield cluster


def test_a_killed_driver_is_dropped_and_its_job_resumes_on_other_workers(apart, ws, local, cli):
    store = local.catalog.url
    command = [sys.executable, "-c", DRIVER, store, apart.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        assert driver.stdout.readline() == "past a checkpoint\n"
        driver.kill()
    with hama.connect(scheduler=apart.address) as shared:
        eventually(lambda: not any(shared.context.cluster.everywhere(_seats)))
    [listed] = json.loads(cli("jobs", "--store", store, "--json")[1])["jobs"]
    assert (listed["name"], listed["state"]) == ("rank", "resumable")
    assert "iteration=3" in cli("jobs", "--store", store)[1]
    assert "nothing is stored" in cli("ls", "--store", store)[1]

    ranks, resumed = rank(local)
    assert resumed["iteration"] == 3
    assert ranks == rank(ws)[0]
    assert local.catalog.journal.jobs() == []
    assert local.catalog.store.objects() == local.catalog.store.heads() == []


def test_a_job_whose_scheduler_dies_says_so_and_resumes(own_apart, ws, local):
    def kill(progress):
        if progress.figures.get("iteration") == 4:
            own_apart.scheduler.kill()

    with (
        hama.connect(store=local.catalog.url, scheduler=own_apart.address) as workspace,
        eager_checkpoints(0),
        hama.watching(kill),
        pytest.raises(hama.Unavailable, match="lost the scheduler"),
    ):
        rank(workspace)
    ranks, resumed = rank(local)
    assert resumed["iteration"] == 3
    assert ranks == rank(ws)[0]


def test_other_inputs_or_settings_never_resume_a_checkpoint(local):
    with interrupted_at(10):
        rank(local)
    assert rank(local, seed=1)[1] is None
    assert rank(local, iterations=30, damping=0.8)[1] is None
    assert rank(local, iterations=5)[1] is None
    assert rank(local)[1]["iteration"] == 9


def test_a_solve_goes_on_with_a_higher_limit_to_the_same_bits(local, ws):
    matrix, b = laplacian(100), np.arange(100.0)
    expected = hama.solve(ws.matrix(matrix, partitions=3), b, method="cg")
    A = local.matrix(matrix, partitions=3)
    for limit, resumed in [(30, None), (30, None), (60, 30)]:
        with local.job("solve") as job, pytest.raises(hama.NotConverged) as failure:
            hama.solve(A, b, method="cg", max_iterations=limit)
        assert failure.value.result.iterations == limit
        assert (job.report.resumed or {}).get("iteration") == resumed
    with local.job("solve") as job:
        solution = hama.solve(A, b, method="cg")
    assert job.report.resumed["iteration"] == 60
    assert solution.history == expected.history
    assert solution.x.to_numpy().tobytes() == expected.x.to_numpy().tobytes()
    assert local.catalog.journal.jobs() == []


def test_a_cancelled_job_stops_and_frees_its_workers(local, cli):
    store = "--store", local.catalog.url
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(rank, local, iterations=10**9)
        [job] = eventually(local.catalog.journal.jobs)
        assert (job["name"], job["state"]) == ("rank", "running")
        assert cli("jobs", "--cancel", job["id"], *store)[0] == 0
        with pytest.raises(hama.Cancelled, match=job["id"]):
            running.result(30)
    eventually(lambda: not _seats())
    assert cli("jobs", "--cancel", "nothing", *store)[0] == 2


def test_a_checkpoint_is_kept_for_seven_days_unless_it_is_cancelled(local, monkeypatch):
    for seed in (0, 1):
        with interrupted_at(3):
            rank(local, seed)
    first, second = local.catalog.journal.jobs()
    assert local.catalog.journal.cancel(first["id"]) == "removed"
    assert local.catalog.collect(days=0).removed == []
    monkeypatch.setattr(retention, "CHECKPOINT_DAYS", 0)
    [saved] = local.catalog.journal.saved()
    reader = local.catalog.journal.ledger.pin(saved.object_id)
    report = local.catalog.collect(dry_run=True)
    reader.release()
    assert (len(report.in_use), report.removed) == (1, [])
    [garbage] = local.catalog.collect().removed
    assert second["id"] in garbage.what
    assert local.catalog.store.objects() == []


def test_checkpoints_pass_through_the_driver_if_workers_cannot_see_the_store(
    tmp_path, ws, monkeypatch
):
    monkeypatch.setattr("hama_ops.runtime.cluster.Cluster.sees", lambda *_: False)
    with hama.connect(store=tmp_path) as workspace:
        with interrupted_at(5):
            rank(workspace)
        ranks, resumed = rank(workspace)
    assert (ranks, resumed["iteration"]) == (rank(ws)[0], 4)


@pytest.mark.long
def test_a_damaged_checkpoint_or_a_failing_store_costs_no_result(local, ws, tmp_path, caplog):
    with interrupted_at(5):
        rank(local)
    [version] = local.catalog.journal.saved()
    [block, *_] = tmp_path.rglob(version.blocks["0"].checksum + "*")
    block.write_bytes(b"damaged")
    assert rank(local)[0] == rank(ws)[0]
    with open_catalog(str(tmp_path)) as catalog:
        assert catalog.journal.jobs() == []

    (tmp_path / "file").touch()
    with hama.connect(store=tmp_path / "file" / "store") as nowhere, eager_checkpoints(0):
        assert rank(nowhere)[0] == rank(ws)[0]
    assert "without checkpoints" in caplog.text


def test_a_quick_job_that_waits_for_a_name_is_listed_and_can_be_cancelled(local):
    with ThreadPoolExecutor(1) as pool, local.catalog.write("taken"):
        saving = pool.submit(local.identity(2).save, "taken")
        [job] = eventually(local.catalog.journal.jobs)
        assert local.catalog.journal.cancel(job["id"]) == "cancelling"
        with pytest.raises(hama.Cancelled):
            saving.result(10)


def test_a_loop_that_reads_a_file_never_resumes(local, tmp_path):
    path = tmp_path / "step"

    async def add(peer):
        count, total = peer.restored or (0, 0)
        while count < 10:
            count, total = count + 1, total + int(path.read_text())
            await peer.tick((count, total), iteration=count)
        return total

    path.write_text("1")
    with interrupted_at(5):
        hama.bsp(add, 1, workspace=local)
    path.write_text("2")
    assert hama.bsp(add, 1, workspace=local) == [20]
