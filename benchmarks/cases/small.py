"""Every built-in job at a small size, from arrays in the driver's memory to its answer there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.cluster.vq import kmeans2
from scipy.sparse import csgraph

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, Measured, Missing, case, installed, measured
from benchmarks.peers import ranking
from benchmarks.peers.rounds import round_seconds


class Small(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    tolerance: float = 1e-6  # of the answers' difference, over their norm


@case
def small_jobs(bench: Bench) -> None:
    """The peer's time is SciPy's, or igraph's for what SciPy lacks, plus a round of Dask tasks."""

    def with_round(peer: Callable[[], Any], seconds: float) -> Measured:
        run = measured(peer)
        return run._replace(seconds=run.seconds + seconds)

    def check(tolerance: float, ours: Any, theirs: Any) -> None:
        assert np.shape(ours) == np.shape(theirs)
        norm = scipy.sparse.linalg.norm if sp.issparse(theirs) else np.linalg.norm
        assert norm(ours - theirs) <= tolerance * norm(theirs)

    for workspace in bench.workspaces():
        seconds = round_seconds(workspace.client)
        bench.figure("A round of Dask tasks, seconds", seconds, None)
        for job in (*_matrix_jobs(), *_graph_jobs(workspace)):
            try:
                job.peer()  # warm, as ours will be
            except Missing as why:
                bench.leave_out(f"Small: {job.name}", why)
                continue
            bench.compare(
                f"Small: {job.name}",
                bench.twice_on_processes(5),
                ours=job.ours,
                peers={"the peer and a round": partial(with_round, job.peer, seconds)},
                check=partial(check, job.tolerance),
            )


def _matrix_jobs() -> Iterator[Small]:
    random = np.random.default_rng(0)
    A, D = inputs.poisson(20), random.standard_normal((300, 300))  # 53,600 and 90,000 entries
    tall, b = random.standard_normal((3000, 30)), random.standard_normal(A.shape[0])
    yield Small("sparse multiply", lambda: hama.multiply(A, A).to_scipy(), lambda: A @ A)
    yield Small("dense multiply", lambda: hama.multiply(D, D).to_numpy(), lambda: D @ D)
    yield Small(
        "CG",
        lambda: hama.solve(A, b).x.to_numpy(),
        lambda: scipy.sparse.linalg.cg(A, b, rtol=1e-8)[0],
    )
    yield Small(
        "dense solve",
        lambda: hama.solve(D, b[:300]).x.to_numpy(),
        lambda: scipy.linalg.solve(D, b[:300]),
    )
    yield Small("inverse", lambda: hama.inv(D).to_numpy(), lambda: scipy.linalg.inv(D))
    yield Small("determinant", lambda: hama.slogdet(D)[1], lambda: np.linalg.slogdet(D)[1])
    yield Small(
        "QR",
        lambda: abs(hama.qr(tall)[0].to_numpy()),
        lambda: abs(scipy.linalg.qr(tall, mode="economic")[0]),
    )
    mesh = inputs.mesh(5000, 12, mass=0.1)
    yield Small(
        "eigenpairs",
        lambda: hama.eigen(mesh, 6).values,
        lambda: scipy.sparse.linalg.eigsh(mesh, 6, which="LA", tol=1e-8, rng=0)[0][::-1],
    )
    yield Small(
        "SVD",
        lambda: hama.svd(D, 6).s,
        lambda: scipy.sparse.linalg.svds(D, 6, tol=1e-4, rng=0)[1][::-1],
    )
    points = tall + 3 * random.standard_normal((8, 30))[np.arange(3000) % 8]
    yield Small(
        "k-means",
        lambda: hama.kmeans(points, 8, start=points[:8], tol=0).centers,
        lambda: kmeans2(points, points[:8].copy(), iter=3, minit="matrix")[0],
    )
    units = tall / np.linalg.norm(tall, axis=1, keepdims=True)
    yield Small(
        "similarity",
        lambda: hama.similarity(tall, k=10).to_scipy().sum(axis=1),
        lambda: np.partition(units @ units.T, -11)[:, -11:].sum(axis=1) - 1,
    )


def _graph_jobs(workspace: hama.Workspace) -> Iterator[Small]:
    ids, sources, targets = ranking.numbered(*inputs.rmat(12))  # 53,000 edges
    count, start = len(ids), int(sources[0])
    weights = np.random.default_rng(0).integers(1, 256, len(sources)).astype(float)

    def ours(algorithm: Callable, *given: Any, weights: Any = None) -> Callable[[], np.ndarray]:
        def run() -> np.ndarray:
            result = algorithm(workspace.graph(sources, targets, weights), *given)
            return np.nan_to_num(result.to_arrow()[1].to_numpy(), posinf=-1)

        return run

    def matrix() -> sp.csr_array:
        return sp.csr_array((weights, (sources, targets)), (count, count))

    def distances() -> np.ndarray:
        return np.nan_to_num(csgraph.dijkstra(matrix(), indices=start), posinf=-1)

    def reached() -> np.ndarray:
        return np.bincount(csgraph.breadth_first_order(matrix(), start)[0], minlength=count)

    def components() -> np.ndarray:
        labels = csgraph.connected_components(matrix(), connection="weak")[1]
        return np.unique(labels, return_index=True)[1][labels]

    def triangles() -> np.ndarray:
        links = ((edges := matrix()) + edges.T).astype(bool).astype(np.int32)
        return (links @ links * links).sum(axis=1) // 2

    def clustering() -> np.ndarray:
        edges = matrix().astype(bool)
        links = (edges + edges.T).astype(np.int32)
        degree = np.diff(links.indptr)
        return (links @ edges * links).sum(axis=1) / np.maximum(1, degree * (degree - 1))

    def propagated() -> np.ndarray:
        edges, labels = matrix().astype(bool).astype(np.int64), np.arange(count)
        both = edges + edges.T
        for _ in range(5):
            votes = both @ sp.eye_array(count, dtype=int, format="csr")[labels]
            best = np.maximum.reduceat(votes.data * count - votes.indices, votes.indptr[:-1])
            labels = -best % count  # the most votes, and then the smallest label
        return labels

    def simple() -> Any:
        edges = np.column_stack([sources, targets])
        return installed("igraph", "igraph").Graph(count, edges).simplify()

    yield Small("PageRank", ours(hama.pagerank), partial(ranking.by_scipy, sources, targets, count))
    yield Small("BFS", lambda: ours(hama.bfs, start)() >= 0, reached, 0)
    yield Small("shortest paths", ours(hama.sssp, start, weights=weights), distances, 0)
    yield Small("components", ours(hama.components), components, 0)
    yield Small("triangles", ours(hama.triangle_count), triangles, 0)
    yield Small("clustering coefficient", ours(hama.clustering_coefficient), clustering)
    yield Small("label propagation", ours(hama.label_propagation, 5), propagated, 0)
    yield Small("k-core", ours(hama.k_core), lambda: np.array(simple().coreness()), 0)
    yield Small(
        "communities",
        lambda: hama.communities(workspace.graph(sources, targets, directed=False)).modularity,
        lambda: simple().community_multilevel().modularity,
        0.1,
    )
