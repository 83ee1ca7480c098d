"""What surviving costs: checkpoints, a killed worker and a slow worker."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import dask
import numpy as np

import hama_ops as hama
from benchmarks import inputs
from benchmarks.fault_injection import killed, overloaded, worker_pids
from benchmarks.harness import Bench, Measured, case, measured, median_seconds
from benchmarks.peers import launch
from hama_ops.engines import task_cache

JOB_SECONDS = 60


@case
def lost_worker(bench: Bench) -> None:
    """One PageRank of about a minute: without checkpoints, with them, and with a worker killed."""
    with hama.connect(workers=2) as workspace:
        graph = workspace.graph(*inputs.rmat(21))
        hama.pagerank(graph, iterations=1)
        seconds = measured(partial(hama.pagerank, graph, iterations=60)).seconds
        rank = partial(hama.pagerank, graph, iterations=int(60 * JOB_SECONDS / seconds))

        runs: dict[str, list[Measured]] = {"with": [], "without": []}
        for turn in range(bench.repeat):
            for side in sorted(runs, reverse=turn % 2 == 0):  # a drift in speed favours neither
                if side == "without":
                    with patch.object(task_cache, "WORK_PER_COST", float("inf")):
                        runs[side].append(measured(rank))
                else:
                    with workspace.job("undisturbed") as job:
                        runs[side].append(measured(rank))
        bench.ratio("A job with checkpoints over one without", 1.05, runs)
        expected, undisturbed = runs["without"][0].answer.to_arrow(), median_seconds(runs["with"])
        share = job.report.checkpoint_seconds / runs["with"][-1].seconds
        bench.figure(
            f"The share of its time in its {job.report.checkpoints} checkpoints", share, None
        )

        with workspace.job("disturbed") as job:
            dying = killed(worker_pids(workspace)[1], undisturbed / 2)
            ranks, disturbed, _ = measured(dying(rank))  # its timer starts with the clock
        assert job.report.retries
        assert ranks.to_arrow() == expected
        detail = f"{disturbed:.1f} s, and {undisturbed:.1f} s undisturbed"
        bench.figure("A worker killed and restarted halfway", disturbed / undisturbed, 1.3, detail)


@case
def resumed_multiply(bench: Bench) -> None:
    """Once each: without checkpoints, with them, and again after a stop at four fifths."""

    def stop(_: Any) -> None:
        if time.monotonic() > deadline:
            raise hama.Cancelled("by the benchmark")

    with hama.connect(workers=2) as workspace:
        A, B = (workspace.random((13_000, 13_000), seed=seed).persist() for seed in (0, 1))
        probe = np.random.default_rng(0).random(13_000)
        expected = (A @ (B @ probe).to_numpy()).to_numpy()

        def multiply() -> Measured:
            run = measured((A @ B).persist)
            np.testing.assert_allclose((run.answer @ probe).to_numpy(), expected, rtol=1e-10)
            return run._replace(answer=None)

        with patch.object(task_cache, "WORK_PER_COST", float("inf")):
            bare = multiply()
        whole = multiply()
        runs = {"with": [whole], "without": [bare]}
        bench.ratio("A multiply with checkpoints over one without", 1.05, runs)
        deadline = time.monotonic() + 0.8 * whole.seconds
        with suppress(hama.Cancelled), hama.watching(stop):
            multiply()
        runs = {"resumed": [multiply()], "whole": [whole]}
        bench.ratio("The same again after a stop at four fifths", None, runs)


def _against_mpi(bench: Bench, work: str, given: dict[str, Any], prepare: Callable) -> None:
    """`prepare(workspace)` gives the function to time, and that a Matrix."""

    def ours() -> Measured:
        with hama.connect(workers=2) as workspace:
            prepare(workspace)()  # warm
            run = prepare(workspace)
            with overloaded(worker_pids(workspace)):
                result = measured(run)
            return result._replace(answer=result.answer.to_numpy())

    def peer() -> Measured:
        with launch.mpi(folder, work) as ranks, overloaded(ranks.pids):
            return ranks.run()

    def check(mine: np.ndarray, theirs: tuple[np.ndarray, Any]) -> None:
        assert np.linalg.norm(mine - theirs[0]) <= 1e-6 * np.linalg.norm(mine)

    with launch.operands(**given) as folder:
        name = f"One worker at a quarter of its core: {work}"
        bench.compare(name, 0.65, ours, {"mpi4py": peer}, check)


@case
def slow_multiply(bench: Bench) -> None:
    left, right = np.random.default_rng(0).random((2, 5000, 5000))

    def prepare(workspace: hama.Workspace) -> Callable[[], hama.Matrix]:
        A, B = workspace.matrix(left), workspace.matrix(right)
        return lambda: (A @ B).persist()

    _against_mpi(bench, "multiply", {"left": left, "right": right}, prepare)


@case
def slow_cg(bench: Bench) -> None:
    matrix, b = inputs.poisson(100), np.random.default_rng(0).standard_normal(100**3)

    def prepare(workspace: hama.Workspace) -> Callable[[], hama.Matrix]:
        A = workspace.matrix(matrix)
        hama.solve(A, b, rtol=0.5, preconditioner=None)
        return lambda: hama.solve(A, b, rtol=1e-8, preconditioner=None).x

    _against_mpi(bench, "cg", {"A": matrix, "b": b}, prepare)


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
            None,
            ours=partial(multiply, True),
            peers={"without": partial(multiply, False)},
            check=lambda *both: np.testing.assert_array_equal(*(m.to_numpy() for m in both)),
        )


def _delay_reads(seconds: float) -> None:
    from hama_ops.storage import Blocks

    get = Blocks.get
    Blocks.get = lambda *arguments: time.sleep(seconds) or get(*arguments)
