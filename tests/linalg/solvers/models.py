"""Finite element systems from scikit-fem. Each gives A, b, and the field of each unknown."""

from functools import cache

import numpy as np
import scipy.sparse as sp
import skfem
from skfem.helpers import grad
from skfem.models import elasticity, general, poisson


def square(cells):
    points = np.linspace(0, 1, cells + 1)
    return skfem.MeshTri.init_tensor(points, points)


def held_plate(cells, conductivity=1.0):
    """K, f, the edge's unknowns, and 300 degrees for them."""
    basis = skfem.Basis(square(cells), skfem.ElementTriP1())
    K = conductivity * poisson.laplace.assemble(basis)
    return K, np.zeros(basis.N), basis.get_dofs().all(), np.full(basis.N, 300.0)


def _free(A, b, fields, held, values=None):
    A, b, _, free = skfem.condense(A, b, x=values, D=held)
    return sp.csr_array(A), b, fields[free]


@cache
def heat(cells=16, wind=0.0):
    basis = skfem.Basis(square(cells), skfem.ElementTriP1())
    drift = skfem.BilinearForm(lambda u, v, w: (grad(u)[0] + 0.5 * grad(u)[1]) * v)
    A = poisson.laplace.assemble(basis) + wind * drift.assemble(basis)
    return _free(A, poisson.unit_load.assemble(basis), np.zeros(basis.N, int), basis.get_dofs())


def convection(cells=16):
    return heat(cells, wind=1.5 * cells)


def _cantilever(cells):
    along, across = np.linspace(0, 5, 5 * cells + 1), np.linspace(0, 1, cells + 1)
    mesh = skfem.MeshQuad.init_tensor(along, across)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad1()))
    return basis, basis.get_dofs(lambda x: x[0] == 0)


@cache
def beam(cells=4, poisson_ratio=0.3):
    basis, root = _cantilever(cells)
    K = elasticity.linear_elasticity(*elasticity.lame_parameters(1, poisson_ratio)).assemble(basis)
    f = skfem.LinearForm(lambda v, w: -v[1]).assemble(basis)
    return _free(K, f, np.arange(basis.N) % 2, root)


def beam_motions(cells):
    basis, root = _cantilever(cells)
    upward, (x, y) = np.arange(basis.N) % 2, basis.doflocs
    return np.c_[1 - upward, upward, np.where(upward, x, -y)][basis.complement_dofs(root)]


@cache
def stokes(cells=5, viscosity=1.0):
    """A Taylor-Hood channel, driven by its inflow, which is not quite a parabola."""
    velocity = skfem.Basis(square(cells), skfem.ElementVector(skfem.ElementTriP2()))
    pressure = velocity.with_element(skfem.ElementTriP1())
    B = general.divergence.assemble(velocity, pressure)
    A = sp.block_array([[viscosity * poisson.vector_laplace.assemble(velocity), -B.T], [-B, None]])
    fields = np.r_[np.arange(velocity.N) % 2, np.full(pressure.N, 2)]
    values = np.zeros(len(fields))
    inflow = velocity.get_dofs(lambda x: x[0] == 0).all("u^1")
    y = velocity.doflocs[1, inflow]
    values[inflow] = y * y * (1 - y)
    walls = velocity.get_dofs(lambda x: (x[0] == 0) | (x[1] == 0) | (x[1] == 1)).all()
    return _free(A.tocsr(), np.zeros(len(fields)), fields, walls, values)
