"""Seeded inputs, made without the product so that peers get the very same."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import KDTree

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
        count = edge_factor << scale
        sources, targets = np.zeros((2, count), np.int32)
        for bit in range(scale):
            draw = random.random(count, np.float32)  # quadrants of 57, 19, 19 and 5 per cent
            sources |= (draw >= 0.76).astype(np.int32) << bit
            targets |= ((draw >= 0.57) & (draw < 0.76) | (draw >= 0.95)).astype(np.int32) << bit
        names = random.permutation(1 << scale)
        keys = np.sort((names[sources] << scale | names[targets])[sources != targets])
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
