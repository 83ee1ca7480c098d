"""The built-in graph algorithms on resident graphs."""

from __future__ import annotations

import sys
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case, measured
from benchmarks.peers import launch, ranking
from hama_ops.engines.dag import compute
from hama_ops.engines.stages import pointwise


def _same_distances(ours: hama.VertexValues, theirs: np.ndarray) -> None:
    np.testing.assert_array_equal(ours.to_arrow()["distance"], theirs)


@case
def pagerank(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)
    ids, *ends = ranking.numbered(sources, targets)
    peer = ranking.graphblas_ranker(*ends, len(ids))

    def check(ours: hama.VertexValues, theirs: np.ndarray) -> None:
        table = ours.to_arrow()
        np.testing.assert_array_equal(table["id"], ids)
        np.testing.assert_allclose(table["rank"], theirs, rtol=1e-9)

    for workspace in bench.workspaces():
        hama.pagerank(workspace.graph([0], [1], partitions=2))  # the workers' imports
        graph, seconds, _ = measured(workspace.graph, sources, targets)
        bench.figure("Preparing R-MAT 21, seconds", seconds, None, graph.describe())
        bench.compare(
            "PageRank, R-MAT 21, 20 iterations",
            0.3 if bench.setup == "default" else 0.5,
            ours=partial(hama.pagerank, graph, iterations=20),
            peers={"python-graphblas": partial(peer, 20)},
            check=check,
        )


@case
def pagerank_graphx(bench: Bench) -> None:
    """The peer takes minutes, and so runs once."""
    edges = inputs.rmat(21)
    theirs = launch.graphx(*edges, 20)

    def check(ours: hama.VertexValues, answer: np.ndarray) -> None:
        table, (ids, ranks) = ours.to_arrow(), answer
        np.testing.assert_array_equal(table["id"], ids)
        # GraphX hands out the sinks' rank at the end, so the two meet only in the limit.
        assert np.abs(table["rank"] - ranks / ranks.sum()).sum() < 0.01

    for workspace in bench.workspaces():
        bench.compare(
            "PageRank, R-MAT 21, 20 iterations",
            bench.twice_on_processes(0.025),
            ours=partial(hama.pagerank, workspace.graph(*edges), iterations=20),
            peers={"GraphX": lambda: theirs},
            check=check,
        )


@case
def traversals(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)
    weights = np.random.default_rng(0).integers(1, 256, len(sources)).astype(float)
    ids, *ends = ranking.numbered(sources, targets)
    matrix = sp.csr_array((weights, tuple(ends)), shape=(len(ids),) * 2)
    start = np.random.default_rng(0).choice(np.flatnonzero(np.diff(matrix.indptr)))

    def same_components(ours: hama.VertexValues, theirs: tuple[int, np.ndarray]) -> None:
        smallest = ids[np.unique(theirs[1], return_index=True)[1]]
        np.testing.assert_array_equal(ours.to_arrow()["component"], smallest[theirs[1]])

    def same_levels(ours: hama.VertexValues, theirs: tuple[np.ndarray, np.ndarray]) -> None:
        hops, (order, parents) = ours.to_arrow()["distance"].to_numpy(), theirs
        assert (hops[start], ours.reached) == (0, len(order))
        assert len(order) > len(ids) / 2
        np.testing.assert_array_equal(hops[order[1:]], hops[parents[order[1:]]] + 1)

    for workspace in bench.workspaces():
        graph = workspace.graph(sources, targets, weights)
        bench.figure(
            "Out-edges of R-MAT 21 with weights, seconds", measured(graph.outward).seconds, None
        )
        bench.compare(
            "Components, R-MAT 21",
            bench.twice_on_processes(0.05),
            ours=partial(hama.components, graph),
            peers={
                "scipy.sparse.csgraph": partial(
                    csgraph.connected_components, matrix, connection="weak"
                )
            },
            check=same_components,
        )
        bench.compare(
            "BFS, R-MAT 21",
            bench.twice_on_processes(0.15),
            ours=partial(hama.bfs, graph, ids[start]),
            peers={"scipy.sparse.csgraph": partial(csgraph.breadth_first_order, matrix, start)},
            check=same_levels,
        )
        bench.compare(
            "Shortest paths, R-MAT 21",
            bench.twice_on_processes(0.4),
            ours=partial(hama.sssp, graph, ids[start]),
            peers={"scipy.sparse.csgraph": partial(csgraph.dijkstra, matrix, indices=start)},
            check=_same_distances,
        )


@case
def grid_paths(bench: Bench) -> None:
    random, side = np.random.default_rng(0), 1000
    weights = random.integers(1, 256, 2 * side * (side - 1)).astype(float)
    for name, ids in (("", np.arange(side**2)), (", shuffled", random.permutation(side**2))):
        ids = ids.astype(np.int32).reshape(side, side)
        sources, targets = np.append(ids[:, :-1], ids[:-1]), np.append(ids[:, 1:], ids[1:])
        matrix = sp.csr_array((weights, (sources, targets)), shape=(side**2, side**2))
        matrix += matrix.T  # so that SciPy need not transpose it in every search
        for workspace in bench.workspaces():
            graph, seconds, _ = measured(
                partial(workspace.graph, directed=False), sources, targets, weights
            )
            bench.figure(f"Preparing a 1000 x 1000 grid{name}, seconds", seconds, None)
            bench.compare(
                f"Shortest paths, 1000 x 1000 grid{name}",
                bench.twice_on_processes(1.0),
                ours=partial(hama.sssp, graph, ids[0, 0]),
                peers={
                    "scipy.sparse.csgraph": partial(csgraph.dijkstra, matrix, indices=ids[0, 0])
                },
                check=_same_distances,
            )


@case
def graph_memory(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)
    weights = np.random.default_rng(0).random(len(sources))
    with hama.connect() as workspace:
        for kind, given, target in (("", None, 16), (" with weights", weights, 28)):
            graph = workspace.graph(sources, targets, given)
            sizes = compute(
                workspace.context.cluster, pointwise("size", sys.getsizeof, graph.parts())
            )
            bench.figure(f"Resident bytes an edge{kind}", sum(sizes) / graph.edge_count, target)


@case
def both_directions_memory(bench: Bench) -> None:
    with hama.connect() as workspace:
        for kind, weights, target in (("", None, 16), (" with weights", (1, 255), 28)):
            graph = workspace.rmat(21, weights=weights)
            hama.pagerank(graph, iterations=0)
            held, cluster = graph.parts() + graph.outward(), workspace.context.cluster
            # The embedded worker hands over its own objects, and both directions share their ids.
            pieces = compute(cluster, held)
            arrays = {id(array): array for piece in pieces for array in vars(piece).values()}
            size = sum(array.nbytes for array in arrays.values() if array is not None)
            size += sum(map(sys.getsizeof, compute(cluster, graph.cached("tiles", list))))
            bench.figure(
                f"Resident bytes an edge{kind}, both directions and ranked",
                size / graph.edge_count,
                target,
            )
