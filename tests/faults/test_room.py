"""Workers with less memory than the data needs, under Dask's nanny, and a disk that is full."""

import os
import subprocess

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster, get_worker
from pyarrow import parquet

import hama_ops as hama
from hama_ops.engines.bsp import run_loop
from hama_ops.runtime import worker_memory
from tests.faults.faults import assert_nothing_left, eager_checkpoints
from tests.support import eventually, missing

LIMIT = 500 * 10**6


@pytest.fixture(scope="module")
def small():
    """The nanny restarts a worker at 95% of its limit, and Dask pauses it at 80%."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=LIMIT,
            worker_dashboard_address="127.0.0.1:0",
            **local,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        hama.connect(scheduler=client) as workspace,
    ):
        yield workspace


@pytest.fixture
def cramped(small):
    pids = small.client.run(os.getpid)
    with dask.config.set({"hama.manage-memory": True}):
        yield small
    assert small.client.run(os.getpid) == pids


def test_a_multiply_larger_than_memory(cramped):
    A, B = (cramped.random(shape, seed=1).persist() for shape in ((600, 70_000), (70_000, 1200)))
    product, probe = (A @ B).to_numpy(), np.ones(1200)
    np.testing.assert_allclose(product @ probe, (A @ (B @ probe).to_numpy()).to_numpy())


@pytest.mark.long
def test_a_solve_streams_its_matrix(cramped):
    size = 8000  # the matrix alone would fill a worker
    ones = cramped.random((size, 1), seed=0, partitions=32)
    A = (ones @ ones.T + cramped.identity(size)).persist()
    u, b = ones.to_numpy()[:, 0], np.ones(size)
    x = hama.solve(A, b, method="cg", preconditioner=None).x.to_numpy()
    np.testing.assert_allclose(x, b - u * (u @ b) / (1 + u @ u), atol=1e-6)


def test_weighted_ranks_streamed_in_many_partitions(three, monkeypatch):
    monkeypatch.setattr("hama_ops.engines.bsp.driver.RESIDENT_SHARE", 1e-9)
    random = np.random.default_rng(0)
    (sources, targets), weights = random.integers(500, size=(2, 400_000)), random.random(400_000)
    graph = three.graph(sources, targets, weights, partitions=20)
    inward = sp.csr_array((weights, (targets, sources)))
    expected = np.full(500, 1 / 500)
    for _ in range(3):
        expected = 0.15 / 500 + 0.85 * inward @ (expected / inward.sum(axis=0))
    ranks = hama.pagerank(graph, weighted=True, iterations=3)
    np.testing.assert_allclose(ranks.to_arrow()["rank"], expected, rtol=1e-12)


async def swell(peer):
    held = np.ones((int(0.85 * LIMIT) - get_worker().monitor.get_process_memory()) // 8)
    for _ in range(20):
        await peer.max(float(held.sum()))
        await peer.tick()
    return len(held)


@pytest.mark.timeout(60)
def test_a_loop_that_nearly_fills_its_workers_is_not_paused(cramped):
    def pause_at(dask_worker):
        return dask_worker.memory_manager.memory_pause_fraction

    with eager_checkpoints():
        assert all(run_loop(cramped.context.cluster, "swell", swell, [()] * 2).told)
    eventually(lambda: set(cramped.client.run(pause_at).values()) == {0.8})


@pytest.mark.timeout(60)
def test_a_loop_ends_and_frees_workers_that_dask_pauses(small):
    with dask.config.set({"hama.epoch-seconds": 0}), small.job("swell") as job:
        assert all(run_loop(small.context.cluster, "swell", swell, [()] * 2).told)
    assert job.report.retries == 0
    eventually(lambda: len(small.client.cluster.scheduler.running) == 2)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        missing("mounting a small disk needs root on Linux")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_gives_a_clear_error_and_keeps_the_previous_version(small_disk):
    with hama.connect(workers=2, store=small_disk) as workspace:
        workspace.matrix(np.eye(3)).save("product")
        A = workspace.random((1500, 1500), block_size=500)
        with pytest.raises(hama.HamaError, match="No space left on device; free some space"):
            (A @ A).save("product")
        np.testing.assert_array_equal(workspace.load("product").to_numpy(), np.eye(3))
        workspace.catalog.collect()
        (2 * workspace.identity(3)).save("product")
        assert_nothing_left(workspace)


def test_workers_whose_memory_we_were_asked_to_manage_get_their_settings_back(cramped):
    def settings(dask_worker):
        worker_memory.IDLE_SECONDS = 2
        return dask_worker.data.offset > 0, dask_worker.state.transfer_message_bytes_limit

    ones = cramped.random((2000, 2000), block_size=500)
    (ones @ ones).persist()
    assert set(cramped.client.run(settings).values()) == {(True, 0.02 * LIMIT)}
    eventually(lambda: set(cramped.client.run(settings).values()) == {(False, 50e6)})


def test_ids_that_no_worker_could_hold_need_no_setting(cramped, tmp_path):
    """A ring with 120 MB of ids. Merging them in one place would end a worker."""
    count, step, folder = 240_000, 30_000, tmp_path / "ring"
    folder.mkdir()
    for start in range(0, count, step):
        ends = [pa.array(np.arange(start + k, start + k + step) % count) for k in (0, 1)]
        names = [pc.utf8_rpad(column.cast(pa.string()), 500, "!") for column in ends]
        parquet.write_table(pa.table(names, ["source", "target"]), folder / f"{start}.parquet")
    with dask.config.set({"hama.manage-memory": False}):
        graph = cramped.read_graph(folder, partitions=8)
        hama.degrees(graph).write(tmp_path / "degrees.parquet")
    written = parquet.read_table(tmp_path / "degrees.parquet")
    assert pc.utf8_rtrim(written["id"], "!").to_pylist() == sorted(map(str, range(count)))
    assert written["degree"].unique().to_pylist() == [2]
