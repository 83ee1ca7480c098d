"""Seeded linear systems of the kinds that engineers solve, made without the product."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay, KDTree


def diffusion(conductivity: np.ndarray, stretch: tuple[float, ...] = (1, 1, 1)) -> sp.csr_array:
    """Finite volumes on a grid, with harmonic means on the faces and zeros beyond its edges."""
    cells = np.arange(conductivity.size, dtype=np.int32).reshape(conductivity.shape)
    walls, links = np.zeros(conductivity.shape), []
    for axis, scale in zip(range(cells.ndim), stretch, strict=False):
        k, number, wall = (np.moveaxis(each, axis, 0) for each in (conductivity, cells, walls))
        wall[[0, -1]] += scale * k[[0, -1]]
        links.append((2 * scale / (1 / k[1:] + 1 / k[:-1]), number[1:], number[:-1]))
    values, *ends = (np.concatenate([a.ravel() for a in each]) for each in zip(*links, strict=True))
    half = sp.csr_array((values, ends), shape=(cells.size, cells.size))
    return _laplacian(half + half.T, walls.ravel())


def _laplacian(links: sp.csr_array, ground: np.ndarray | float) -> sp.csr_array:
    return sp.csr_array(sp.diags_array(links.sum(axis=1) + ground) - links)


def porous(side: int) -> sp.csr_array:
    """Each cell's permeability is log-normal, with a deviation of 2."""
    return diffusion(np.exp(2 * np.random.default_rng(0).standard_normal((side,) * 3)))


def convection(side: int) -> sp.csr_array:
    """Upwind differences, with a slanting wind at a cell Peclet number of 1."""
    behind = sp.eye_array(side) - sp.eye_array(side, k=-1)
    return sp.csr_array(diffusion(np.ones((side, side))) + sp.kronsum(behind, 0.5 * behind))


def beam(cells: int) -> tuple[sp.csr_array, np.ndarray]:
    """Trilinear bricks, 8 x 1 x 1 and clamped at one end; and the six rigid motions."""
    import skfem
    from skfem.models import elasticity

    brick = skfem.Basis(skfem.MeshHex(), skfem.ElementVector(skfem.ElementHex1()))
    form = elasticity.linear_elasticity(*elasticity.lame_parameters(1, 0.3))
    shape = 8 * cells + 1, cells + 1, cells + 1
    nodes = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    corners = [
        nodes[i : i + 8 * cells, j : j + cells, k : k + cells].ravel()
        for i, j, k in brick.mesh.p.T.astype(int)
    ]
    unknowns = (3 * np.transpose(corners)[..., None] + np.arange(3, dtype=np.int32)).reshape(-1, 24)
    stiffness = _assembled(unknowns, np.tile(form.assemble(brick).toarray().ravel(), len(unknowns)))
    points = np.indices(shape).reshape(3, -1).T
    motions = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
    motions += [np.cross(axis, points) for axis in np.eye(3)]
    free = slice(3 * shape[1] * shape[2], None)
    return stiffness[free, free], np.stack(motions, axis=-1).reshape(-1, 6)[free]


def tetrahedra(side: int) -> sp.csr_array:
    """Linear elements on the Delaunay mesh of a shaken grid, whose points come in no order."""
    random = np.random.default_rng(0)
    points = random.permutation(np.indices((side,) * 3).reshape(3, -1).T).astype(float)
    inner = np.flatnonzero(((points > 0) & (points < side - 1)).all(axis=1))
    points[inner] += random.uniform(-0.3, 0.3, (len(inner), 3))
    elements = Delaunay(points).simplices
    edges = points[elements[:, 1:]] - points[elements[:, :1]]
    volumes = abs(np.linalg.det(edges)) / 6
    solid = volumes > 1e-9
    slopes = np.linalg.inv(edges[solid]).mT
    slopes = np.concatenate([-slopes.sum(axis=1, keepdims=True), slopes], axis=1)
    stiffness = _assembled(elements[solid], slopes @ slopes.mT * volumes[solid, None, None])
    return stiffness[inner][:, inner].sorted_indices()


def _assembled(unknowns: np.ndarray, values: np.ndarray) -> sp.csr_array:
    count = unknowns.shape[1]
    where = unknowns.repeat(count, axis=1).ravel(), np.tile(unknowns, count).ravel()
    return sp.csr_array((values.ravel(), where))


def neighbours(size: int) -> sp.csr_array:
    """The Laplacian of points in a square with their six nearest, plus 1e-6, in no order."""
    points = np.random.default_rng(0).random((size, 2))
    nearest = KDTree(points).query(points, 7)[1][:, 1:].astype(np.int32)
    ends = np.arange(size, dtype=np.int32).repeat(6), nearest.ravel()
    links = sp.csr_array((np.ones(nearest.size), ends), shape=(size, size))
    return _laplacian(links.maximum(links.T), 1e-6)


def _box(cells: tuple[int, ...]) -> tuple[Any, Any]:
    """Multilinear elements on unit cells: the mass, and the integrals of du/dx_i times dv/dx_j."""

    def line(count: int, element: list[list[float]]) -> sp.csr_array:
        ends = [sp.eye_array(count, count + 1, k=k) for k in (0, 1)]
        return sum(element[a][b] * ends[a].T @ ends[b] for a in (0, 1) for b in (0, 1))

    forms = {
        (False, False): [[1 / 3, 1 / 6], [1 / 6, 1 / 3]],
        (True, False): [[-0.5, -0.5], [0.5, 0.5]],
        (False, True): [[-0.5, 0.5], [-0.5, 0.5]],
        (True, True): [[1, -1], [-1, 1]],
    }

    def integral(i: int, j: int) -> sp.csr_array:
        lines = [line(count, forms[axis == i, axis == j]) for axis, count in enumerate(cells)]
        return reduce(partial(sp.kron, format="csr"), lines)

    return integral(-1, -1), integral


def plate(size: float) -> tuple[Any, Any, None]:
    """A membrane that is held all round: K, M, and no motions."""
    cells = round(401 * size**0.5), round(501 * size**0.5)
    mass, integral = _box(cells)
    inner = np.flatnonzero(np.pad(np.ones((cells[0] - 1, cells[1] - 1)), 1))
    stiffness = integral(0, 0) + integral(1, 1)
    return stiffness[inner][:, inner], mass[inner][:, inner], None


def cantilever(size: float) -> tuple[Any, Any, np.ndarray]:
    """An elastic cantilever with a Poisson's ratio of 0.3: K, M, and its rigid motions."""
    cells = tuple(round(count * size ** (1 / 3)) for count in (100, 12, 15))
    (mass, integral), lame, shear = _box(cells), 0.3 / (1.3 * 0.4), 1 / 2.6
    laplacian = sum(integral(i, i) for i in range(3))
    stiffness = sum(
        sp.kron(
            lame * integral(i, j) + shear * (integral(j, i) + (i == j) * laplacian),
            sp.coo_array(([1.0], ([i], [j])), (3, 3)),
            "csr",
        )
        for i in range(3)
        for j in range(3)
    )
    points = np.indices([count + 1 for count in cells]).reshape(3, -1).T
    motions = [np.tile(axis, len(points)) for axis in np.eye(3)]
    motions += [np.cross(axis, points).ravel() for axis in np.eye(3)]
    free = slice(3 * (cells[1] + 1) * (cells[2] + 1), None)
    mass = sp.kron(mass, sp.eye_array(3), "csr")
    return stiffness[free, free], mass[free, free], np.column_stack(motions)[free]
