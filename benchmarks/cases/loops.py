"""The loop stage itself."""

from __future__ import annotations

import statistics
import time

import numpy as np

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case
from benchmarks.peers.rounds import round_seconds
from hama_ops.engines.bsp import Peer, run_loop


async def _empty_supersteps(peer: Peer, count: int) -> list[float]:
    times = []
    for _ in range(count + 1):
        await peer.tick()
        times.append(time.perf_counter())
    return times


@case
def superstep(bench: Bench) -> None:
    for workspace in bench.workspaces():
        cluster = workspace.context.cluster
        steps, rounds = [], []
        for _ in range(bench.repeat):
            times = run_loop(cluster, "empty", _empty_supersteps, [(10_000,)] * 2).told[0]
            steps.append((times[-1] - times[0]) / 10_000)  # the ends of epochs included
            rounds.append(round_seconds(workspace.client))
        step, round_ = statistics.median(steps), statistics.median(rounds)
        detail = f"ours {step * 1e6:.0f} us, a round of Dask tasks {round_ * 1e6:.0f} us"
        bench.figure("An empty superstep", step / round_, 0.03, detail)


@case
def late_iterations(bench: Bench) -> None:
    sources, targets = inputs.rmat(14)
    for workspace in bench.workspaces():
        graph = workspace.graph(sources, targets, partitions=2)
        hama.pagerank(graph, iterations=1)
        marks: list[tuple[float, float]] = []

        def mark(progress: hama.Progress, marks: list = marks) -> None:
            if progress.figures:
                marks.append((progress.figures["iteration"], time.perf_counter()))

        with hama.watching(mark):
            hama.pagerank(graph, iterations=30_000)
        iteration, at = np.transpose(marks)
        cost = np.diff(at) / np.diff(iteration)
        early, late = cost[0], np.median(cost[iteration[1:] >= 10_000])
        detail = (
            f"{early * 1e6:.0f} us near iteration {iteration[0]:.0f}, {late * 1e6:.0f} us later"
        )
        bench.figure(
            "A PageRank iteration past 10,000 over an early one", late / early, None, detail
        )
