"""The scoreboard's graph jobs, and the checks of their answers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from benchmarks import inputs
from benchmarks.peers.operands import Edges, scratch
from benchmarks.scoreboard.case import COMMUNITIES, Case, Input
from hama_ops.engines.dag import persist

SHAPES = {
    "rmat": inputs.power_law,
    "planted": lambda size: inputs.planted(size / 2),
    "road": inputs.road,
}
SMALL = {"rmat": 1 / 128, "planted": 0.014, "road": 0.035}
SAMPLE = list(range(0, 1600, 100))  # the sources of betweenness
NETWORKIT, IGRAPH = ("NetworKit",), ("igraph",)
PLM_VARIES = 0.002  # in modularity, from run to run


def _input(shape: str, directed: bool, weighted: bool = False, half: bool = False) -> Input:
    def make(size: float) -> dict[str, Any]:
        graph = inputs.as_edges(*SHAPES[shape](size), directed, weighted)
        kept = np.flatnonzero(np.random.default_rng(0).random(graph.count) < 0.5)
        return {"graph": graph, "keep": {"id": kept}} if half else {"graph": graph}

    return Input(
        shape + "-directed" * directed + "-weighted" * weighted + "-half" * half, make, SMALL[shape]
    )


def _values(answer: np.ndarray, graph: Edges) -> np.ndarray:
    assert answer.shape == (graph.count,)
    return answer


def _distances(answer: np.ndarray, graph: Edges) -> np.ndarray:
    assert np.isfinite(answer).mean() > 0.5, "the source reaches too little"
    return _values(answer, graph)


def _smallest_members(answer: np.ndarray, graph: Edges) -> np.ndarray:
    _, first, group = np.unique(_values(answer, graph), return_index=True, return_inverse=True)
    return first[group]


def _modularity(answer: np.ndarray, graph: Edges) -> float:
    ends = _values(answer, graph).astype(int)[np.stack([graph.sources, graph.targets])]
    return float((ends[0] == ends[1]).mean() - ((np.bincount(ends.ravel()) / ends.size) ** 2).sum())


def _as_modular(modularity: float, reference: float) -> None:
    assert modularity >= reference - PLM_VARIES, f"modularity {modularity:.4f} < {reference:.4f}"


def _same_ranks(ranks: np.ndarray, reference: np.ndarray) -> None:
    assert np.abs(ranks - reference).sum() < 2e-7  # each is within tol / (1 - damping) of the limit


@njit(cache=True)
def _commonest(indptr: np.ndarray, neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    votes, chosen = np.zeros(len(labels), np.int32), labels.copy()
    for vertex in range(len(labels)):
        seen = labels[neighbours[indptr[vertex] : indptr[vertex + 1]]]
        for label in seen:
            votes[label] += 1
        most = 0
        for label in seen:
            if votes[label] > most or (votes[label] == most and label < chosen[vertex]):
                most, chosen[vertex] = votes[label], label
            votes[label] = 0
    return chosen


def _propagated(graph: Edges) -> np.ndarray:
    """Ten synchronous rounds, as LDBC Graphalytics defines them."""
    labels = np.arange(graph.count, dtype=np.int32)
    for _ in range(10):
        labels = _commonest(graph.csr.indptr, graph.csr.indices, labels)
    return labels


def _shares(answer: np.ndarray, graph: Edges) -> np.ndarray:
    """Libraries scale a sample differently, and we scale the sources apart from the rest."""
    others = np.delete(_values(answer, graph), SAMPLE)
    return others / others.sum()


def _betweenness(_: hama.Workspace, graph: hama.Graph, source: list[int]) -> hama.VertexValues:
    return hama.betweenness(graph, sources=source)


def _degrees(_: hama.Workspace, graph: hama.Graph) -> hama.VertexValues:
    """Its result is lazy, and the clock must run until the workers have it."""
    found = hama.degrees(graph)
    found.shards = persist(graph.context.cluster, found.shards)
    return found


def fingerprint(answer: Any, **_: Any) -> np.ndarray:
    """A product with a random vector, which any changed entry changes."""
    matrix = answer.csr if isinstance(answer, Edges) else answer
    return matrix @ np.random.default_rng(0).random(matrix.shape[1])


def _on(shape: str) -> Iterator[Case]:
    """Jobs that follow directions get R-MAT as drawn. Peers of the others take no direction."""
    usual, plain, directed = (
        _input(shape, shape == "rmat"),
        _input(shape, False),
        _input(shape, True),
    )
    weighted, half = _input(shape, shape == "rmat", True), _input(shape, shape == "rmat", half=True)
    source, same, close = {"source": 0}, assert_array_equal, partial(assert_allclose, rtol=1e-9)
    yield Case("pagerank", shape, usual, _values, _same_ranks, losers=IGRAPH + NETWORKIT)
    yield Case("bfs", shape, usual, _distances, same, source, losers=NETWORKIT)
    yield Case("sssp", shape, weighted, _distances, same, source)
    yield Case("components", shape, usual, _smallest_members, same, losers=IGRAPH)
    yield Case(
        "components",
        shape,
        directed,
        _smallest_members,
        same,
        {"strong": True},
        title="strong-components",
        losers=IGRAPH,
    )
    yield Case(
        "label-propagation", shape, plain, _values, same, truth=_propagated, unlike=NETWORKIT
    )
    yield Case(
        "communities",
        shape,
        plain,
        _modularity,
        _as_modular,
        group=COMMUNITIES,
        losers=("igraph Leiden",),
    )
    yield Case("clustering-coefficient", shape, plain, _values, close, losers=IGRAPH)
    yield Case("triangle-count", shape, plain, _values, same, losers=IGRAPH)
    yield Case("k-core", shape, plain, _values, same, losers=IGRAPH)
    yield Case("degrees", shape, usual, _values, same, call=_degrees)
    sample = {"source": SAMPLE}
    slow = {"unlike": NETWORKIT, "losers": NETWORKIT}
    yield Case("betweenness", shape, usual, _shares, close, sample, _betweenness, **slow)
    yield Case(
        "reverse",
        shape,
        directed,
        fingerprint,
        close,
        call=lambda _, graph: graph.reverse(),
        repeatable=False,
    )
    yield Case(
        "subgraph",
        shape,
        half,
        fingerprint,
        close,
        call=lambda _, graph, keep: graph.subgraph(keep["id"]),
    )


def _skew(answer: sp.csr_array) -> np.ndarray:
    """The edges, and the share of them that leave the 100 largest hubs."""
    degree = np.sort(np.diff(answer.indptr))
    return np.array([answer.nnz, degree[-100:].sum() / answer.nnz])


def _generators() -> Iterator[Case]:
    nothing = Input("nothing", lambda _: {}, 1 / 128)

    def rmat(scale: int, edge_factor: int, size: float) -> dict[str, int]:
        return {"scale": scale + round(math.log2(size)), "edge_factor": edge_factor}

    def grid(rows: int, columns: int, size: float) -> dict[str, int]:
        return {"rows": round(rows * size**0.5), "columns": round(columns * size**0.5)}

    alike = partial(assert_allclose, rtol=0.05)
    for shape, sizes in {"16-a-vertex": (19, 16), "4-a-vertex": (21, 4)}.items():
        settings, call = partial(rmat, *sizes), hama.Workspace.rmat
        yield Case(
            "rmat", shape, nothing, _skew, alike, settings, call, losers=NETWORKIT, unlike=NETWORKIT
        )
    for shape, sizes in {"square": (1500, 1500), "strip": (50, 40_000)}.items():
        settings = partial(grid, *sizes)
        yield Case(
            "grid", shape, nothing, fingerprint, assert_allclose, settings, hama.Workspace.grid
        )


def _transfers() -> Iterator[Case]:
    def store(workspace: hama.Workspace, file: Any, graph: bool = False) -> Any:
        held = (workspace.read_graph if graph else workspace.read_matrix)(file)
        return partial(workspace.load, held.save("imported").uri)

    def write(workspace: hama.Workspace, name: str, suffix: str) -> Any:
        workspace.load(name).write(path := scratch() / f"written{suffix}")
        return path

    def edges(size: float) -> Edges:
        return inputs.as_edges(*inputs.power_law(size), directed=True)

    matrix = partial(inputs.scattered, per_row=10, seed=0)
    listed = Input("edge-list", lambda size: {"file": edges(size)}, SMALL["rmat"])
    market = Input("market", lambda size: {"file.mtx": matrix(int(500_000 * size))}, 0.01)
    yield Case("import", "edge-list", listed, fingerprint, assert_allclose, {"graph": True}, store)
    yield Case("import", "matrix-market", market, fingerprint, assert_allclose, call=store)
    graph = Input("stored-graph", lambda size: {"name": edges(size).csr}, SMALL["rmat"])
    stored = Input("stored-matrix", lambda size: {"name": matrix(int(500_000 * size))}, 0.01)
    for shape, held, suffix in (("edge-list", graph, ".csv"), ("matrix-market", stored, ".mtx")):
        yield Case("export", shape, held, fingerprint, assert_allclose, {"suffix": suffix}, write)


# The cases of a family are timed close together, and share their clusters.
FAMILIES = [*(list(_on(shape)) for shape in SHAPES), [*_generators(), *_transfers()]]
