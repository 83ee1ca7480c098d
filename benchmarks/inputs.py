"""Seeded inputs, made without the product so that peers get the very same."""

from __future__ import annotations

import math
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.spatial import KDTree

from benchmarks.peers.graphs import rmat_draws
from benchmarks.peers.operands import Edges

CACHE = Path(__file__).parents[1] / "build" / "benchmarks"


def poisson(side: int) -> sp.csr_array:
    """The 7-point Laplacian on a cube."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = sp.csr_array(sp.kronsum(sp.kronsum(line, line), line, format="csr"))
    matrix.eliminate_zeros()
    return matrix


def rmat(scale: int, edge_factor: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets of a Graph500 R-MAT graph with shuffled ids, without loops or repeats."""
    path = CACHE / f"rmat-{scale}-{edge_factor}.npy"
    if not path.exists():
        random = np.random.default_rng(scale)
        sources, targets = rmat_draws(scale, edge_factor << scale, random)
        keys = np.sort(sources.astype(np.int64) << scale | targets)
        keys = random.permutation(keys[np.append(True, keys[1:] != keys[:-1])])
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as file:
            np.save(file, np.array([keys >> scale, keys & (1 << scale) - 1], np.int32))
        Path(file.name).replace(path)
    sources, targets = np.load(path)
    return sources, targets


def mesh(size: int, neighbours: int, mass: float) -> sp.csr_array:
    """Random points in a cube, with springs of random stiffness to the nearest, in band order."""
    random = np.random.default_rng(0)
    points = random.random((size, 3))
    nearest = KDTree(points).query(points, neighbours + 1, workers=-1)[1][:, 1:]
    where = np.arange(size, dtype=np.int32).repeat(neighbours), nearest.ravel().astype(np.int32)
    springs = sp.csr_array((random.uniform(0.1, 1, nearest.size), where), shape=(size, size))
    springs += springs.T
    matrix = sp.csr_array(sp.diags_array(springs.sum(axis=1) + mass) - springs)
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    return matrix[order][:, order].sorted_indices()


def power_law(size: float) -> tuple[np.ndarray, np.ndarray]:
    """R-MAT at scale 19: 335,000 vertices and 8 M edges."""
    return rmat(19 + round(math.log2(size)))


@lru_cache(1)
def planted(size: float) -> tuple[np.ndarray, np.ndarray]:
    """A million vertices in communities of 20 to 5000, and 8 M edges, a fifth of them across."""
    count, random = round(10**6 * size), np.random.default_rng(0)
    sizes = np.minimum(20 * (1 + random.pareto(1, count // 20)), 5000 * size**0.5).astype(int)
    ends = np.unique(np.append(0, np.minimum(sizes.cumsum(), count)))
    activity = 1 + np.minimum(random.pareto(2.5, count), 100)
    sources = np.arange(count).repeat(random.poisson(8.5 * activity / activity.mean()))
    group = np.searchsorted(ends, sources, "right")
    inside = random.integers(ends[group - 1], ends[group])
    across = random.permutation(sources)
    names = random.permutation(count)
    return names[sources], names[np.where(random.random(len(sources)) < 0.8, inside, across)]


@lru_cache(1)
def road(size: float) -> tuple[np.ndarray, np.ndarray]:
    """A million crossings of a lattice that lacks 30% of its streets and has a few diagonals.

    A tenth of the streets are one-way. Ids are near only within a town of about 1000 crossings.
    """
    side, random = round(1000 * size**0.5), np.random.default_rng(0)
    down, across = np.indices((side, side)) // 32
    town = random.permutation(side**2)[down * side + across]
    ids = np.argsort(np.argsort(town + random.random(town.shape), axis=None)).reshape(side, side)
    kinds = (
        (ids[:, :-1], ids[:, 1:], 0.7),
        (ids[:-1], ids[1:], 0.7),
        (ids[:-1, :-1], ids[1:, 1:], 0.03),
    )
    streets = np.hstack([np.stack([a, b])[:, random.random(a.shape) < p] for a, b, p in kinds])
    way = random.random(streets.shape[1])
    sources, targets = np.hstack([streets[:, way < 0.95], streets[::-1, way > 0.05]])
    return sources, targets


def as_edges(
    sources: np.ndarray, targets: np.ndarray, directed: bool, weighted: bool = False
) -> Edges:
    """In no order, without loops or repeats. Vertex 0 lies in the largest strong component."""
    random, used = (
        np.random.default_rng(0),
        np.bincount(np.append(sources, targets)[np.tile(sources != targets, 2)]) > 0,
    )
    ends = (np.cumsum(used) - 1)[np.stack([sources, targets])[:, sources != targets]]
    group = connected_components(Edges(*ends).csr, connection="strong")[1]
    names, start = np.arange(len(group)), np.argmax(group == np.bincount(group).argmax())
    names[[0, start]] = start, 0
    ends = names[ends if directed else np.sort(ends, axis=0)]
    keys = np.sort(ends[0] << 32 | ends[1])
    keys = random.permutation(keys[np.append(True, keys[1:] != keys[:-1])])
    weights = random.integers(1, 256, len(keys)).astype(float) if weighted else None
    return Edges((keys >> 32).astype(np.int32), keys.astype(np.int32), weights, directed)


def normal(shape: Any, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)


def scattered(rows: int, per_row: int, seed: int, columns: int | None = None) -> sp.csr_array:
    """Rows with entries in random columns. It is square by default."""
    random, count = np.random.default_rng(seed), rows * per_row
    indptr = np.arange(0, count + 1, per_row, dtype=np.int32)
    indices = random.integers(columns or rows, size=count, dtype=np.int32)
    matrix = sp.csr_array((random.random(count), indices, indptr), shape=(rows, columns or rows))
    matrix.sum_duplicates()
    return matrix


def chain(states: int) -> sp.csr_array:
    """A Markov chain, transposed: 10 steps a state, and 12 groups that leak at different rates."""
    random, sources = np.random.default_rng(0), np.arange(states, dtype=np.int32).repeat(10)
    group, targets = sources % 12, random.integers(states - 12, size=len(sources), dtype=np.int32)
    stays = random.random(len(sources)) > 0.02 + 0.03 * group
    targets[stays] += (group - targets % 12)[stays]
    return sp.csr_array((np.full(len(sources), 0.1), (targets, sources)), (states, states))


def spiked(shape: tuple[int, int]) -> np.ndarray:
    """Noise, and 20 directions that stand 1.2 to 3 times as high."""
    left, right = (np.linalg.qr(normal((side, 20), 1))[0] for side in shape)
    return normal(shape) + left * np.linspace(1.2, 3, 20) * np.sqrt(shape).sum() @ right.T


def ratings(size: float) -> sp.csr_array:
    """Stars in float32: 8 M draws of 200,000 users among 30,000 items, by taste and popularity."""
    random, users, items = (
        np.random.default_rng(0),
        round(200_000 * size),
        round(30_000 * size**0.5),
    )
    activity = random.lognormal(size=users)
    rows = np.arange(users, dtype=np.int32).repeat(
        1 + random.poisson(39 * activity / activity.mean())
    )
    popular = (items * random.random(len(rows)) ** 3).astype(np.int32)
    taste = np.where(random.random(len(rows)) < 0.5, rows % 40, popular % 40)
    columns = random.permutation(items).astype(np.int32)[(popular // 40 * 40 + taste) % items]
    matrix = sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (users, items))
    matrix.data[:] = random.integers(1, 6, matrix.nnz)
    return matrix


def blobs(count: int, width: int, dtype: Any) -> np.ndarray:
    """Points round 300 centres, in clouds that overlap."""
    random = np.random.default_rng(0)
    return (
        normal((300, width), 1)[random.integers(300, size=count)] + normal((count, width), 2)
    ).astype(dtype)
