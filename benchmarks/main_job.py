"""The main job: CG, PageRank and multiply, and the loop stage beneath them."""

from __future__ import annotations

import statistics
import sys
import time
from functools import partial

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case, timed
from hama_ops.engines.bsp import Peer, run_loop
from hama_ops.engines.dag import fetch
from hama_ops.engines.stages import pointwise


@case
def cg(bench: Bench) -> None:
    matrix = inputs.poisson(100)
    b = np.random.default_rng(0).standard_normal(matrix.shape[0])

    def solve(A: hama.Matrix) -> np.ndarray:
        return hama.solve(A, b, rtol=1e-8, preconditioner=None).x.to_numpy()

    def check(*answers: np.ndarray) -> None:
        for x in answers:
            assert np.linalg.norm(b - matrix @ x) <= 1.01e-8 * np.linalg.norm(b)

    for workspace in bench.workspaces():
        bench.compare(
            "CG, Poisson 100^3, to 1e-8",
            "scipy.sparse.linalg.cg",
            0.7,
            ours=partial(solve, workspace.matrix(matrix)),
            peer=lambda: scipy.sparse.linalg.cg(matrix, b, rtol=1e-8)[0],
            check=check,
        )


@case
def pagerank(bench: Bench) -> None:
    import graphblas as gb

    sources, targets = inputs.rmat(21)
    ids, positions = np.unique(np.append(sources, targets), return_inverse=True)
    count, (rows, columns) = len(ids), positions.reshape(2, -1)
    inward = gb.Matrix.from_coo(columns, rows, True, nrows=count, ncols=count)
    degree = np.bincount(rows, minlength=count)
    scaled = gb.Vector.from_dense(np.where(degree, degree, 1) / 0.85)
    sinks = gb.Vector.from_coo(np.flatnonzero(degree == 0), 1.0, size=count)

    def peer() -> np.ndarray:  # LAGraph's method: pull along the transpose with plus-second
        rank = gb.Vector.from_dense(np.full(count, 1 / count))
        for _ in range(20):
            sunk = rank.inner(sinks).new().value
            shares = rank.ewise_mult(scaled, gb.binary.truediv).new()
            rank[:] = (0.15 + 0.85 * sunk) / count
            rank(gb.binary.plus) << inward.mxv(shares, gb.semiring.plus_second["FP64"])
        return rank.to_dense()

    def check(ours: hama.VertexValues, theirs: np.ndarray) -> None:
        table = ours.to_arrow()
        np.testing.assert_array_equal(table["id"], ids)
        np.testing.assert_allclose(table["rank"], theirs, rtol=1e-9)

    for workspace in bench.workspaces():
        hama.pagerank(workspace.graph([0], [1], partitions=2))  # the workers' imports
        graph, seconds = timed(workspace.graph, sources, targets)
        bench.figure("Preparing R-MAT 21, seconds", seconds, None, graph.describe())
        bench.compare(
            "PageRank, R-MAT 21, 20 iterations",
            "python-graphblas",
            0.5,
            ours=partial(hama.pagerank, graph, iterations=20),
            peer=peer,
            check=check,
        )


@case
def graph_memory(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)
    weights = np.random.default_rng(0).random(len(sources))
    with hama.connect() as workspace:
        for kind, given, target in (("", None, 16), (" with weights", weights, 28)):
            graph = workspace.graph(sources, targets, given)
            sizes = fetch(
                workspace.context.cluster, pointwise("size", sys.getsizeof, graph.parts())
            )
            bench.figure(f"Resident bytes an edge{kind}", sum(sizes) / graph.edge_count, target)


def _multiply(
    bench: Bench, work: str, peer: str, target: float, left: object, right: object
) -> None:
    def check(ours: hama.Matrix, theirs: object) -> None:
        expected = theirs.toarray() if sp.issparse(theirs) else theirs
        np.testing.assert_allclose(ours.to_numpy(), expected, rtol=1e-11)

    for workspace in bench.workspaces():
        bench.compare(
            work,
            peer,
            target,
            # Fresh operands each time, or copies from the last run would hide the transfers.
            prepare=partial(lambda ws: (ws.matrix(left), ws.matrix(right)), workspace),
            ours=lambda A, B: (A @ B).persist(),
            peer=lambda: left @ right,
            check=check,
        )


@case
def dense_multiply(bench: Bench) -> None:
    left, right = np.random.default_rng(0).random((2, 5000, 5000))
    _multiply(bench, "Dense multiply, n = 5000", "NumPy", 1.1, left, right)


@case
def dense_enough_multiply(bench: Bench) -> None:
    left, right = (sp.random_array((2000, 2000), density=0.3, format="csr", rng=s) for s in (0, 1))
    _multiply(bench, "Multiply at 30% density, n = 2000", "SciPy sparse", 0.35, left, right)


async def _empty_supersteps(peer: Peer, count: int) -> list[float]:
    times = []
    for _ in range(count + 1):
        await peer.tick()
        times.append(time.perf_counter())
    return times


@case
def superstep(bench: Bench) -> None:
    for workspace in bench.workspaces():
        client, cluster = workspace.client, workspace.context.cluster
        workers = [worker.address for worker in cluster.workers()]
        steps, rounds = [], []
        for _ in range(bench.repeat):
            times = run_loop(cluster, "empty", _empty_supersteps, [(10_000,)] * 2).told[0]
            steps.append((times[-1] - times[0]) / 10_000)  # the ends of epochs included
            start = time.perf_counter()
            for number in range(100):
                pair = [client.submit(abs, number, workers=workers[i], pure=False) for i in (0, -1)]
                assert client.gather(pair) == [number, number]
            rounds.append((time.perf_counter() - start) / 100)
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
