"""No choice of units, for rows or for unknowns, may hide a part of a system."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spl
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from skfem.helpers import dot

import hama_ops as hama
from tests.linalg.solvers import models
from tests.linalg.solvers.systems import failed, floating, noise, plate

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
POWERS = st.lists(st.integers(-20, 20), min_size=4, max_size=4).map(lambda p: 10.0 ** np.array(p))


def scaled(rows, matrix, columns):
    return sp.csr_array(sp.diags_array(rows) @ matrix @ sp.diags_array(columns))


def worst_error(x, expected, groups):
    """The largest relative error of a group of unknowns."""
    masks = [groups == group for group in set(groups)]
    return max(np.linalg.norm((x - expected)[m]) / np.linalg.norm(expected[m]) for m in masks)


@FORMS
@pytest.mark.parametrize(
    ("matrix", "b", "x"),
    [
        ([[1e10 + 1, -1, 0], [-1, 2, -1], [0, -1, 1e10 + 1]], [2e11, 0, 1e12], [20, 60, 100]),
        ([[1e9, 0, 1], [0, 1e9, 1], [1, 1, 0]], [1, 3, 0], [-1e-9, 1e-9, 2]),
    ],
    ids=["large rows", "small rows"],
)
def test_rows_of_other_sizes_hide_nothing(ws, form, matrix, b, x):
    A = ws.matrix(form(matrix))
    for guess in (None, [20, 0, 100], [1e-9, 3e-9, 0], [1e30, -1e30, 1e30]):
        np.testing.assert_allclose(hama.solve(A, b, x0=guess).x.to_numpy(), x, rtol=1e-7)


def test_a_linear_operators_large_rows_hide_nothing(ws):
    A = spl.aslinearoperator(np.array([[1e10 + 1, -1, 0], [-1, 2, -1], [0, -1, 1e10 + 1]]))
    x = hama.solve(A, ws.matrix([2e11, 0, 1e12])).x.to_numpy()
    np.testing.assert_allclose(x, [20, 60, 100], rtol=1e-7)


@pytest.mark.parametrize("guess", [None, 20.0])
def test_a_stiff_part_on_soft_supports_finds_its_place(ws, guess):
    P = 1e10
    tied = sp.csr_array([[P + 1, -1, 0, 0], [-1, P + 1, -P, 0], [0, -P, P + 1, -1], [0, 0, -1, 1]])
    for named in ({}, {"method": "cg", "preconditioner": "jacobi"}):
        x = hama.solve(ws.matrix(tied), [300 * P, 0, 0, 0], x0=guess and [guess] * 4, **named).x
        np.testing.assert_allclose(x.to_numpy(), 300, rtol=1e-4)

    basis = skfem.Basis(models.square(20), skfem.ElementTriP1())
    layers = skfem.BilinearForm(lambda u, v, w: 1e-8 ** (w.x[0] // 0.2 % 2) * dot(u.grad, v.grad))
    across = basis.doflocs[0]
    x = hama.solve(
        ws.matrix(layers.assemble(basis), partitions=2),
        np.zeros(basis.N),
        fixed=across % 1 == 0,
        values=300 - 200 * across,
        x0=guess and np.full(basis.N, guess),
    ).x.to_numpy()
    np.testing.assert_allclose(x[abs(across - 0.5) < 0.06], 200, rtol=1e-4)


@pytest.mark.parametrize("units", [1e-12, 1, 1e12])
def test_an_unbalanced_load_is_seen_in_any_units(ws, units):
    A = ws.matrix(sp.block_diag([units * plate(3), floating(3)]))
    b, constant = np.r_[np.full(9, units), np.arange(9.0) - 4], np.arange(18) // 9
    x = hama.solve(A, b, nullspace=constant).x.to_numpy()
    np.testing.assert_allclose(floating(3) @ x[9:], b[9:], atol=1e-6)
    failed(A, b + 0.01 * constant, nullspace=constant, match="b is incompatible")


@pytest.mark.parametrize("held_by", ["penalize", "1e30", "enforce"])
def test_a_plate_held_at_300_degrees_is_at_300(split, held_by):
    workspace, partitions = split
    K, f, edge, values = models.held_plate(12, 1e-9 if held_by == "enforce" else 1.0)
    if held_by == "1e30":
        springs = np.isin(np.arange(len(f)), edge) * 1e30
        A, b = K + sp.diags_array(springs), springs * values
    else:
        A, b = getattr(skfem, held_by)(K, f, x=values, D=edge)
    solution = hama.solve(workspace.matrix(A, partitions=partitions), b)
    np.testing.assert_allclose(solution.x.to_numpy(), 300, rtol=1e-6)
    assert solution.method != "sparse-lu"


@pytest.mark.parametrize("viscosity", [1e-20, 1e-6, 1, 1e6, 1e21])
@pytest.mark.parametrize("method", ["auto", "minres", "lu"])
def test_a_channel_flows_alike_at_any_viscosity(ws, viscosity, method):
    plain, load, fields = models.stokes()
    A, b, _ = models.stokes(viscosity=viscosity)
    x = hama.solve(ws.matrix(A, partitions=2), b, method=method).x.to_numpy()
    expected = spl.spsolve(plain.tocsc(), load) * np.where(fields == 2, viscosity, 1)
    assert worst_error(x, expected, fields) < 1e-5


@pytest.mark.parametrize("model", [models.heat, models.beam, models.convection, models.stokes])
@settings(max_examples=15)
@given(
    row_units=POWERS,
    units=POWERS,
    grouping=st.sampled_from(["ranges", "fields", "scattered"]),
    kind=st.sampled_from(["any", "any", "rows", "unknowns", "symmetric", "similar"]),
    partitions=st.integers(1, 3),
)
def test_groups_in_any_units_are_all_right(ws, model, row_units, units, grouping, kind, partitions):
    matrix, b, fields = model()
    size = len(b)
    groups = {
        "ranges": np.arange(size) * 4 // size,
        "fields": fields if fields.any() else np.arange(size) % 2,
        "scattered": np.random.default_rng(partitions).integers(4, size=size),
    }[grouping]
    units = np.ones(4) if kind == "rows" else units
    tied = {"unknowns": np.ones(4), "symmetric": units, "similar": 1 / units}
    rows, columns = tied.get(kind, row_units)[groups], units[groups]
    A = ws.matrix(scaled(rows, matrix, columns), partitions=partitions)
    x = hama.solve(A, rows * b).x.to_numpy() * columns
    assert worst_error(x, spl.spsolve(matrix.tocsc(), b), groups) < 1e-4


def test_a_source_that_fades_away_needs_no_further_digits(ws):
    matrix, b = plate(30) + 4 * sp.eye_array(900), np.eye(900)[0]
    _, count = spl.cg(matrix, b, rtol=1e-8, callback=(steps := []).append)
    assert count == 0
    assert hama.solve(ws.matrix(matrix), b, preconditioner="jacobi").iterations == len(steps)


@pytest.mark.parametrize("method", ["auto", "lu", "gmres"])
@FORMS
def test_unknowns_that_are_zero_are_found_in_any_units(ws, form, method):
    K, f, edge, values = models.held_plate(6)
    matrix, b = skfem.enforce(K, f + 1, x=0 * values, D=edge)
    units = np.where(np.arange(len(b)) < len(b) // 2, 1e15, 1e-15)
    A = ws.matrix(form(scaled(1 / units, matrix, units).toarray()))
    x = hama.solve(A, b / units, method=method, x0=1 / units).x.to_numpy() * units
    np.testing.assert_allclose(x, spl.spsolve(matrix.tocsc(), b), atol=1e-6)


@FORMS
def test_a_part_that_floats_is_singular_beside_one_that_is_held(ws, form):
    matrix = sp.block_diag([floating(4) * 0.3, [[1e30, -1], [-1, 2]]]).toarray()
    assert failed(ws.matrix(form(matrix)), np.r_[noise(16), 0, 1]).reason == "singular"


@pytest.mark.parametrize("method", ["lu", "cholesky", "qr"])
def test_a_direct_method_solves_whatever_the_guess(ws, method):
    matrix, b = plate(4).toarray(), noise(16)
    x = np.linalg.solve(matrix, b)
    found = hama.solve(ws.matrix(matrix), b, method=method, x0=x * (1 + 1e-9))
    np.testing.assert_allclose(found.x.to_numpy(), x, rtol=1e-12)


@FORMS
def test_a_large_symmetric_part_does_not_hide_a_skew_one(ws, form):
    A = ws.matrix(form(sp.block_diag([plate(3) * 1e20, plate(3, wind=0.5)]).toarray()))
    assert "not symmetric" in hama.solve(A, noise(18)).why
    with pytest.raises(hama.InputError, match="not symmetric"):
        hama.eigen(A, 2, "smallest")


def exact_fit(matrix, b):
    """From the normal equations, in fractions."""
    table = np.vectorize(Fraction)(np.c_[matrix, b])
    normal = table[:, :-1].T @ table
    for pivot in range(len(normal)):
        normal[pivot] /= normal[pivot, pivot]
        for row in set(range(len(normal))) - {pivot}:
            normal[row] -= normal[row, pivot] * normal[pivot]
    return normal[:, -1].astype(float)


@FORMS
@pytest.mark.parametrize("weight", [1e6, 1e20])
@pytest.mark.parametrize("kind", ["pinned", "constrained", "light", "wide"])
def test_heavy_rows_hide_no_part_of_a_fit(ws, form, kind, weight):
    matrix, b, weights = noise(20, 5), np.cos(np.arange(20)), np.r_[weight, weight, np.ones(18)]
    if kind == "pinned":
        matrix[:2] = np.eye(5)[:2]
    elif kind == "light":  # the last rows alone settle the last unknown
        matrix[:15, -1], weights = 0, np.r_[np.ones(15), np.full(5, 1 / weight)]
    elif kind == "wide":
        matrix, b, weights = matrix.T, b[:5], weights[:5]
    weighted = matrix * weights[:, None], b * weights
    expected = np.linalg.pinv(matrix) @ b if kind == "wide" else exact_fit(*weighted)
    solution = hama.solve(ws.matrix(form(weighted[0]), partitions=2), weighted[1])
    np.testing.assert_allclose(solution.x.to_numpy(), expected, rtol=1e-5)
    assert len(solution.history) == solution.iterations + 1


@pytest.mark.parametrize("which", ["smallest", "largest"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_eigenpairs_do_not_depend_on_units(ws, which, interleaved):
    K, M = plate(9), sp.csr_array(abs(plate(9)) + 4 * sp.eye_array(81))
    groups = np.arange(81) % 3 if interleaved else np.arange(81) // 27
    units = np.array([1e20, 1, 1e-20])[groups]
    stiffness, mass = (ws.matrix(scaled(units, each, units), partitions=2) for each in (K, M))
    pairs = hama.eigen(stiffness, 3, which, mass=mass)
    values = scipy.linalg.eigvalsh(K.toarray(), M.toarray())[:: 1 if which == "smallest" else -1]
    np.testing.assert_allclose(pairs.values, values[:3], rtol=1e-10)
    x = pairs.vectors.to_numpy() * units[:, None]
    np.testing.assert_allclose(K @ x, M @ x * pairs.values, atol=1e-7)
    np.testing.assert_allclose(x.T @ M @ x, np.eye(3), atol=1e-10)
