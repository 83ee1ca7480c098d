"""The graph jobs in NetworKit, igraph, python-graphblas and SciPy. A job's first is its reference.

Each imports its own library, so that a script pays for no other.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import scipy

from benchmarks.peers.operands import Edges
from benchmarks.peers.registry import Work, peer

DAMPING = 0.85
TOL = 1e-8  # of PageRank's change in the L1 norm, as ours
QUADRANTS = 0.57, 0.19, 0.19, 0.05


def _networkit(graph: Edges, algorithm: str, fetch: Callable[[Any], Any], **settings: Any) -> Work:
    import networkit

    module, name = algorithm.split(".")
    make = partial(getattr(getattr(networkit, module), name), graph.networkit, **settings)

    def run() -> Work:
        (found := make()).run()
        return lambda: np.asarray(fetch(found))

    return run


def _igraph(call: Work, fetch: Callable[[Any], Any] = np.asarray) -> Work:
    return lambda: partial(fetch, call())


_scores = methodcaller("scores")


def _partition(found: Any) -> list[int]:
    return found.getPartition().getVector()


def _membership(found: Any) -> np.ndarray:
    return np.array(found.membership)


def _distances(found: Any) -> np.ndarray:
    distances = np.asarray(found.getDistances(asarray=True))
    return np.where(distances > 1e300, np.inf, distances)


@peer("pagerank", "GraphBLAS")
def _pagerank_graphblas(graph: Edges) -> Work:
    """LAGraph's method, which pulls along the transpose with plus-second."""
    import graphblas as gb

    (outward, inward), count = graph.graphblas, graph.count
    degree = outward.reduce_rowwise(gb.agg.count).new().to_dense(0)
    scaled = gb.Vector.from_dense(np.where(degree, degree, 1) / DAMPING)
    sinks = gb.Vector.from_coo(np.flatnonzero(degree == 0), 1.0, size=count)

    def run() -> Work:
        ranks = gb.Vector.from_dense(np.full(count, 1 / count))
        for _ in range(1000):
            before, sunk = ranks, ranks.inner(sinks).new().value or 0
            shares = before.ewise_mult(scaled, gb.binary.truediv).new()
            ranks = gb.Vector.from_scalar((1 - DAMPING + DAMPING * sunk) / count, count)
            ranks(gb.binary.plus) << inward.mxv(shares, gb.semiring.plus_second["FP64"])
            before(gb.binary.minus) << ranks
            before << gb.unary.abs(before)
            if before.reduce().new().value <= TOL:
                break
        return ranks.to_dense

    return run


@peer("pagerank", "SciPy")
def pagerank_scipy(graph: Edges) -> Work:
    inward, degree, count = graph.csr.T.tocsr(), np.diff(graph.csr.indptr), graph.count
    scale, sinks = DAMPING / np.maximum(degree, 1), np.flatnonzero(degree == 0)

    def run() -> np.ndarray:
        ranks, change = np.full(count, 1 / count), np.inf
        while change > TOL:
            before, ranks = ranks, inward @ (ranks * scale)
            ranks += (1 - DAMPING + DAMPING * before[sinks].sum()) / count
            change = np.abs(np.subtract(ranks, before, out=before), out=before).sum()
        return ranks

    return run


@peer("pagerank", "NetworKit")
def _pagerank_networkit(graph: Edges) -> Work:
    from networkit import centrality

    held, sinks = graph.networkit, centrality.SinkHandling.DistributeSinks

    def run() -> Work:
        found = centrality.PageRank(held, DAMPING, TOL, distributeSinks=sinks)
        found.norm = centrality.Norm.L1_NORM
        found.run()
        return lambda: np.array(found.scores())

    return run


@peer("pagerank", "igraph")
def _pagerank_igraph(graph: Edges) -> Work:
    return _igraph(partial(graph.igraph.pagerank, damping=DAMPING))


@peer("bfs", "SciPy")
def _bfs_scipy(graph: Edges, source: int) -> Work:
    def depths(order: np.ndarray, parents: np.ndarray) -> np.ndarray:
        hops, above = np.full(len(parents), np.inf), np.where(parents < 0, source, parents)
        hops[order], hops[source] = 1, 0
        while (above != source).any():
            hops, above = hops + hops[above], above[above]
        return hops

    search = partial(scipy.sparse.csgraph.breadth_first_order, graph.csr, source)
    return lambda: partial(depths, *search())


@peer("bfs", "GraphBLAS")
def _bfs_graphblas(graph: Edges, source: int) -> Work:
    """Pushes from a small frontier and pulls into a large one, as LAGraph does."""
    import graphblas as gb

    (outward, inward), reach = graph.graphblas, gb.semiring.any_pair[bool]

    def run() -> Work:
        hops, level = gb.Vector(float, graph.count), 0
        frontier = gb.Vector.from_coo([source], True, size=graph.count)
        while frontier.nvals:
            hops(frontier.S) << level
            large = frontier.nvals > graph.count / 50
            step = inward.mxv(frontier, reach) if large else frontier.vxm(outward, reach)
            frontier(~hops.S, replace=True) << step
            level += 1
        return partial(hops.to_dense, np.inf)

    return run


@peer("bfs", "NetworKit")
def _bfs_networkit(graph: Edges, source: int) -> Work:
    return _networkit(graph, "distance.BFS", _distances, source=source, storePaths=False)


@peer("sssp", "SciPy")
def _sssp_scipy(graph: Edges, source: int) -> Work:
    return partial(scipy.sparse.csgraph.dijkstra, graph.csr, indices=source)


@peer("sssp", "NetworKit")
def _sssp_networkit(graph: Edges, source: int) -> Work:
    return _networkit(graph, "distance.Dijkstra", _distances, source=source, storePaths=False)


@peer("components", "SciPy")
def _components_scipy(graph: Edges, strong: bool = False) -> Work:
    # The strong components of a symmetric matrix are its components, and need no transpose.
    connection = "strong" if strong or not graph.directed else "weak"
    find = partial(scipy.sparse.csgraph.connected_components, graph.csr, connection=connection)
    return lambda: find()[1]


@peer("components", "NetworKit")
def _components_networkit(graph: Edges, strong: bool = False) -> Work:
    kind = "Strongly" if strong else "Weakly" if graph.directed else ""
    return _networkit(graph, f"components.{kind}ConnectedComponents", _partition)


@peer("components", "NetworKit parallel")
def _components_parallel(graph: Edges, strong: bool = False) -> Work:
    if graph.directed:
        raise NotImplementedError
    return _networkit(graph, "components.ParallelConnectedComponents", _partition)


@peer("components", "igraph")
def _components_igraph(graph: Edges, strong: bool = False) -> Work:
    find = partial(graph.igraph.connected_components, "strong" if strong else "weak")
    return _igraph(find, _membership)


@peer("label-propagation", "NetworKit")
def _labels_networkit(graph: Edges) -> Work:
    """Its rounds are asynchronous, so its labels are not ours."""
    return _networkit(graph, "community.PLP", _partition, maxIterations=10)


@peer("communities", "NetworKit PLM")
def _communities_networkit(graph: Edges) -> Work:
    return _networkit(graph, "community.PLM", _partition)


@peer("communities", "igraph Leiden")
def _communities_igraph(graph: Edges) -> Work:
    return _igraph(partial(graph.igraph.community_leiden, "modularity"), _membership)


@peer("clustering-coefficient", "NetworKit")
def _clustering_networkit(graph: Edges) -> Work:
    return _networkit(graph, "centrality.LocalClusteringCoefficient", _scores, turbo=True)


@peer("clustering-coefficient", "igraph")
def _clustering_igraph(graph: Edges) -> Work:
    return _igraph(partial(graph.igraph.transitivity_local_undirected, mode="zero"))


def _triangles(clustering: Callable[[Edges], Work], graph: Edges) -> Work:
    """From the coefficients, which is these libraries' way to the triangles at each vertex."""

    def counts(fetch: Work) -> np.ndarray:
        degree = _degrees_numpy(graph)()
        return np.rint(fetch() * degree * (degree - 1) / 2)

    find = clustering(graph)
    return lambda: partial(counts, find())


peer("triangle-count", "NetworKit")(partial(_triangles, _clustering_networkit))
peer("triangle-count", "igraph")(partial(_triangles, _clustering_igraph))


@peer("k-core", "NetworKit")
def _cores_networkit(graph: Edges) -> Work:
    return _networkit(graph, "centrality.CoreDecomposition", _scores)


@peer("k-core", "igraph")
def _cores_igraph(graph: Edges) -> Work:
    return _igraph(graph.igraph.coreness)


@peer("betweenness", "igraph")
def _betweenness_igraph(graph: Edges, source: list[int]) -> Work:
    return _igraph(partial(graph.igraph.betweenness, sources=source))


@peer("betweenness", "NetworKit")
def _betweenness_networkit(graph: Edges, source: list[int]) -> Work:
    """It draws as many sources itself."""
    settings = {"nSamples": len(source), "parallel": True}
    return _networkit(graph, "centrality.EstimateBetweenness", _scores, **settings)


def _degrees_numpy(graph: Edges) -> Work:
    count = partial(np.bincount, minlength=graph.count)
    return lambda: count(graph.sources) + count(graph.targets)


peer("degrees", "NumPy")(_degrees_numpy)


@peer("degrees", "SciPy")
def _degrees_scipy(graph: Edges) -> Work:
    sides = [graph.csr, graph.csr.tocsc()] if graph.directed else [graph.csr]
    return lambda: sum(np.diff(side.indptr) for side in sides)


@peer("reverse", "SciPy")
def _reverse_scipy(graph: Edges) -> Work:
    return graph.csr.T.tocsr


@peer("reverse", "GraphBLAS")
def _reverse_graphblas(graph: Edges) -> Work:
    matrix = graph.graphblas[0]
    return lambda: partial(_from_graphblas, matrix.T.new())


@peer("subgraph", "SciPy")
def _subgraph_scipy(graph: Edges, keep: dict[str, np.ndarray]) -> Work:
    matrix = graph.csr
    return lambda: matrix[keep["id"]][:, keep["id"]]


@peer("subgraph", "GraphBLAS")
def _subgraph_graphblas(graph: Edges, keep: dict[str, np.ndarray]) -> Work:
    matrix = graph.graphblas[0]
    return lambda: partial(_from_graphblas, matrix[keep["id"], keep["id"]].new().wait())


def _from_graphblas(matrix: Any) -> Any:
    return scipy.sparse.csr_array(matrix.to_csr()[::-1], matrix.shape)


@peer("rmat", "NumPy")
def _rmat_numpy(scale: int, edge_factor: int) -> Work:
    return lambda: Edges(*rmat_draws(scale, edge_factor << scale, np.random.default_rng(0))).csr


@peer("rmat", "NetworKit")
def _rmat_networkit(scale: int, edge_factor: int) -> Work:
    """It draws again for each repeat, so its graph is a little larger."""
    import networkit

    def matrix(graph: Any) -> Any:
        return Edges(*np.array(list(graph.iterEdges())).T).csr

    generator = networkit.generators.RmatGenerator(scale, edge_factor, *QUADRANTS)
    return lambda: partial(matrix, generator.generate())


def rmat_draws(scale: int, count: int, random: Any) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets as in Graph500, with shuffled ids. Loops are dropped, repeats are not."""
    sources, targets = np.zeros((2, count), np.int32)
    first, second, third = np.cumsum(QUADRANTS[:3], dtype=np.float32)
    for bit in range(scale):
        draw = random.random(count, np.float32)
        sources |= (draw >= second).astype(np.int32) << bit
        targets |= ((draw >= first) & (draw < second) | (draw >= third)).astype(np.int32) << bit
    names, kept = random.permutation(1 << scale).astype(np.int32), sources != targets
    return names[sources[kept]], names[targets[kept]]


@peer("grid", "SciPy")
def _grid_scipy(rows: int, columns: int) -> Work:
    def run() -> Any:
        across = np.ones(rows * columns - 1)
        across[columns - 1 :: columns] = 0
        down = np.ones((rows - 1) * columns)
        offsets = -columns, -1, 1, columns
        return scipy.sparse.diags_array([down, across, across, down], offsets=offsets).tocsr()

    return run
