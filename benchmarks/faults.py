"""What surviving costs: checkpoints, a killed worker, a slow worker, and too little memory."""

from __future__ import annotations

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import dask
import numpy as np
import psutil

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case, timed
from hama_ops.engines.bsp import checkpoints

JOB_SECONDS = 60
MEMORY = 500 * 10**6  # of each of two workers


def _pids(workspace: hama.Workspace) -> list[int]:
    by_address = workspace.client.run(os.getpid)
    return [by_address[worker.address] for worker in workspace.context.cluster.workers()]


@case
def lost_worker(bench: Bench) -> None:
    """One PageRank of about a minute: without checkpoints, with them, and with a worker killed."""
    with hama.connect(workers=2) as workspace:
        graph = workspace.graph(*inputs.rmat(21))
        hama.pagerank(graph, iterations=1)
        _, seconds = timed(partial(hama.pagerank, graph, iterations=60))
        rank = partial(hama.pagerank, graph, iterations=int(60 * JOB_SECONDS / seconds))

        usual, checkpoints.WORK_PER_COST = checkpoints.WORK_PER_COST, float("inf")
        ranks, bare = timed(rank)
        expected = ranks.to_arrow()
        checkpoints.WORK_PER_COST = usual
        with workspace.job("undisturbed") as job:
            _, undisturbed = timed(rank)
        saving = f"{job.report.checkpoints} checkpoints took {job.report.checkpoint_seconds:.2f} s"
        detail = f"{undisturbed:.1f} s, and {bare:.1f} s without; {saving}"
        bench.figure("A job with checkpoints over one without", undisturbed / bare, 1.05, detail)

        threading.Timer(undisturbed / 2, os.kill, [_pids(workspace)[1], signal.SIGKILL]).start()
        with workspace.job("disturbed") as job:
            ranks, disturbed = timed(rank)
        assert job.report.retries
        assert ranks.to_arrow() == expected
        detail = f"{disturbed:.1f} s, and {undisturbed:.1f} s undisturbed"
        bench.figure("A worker killed and restarted halfway", disturbed / undisturbed, 1.3, detail)


@contextmanager
def _overloaded(pids: Sequence[int]) -> Iterator[None]:
    """Give each process a core, and have three busy ones share the second's."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    for pid, core in zip(pids, cores, strict=True):
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, {core})
    with ExitStack() as stack:
        for _ in range(3):
            command = [sys.executable, "-S", "-c", "while True: pass"]
            # A session each, since Linux may share a core between sessions, not processes.
            hog = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(hog.kill)
            os.sched_setaffinity(hog.pid, {cores[1]})
        yield


def _mpi(work: str, size: int) -> tuple[float, float]:
    mpiexec = Path(sys.executable).with_name("mpiexec")
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        go = Path(folder, "go")
        command = [mpiexec, "-n", "2", sys.executable, "-m", "benchmarks._mpi", work, str(size), go]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as ranks,
            _overloaded(list(map(int, ranks.stdout.readline().split()))),
        ):
            go.touch()
            seconds, figure = map(float, ranks.stdout.readline().split())
    return seconds, figure


def _against_mpi(
    bench: Bench, work: str, size: int, prepare: Callable, run: Callable, figure: Callable
) -> None:
    ours, theirs = [], []
    for _ in range(min(3, bench.repeat)):
        with hama.connect(workers=2) as workspace:
            run(*prepare(workspace))  # warm
            operands = prepare(workspace)
            with _overloaded(_pids(workspace)):
                answer, seconds = timed(run, *operands)
            found = figure(answer)
        peer_seconds, expected = _mpi(work, size)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        ours.append(seconds)
        theirs.append(peer_seconds)
    seconds, peer_seconds = statistics.median(ours), statistics.median(theirs)
    detail = f"ours {seconds:.2f} s, mpi4py {peer_seconds:.2f} s"
    bench.figure(
        f"One worker at a quarter of its core: {work}", seconds / peer_seconds, 0.65, detail
    )


@case
def slow_multiply(bench: Bench) -> None:
    left, right = np.random.default_rng(0).random((2, 5000, 5000))
    _against_mpi(
        bench,
        "multiply",
        5000,
        lambda workspace: (workspace.matrix(left), workspace.matrix(right)),
        lambda A, B: (A @ B).persist(),
        lambda product: product.to_numpy().sum(),
    )


@case
def slow_cg(bench: Bench) -> None:
    matrix, b = inputs.poisson(100), np.random.default_rng(0).standard_normal(100**3)

    def prepared(workspace: hama.Workspace) -> tuple[hama.Matrix]:
        A = workspace.matrix(matrix)
        hama.solve(A, b, rtol=0.5, preconditioner=None)
        return (A,)

    _against_mpi(
        bench,
        "cg",
        100,
        prepared,
        lambda A: hama.solve(A, b, rtol=1e-8, preconditioner=None).x,
        lambda x: np.linalg.norm(x.to_numpy()) ** 2,
    )


@contextmanager
def _small_workers(bench: Bench, work: str, nbytes: int) -> Iterator[hama.Workspace]:
    """Reports the workers' peak over their limit. Dask's nanny would restart one at 0.95."""
    with hama.connect(workers=2, memory=MEMORY) as workspace:
        pids, started = _pids(workspace), time.perf_counter()
        yield workspace
        seconds = time.perf_counter() - started
        assert _pids(workspace) == pids
        status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids).splitlines()
        peak = 1024 * max(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    detail = f"data {nbytes / (2 * MEMORY):.1f} times the workers' memory, {seconds:.0f} s"
    bench.figure(f"{work}: a worker's peak memory over its limit", peak / MEMORY, 0.95, detail)


@case
def large_multiply(bench: Bench) -> None:
    size = 13_000  # the operands and the result come to four times the workers' memory
    with _small_workers(bench, "Dense multiply", 3 * 8 * size**2) as workspace:
        A, B = (workspace.random((size, size), seed=seed).persist() for seed in (0, 1))
        product, probe = (A @ B).persist(), np.random.default_rng(0).random(size)
        expected = (A @ (B @ probe).to_numpy()).to_numpy()
        np.testing.assert_allclose((product @ probe).to_numpy(), expected, rtol=1e-10)


@case
def prefetch(bench: Bench) -> None:
    """From a store that takes 50 ms to answer, as one across a network would."""
    left = np.random.default_rng(0).random((4000, 4000))
    with hama.connect(workers=2) as workspace:
        workspace.matrix(left, block_size=(125, 4000)).save("tall")
        right = workspace.matrix(left[:, :1000])
        workspace.client.run(_delay_reads, 0.05)

        def multiply(ahead: bool) -> hama.Matrix:
            with dask.config.set({"hama.prefetch": ahead}):
                return (workspace.load("tall") @ right).persist()

        bench.compare(
            "Multiply from a store with 50 ms latency, with prefetching",
            "without",
            None,
            ours=partial(multiply, True),
            peer=partial(multiply, False),
            check=lambda *both: np.testing.assert_array_equal(*(m.to_numpy() for m in both)),
        )


def _delay_reads(seconds: float) -> None:
    from hama_ops.storage import Blocks

    get = Blocks.get
    Blocks.get = lambda *arguments: time.sleep(seconds) or get(*arguments)
