"""The experiments of the HAMA paper (Seo et al., 2010), on two worker processes and two ranks.

MPI does not survive a killed rank, so its program is started again at once, and its time runs on.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import psutil
import scipy.sparse as sp

import hama_ops as hama
from benchmarks import inputs, plots
from benchmarks.fault_injection import killed, overloaded, worker_pids
from benchmarks.harness import Bench, Measured, case, measured, median_seconds
from benchmarks.peers import launch

SIZES = 500, 1000, 2000, 3000, 4000, 5000
DENSITY = 0.3
CALM, SLOW, KILLED = "undisturbed", "one worker overloaded", "one worker killed halfway"


@dataclass(frozen=True)
class Experiment:
    operands: dict[str, Any]
    # Each takes the workspace, and gives the function to time. That gives a Matrix or a Solution.
    engines: dict[str, Callable[[hama.Workspace], Callable[[], Any]]]


@case
def paper_multiply(bench: Bench) -> None:
    def experiment(size: int) -> Experiment:
        left, right = (_thirty_per_cent(size, seed) for seed in (0, 1))

        def prepare(engine: str, workspace: hama.Workspace) -> Callable[[], hama.Matrix]:
            A, B = workspace.matrix(left), workspace.matrix(right)
            return lambda: hama.multiply(A, B, engine=engine).persist()

        engines = {name: partial(prepare, name) for name in ("dag", "mapreduce")}
        return Experiment({"left": left, "right": right}, engines)

    _sweep(bench, "multiply", "Multiply, 30% full", experiment)


@case
def paper_cg(bench: Bench) -> None:
    """Each side's whole solve, over its own count of iterations."""

    def experiment(size: int) -> Experiment:
        links = sp.triu(_thirty_per_cent(size, 0), 1)
        links = links + links.T
        scale = sp.diags_array(np.geomspace(1, 20, size))  # so that it takes some 200 iterations
        matrix = sp.csr_array(scale @ (sp.diags_array(links.sum(axis=1) + 1) - links) @ scale)
        b = np.random.default_rng(0).standard_normal(size)

        def prepare(workspace: hama.Workspace) -> Callable[[], hama.Solution]:
            solve = partial(hama.solve, workspace.matrix(matrix), b, preconditioner=None)
            solve(rtol=0.9)  # what is learnt of a matrix once is no part of an iteration
            return solve

        return Experiment({"A": matrix, "b": b}, {"bsp": prepare})

    _sweep(bench, "cg", "One CG iteration, 30% full", experiment)


def _thirty_per_cent(size: int, seed: int) -> sp.csr_array:
    values, draws = np.random.default_rng(seed).random((2, size, size))
    return sp.csr_array(np.where(draws < DENSITY, values, 0))


def _sweep(bench: Bench, name: str, title: str, make: Callable[[int], Experiment]) -> None:
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with hama.connect(workers=2) as workspace:
        for size in SIZES:
            experiment = make(size)
            with launch.operands(**experiment.operands) as folder:
                sides = {e: partial(_ours, workspace, p) for e, p in experiment.engines.items()}
                sides["MPI"] = partial(_theirs, partial(launch.mpi, folder, name))
                halfway: dict[str, float] = {}
                for condition in (CALM, SLOW, KILLED):
                    runs = _in_turn(sides, condition, halfway, bench.repeat)
                    for side, each in runs.items():
                        times[condition][side].append(median_seconds(each))
                    for engine in experiment.engines:
                        work = f"{title}, n = {size}, {condition}"
                        bench.ratio(work, None, {side: runs[side] for side in (engine, "MPI")})
    for side, seconds in times[CALM].items():
        bench.figure(f"{title}: scaleup at n = {size}, {side}", plots.scaleup(seconds)[-1], None)
    plots.draw(bench.folder / f"paper-{name}.png", title, SIZES, times)


def _in_turn(
    sides: dict[str, Callable[[str, float], Measured]],
    condition: str,
    halfway: dict[str, float],
    repeat: int,
) -> dict[str, list[Measured]]:
    """Each side answers with its result and its iterations. Calm runs set when halfway is."""
    runs = defaultdict(list)
    for _ in range(repeat):
        found = {side: run(condition, halfway.get(side, 0)) for side, run in sides.items()}
        expected, _ = found["MPI"].answer
        for side, ((result, iterations), seconds, peak) in found.items():
            assert np.linalg.norm(result - expected) <= 1e-6 * np.linalg.norm(expected)
            runs[side].append(Measured(None, seconds / iterations, peak))
            if condition == CALM:
                halfway[side] = seconds / 2
    return runs


def _ours(workspace: hama.Workspace, prepare: Callable, condition: str, halfway: float) -> Measured:
    def run_and_kill() -> Any:
        with killed(pids[1], halfway):
            return run()

    while True:
        workspace.client.wait_for_workers(2)
        prepare(workspace)()  # warms a worker that is new
        run, pids = prepare(workspace), worker_pids(workspace)
        with overloaded(pids) if condition == SLOW else nullcontext():
            result = measured(run_and_kill if condition == KILLED else run)
        time.sleep(0.3)  # for a killed worker to be gone
        if condition != KILLED or pids[1] not in worker_pids(workspace):
            found, iterations = result.answer, getattr(result.answer, "iterations", 1)
            return result._replace(answer=(getattr(found, "x", found).to_numpy(), iterations))
        halfway /= 2  # the job was over before the kill


def _theirs(start: Callable[..., Any], condition: str, halfway: float) -> Measured:
    if condition == KILLED:
        with start() as ranks, suppress(psutil.NoSuchProcess):
            started = time.perf_counter()
            ranks.go()
            time.sleep(halfway)
            psutil.Process(ranks.pids[1]).kill()
    with (
        start(warm=condition != KILLED) as ranks,
        overloaded(ranks.pids) if condition == SLOW else nullcontext(),
    ):
        lost = time.perf_counter() - started if condition == KILLED else 0
        (rows, facts), seconds, peak = ranks.run()
    return Measured((rows, facts.get("iterations", 1)), lost + seconds, peak)


@case
def paper_pagerank(bench: Bench) -> None:
    edges = inputs.rmat(18)

    def check(*both: hama.VertexValues) -> None:
        np.testing.assert_allclose(*(ranks.to_arrow()["rank"] for ranks in both), rtol=1e-12)

    for workspace in bench.workspaces():
        rank = partial(hama.pagerank, workspace.graph(*edges), iterations=20)
        bench.compare(
            "PageRank on BSP, R-MAT 18, 20 iterations",
            None,
            ours=partial(rank, engine="bsp"),
            peers={"our MapReduce": partial(rank, engine="mapreduce")},
            check=check,
        )
