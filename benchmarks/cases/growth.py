"""How time and memory grow with the data, and communication with the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.optimize import nnls

import hama_ops as hama
from benchmarks.harness import Bench, Measured, case, measured
from hama_ops.engines.bsp import balance

WORKERS = 2, 4, 8, 16
MODELLED = 100


@case
def tenfold(bench: Bench) -> None:
    """Ten times the entries or edges; for the dense multiply, ten times the arithmetic."""
    for settings in bench.each_setup():
        for jobs in (_solving, _graph_jobs, _multiplying):
            runs: dict[str, dict[str, list[Measured]]] = {}
            for size, large in (("ten times", True), ("usual", False)):
                with hama.connect(**settings) as workspace:
                    for name, run in jobs(workspace, large, bench.repeat):
                        runs.setdefault(name, {}).setdefault(size, []).append(run)
            for name, sides in runs.items():
                bench.ratio(f"Ten times the size: {name}", None, sides)


Runs = Iterator[tuple[str, Measured]]


def _repeated(name: str, repeat: int, job: Callable[[], Any], steps: Callable[[Any], int]) -> Runs:
    """`steps` checks an answer, and gives what its time is divided by."""
    job()
    for _ in range(repeat):
        answer, seconds, peak = measured(job)
        yield name, Measured(None, seconds / steps(answer), peak)


def _solving(workspace: hama.Workspace, large: bool, repeat: int) -> Runs:
    A = workspace.poisson([215 if large else 100] * 3).persist()
    b = workspace.random(A.shape[0], distribution="normal").persist()

    def steps(solution: hama.Solution) -> int:
        assert (A @ solution.x - b).norm() <= 1e-4 * b.norm()
        return solution.iterations

    yield from _repeated("a CG iteration", repeat, partial(hama.solve, A, b, rtol=1e-4), steps)


def _graph_jobs(workspace: hama.Workspace, large: bool, repeat: int) -> Runs:
    workspace.rmat(8, partitions=2)
    graph, seconds, peak = measured(workspace.rmat, *((24, 20) if large else (21, 16)))
    yield "generating and building R-MAT", Measured(None, seconds, peak)

    def settled(ranks: hama.VertexValues) -> int:
        assert abs(ranks.to_arrow()["rank"].to_numpy().sum() - 1) < 1e-9
        assert ranks.residual < 1e-9
        return 1

    def mostly_one(labels: hama.VertexValues) -> int:
        assert np.mean(labels.to_arrow()["component"].to_numpy() == graph.ids()[0].as_py()) > 0.99
        return 1

    yield from _repeated("PageRank", repeat, partial(hama.pagerank, graph, iterations=20), settled)
    yield from _repeated("components", repeat, partial(hama.components, graph), mostly_one)


def _multiplying(workspace: hama.Workspace, large: bool, repeat: int) -> Runs:
    size = 10_772 if large else 5000
    A, B = (workspace.random((size, size), seed=seed).persist() for seed in (0, 1))
    expected = A.matvec(B.matvec(np.ones(size)))
    for _ in range(min(repeat, 2)):
        product, seconds, peak = measured((A @ B).persist)
        np.testing.assert_allclose(product.matvec(np.ones(size)), expected, rtol=1e-10)
        del product
        yield "dense multiply", Measured(None, seconds, peak)


@case
def more_workers(bench: Bench) -> None:
    """Counts for an iteration, in 16 partitions: a long run less a short one, so without set-up."""
    counts: dict[str, list[np.ndarray]] = {}
    for workers in WORKERS:
        # The workers share two cores, and none is to be left out for seeming slow.
        with hama.connect(workers=workers) as workspace, patch.object(balance, "GAIN", 0):
            for name, (short, long) in _loops(workspace).items():
                short()
                steps, *more = _counted(workspace, long) - _counted(workspace, short)
                counts.setdefault(name, []).append(each := np.divide(more, steps))
                detail = f"{each[1]:,.0f} bytes, {each[2]:.2g} tasks of the scheduler"
                work = f"Messages of an iteration on {workers} workers, {name}"
                bench.figure(work, each[0], None, detail, bytes=each[1], tasks=each[2])
    for name, measures in counts.items():
        messages, nbytes, _ = np.transpose(measures)
        # Messages to a few others, and to all others. Two workers take a shorter way than more do.
        terms = np.array([[w - 1, w * (w - 1)] for w in (*WORKERS[1:], MODELLED)])
        expected = terms[-1] @ nnls(terms[:-1], messages[1:])[0]
        power = np.log(nbytes[-1] / nbytes[-2]) / np.log((WORKERS[-1] - 1) / (WORKERS[-2] - 1))
        detail = f"{nbytes[-1] * ((MODELLED - 1) / (WORKERS[-1] - 1)) ** power:,.0f} bytes"
        bench.figure(
            f"A MODEL of its messages on {MODELLED} workers, {name}", expected, None, detail
        )


def _loops(workspace: hama.Workspace) -> dict[str, list[Callable[[], Any]]]:
    A, b = workspace.poisson([64] * 3, partitions=16).persist(), np.ones(64**3)
    graph = workspace.rmat(18, partitions=16)
    grid = workspace.grid(256, 256, partitions=16)
    alone = workspace.graph([1], [2], vertices=[0], partitions=16)  # a search of no steps
    return {
        "CG, Poisson 64^3": [partial(hama.solve, A, b, rtol=rtol) for rtol in (0.5, 1e-10)],
        "PageRank, R-MAT 18": [partial(hama.pagerank, graph, iterations=n) for n in (5, 205)],
        "BFS, 256 x 256 grid": [partial(hama.bfs, each, 0) for each in (alone, grid)],
    }


def _counted(workspace: hama.Workspace, run: Callable[[], Any]) -> np.ndarray:
    with workspace.job("counted") as job:
        run()
    report = job.report
    tasks = sum(stage.vertices for stage in report.stages.values())
    return np.array([report.supersteps, report.messages, report.bytes_moved, tasks])
