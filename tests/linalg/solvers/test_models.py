"""What real models need: supports, null spaces, complex numbers, time steps and users' own code."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl
import skfem

import hama_ops as hama
from tests.linalg.solvers import models
from tests.linalg.solvers.systems import error, failed, floating, line, noise, plate, residual

FORMS = pytest.mark.parametrize(
    "form", [sp.csr_array.toarray, sp.csr_array], ids=["dense", "sparse"]
)


@FORMS
def test_fixed_unknowns_take_their_values(split, form):
    workspace, partitions = split
    K, f, edge, _ = models.held_plate(8)
    values, f = np.cos(np.arange(len(f))), f + 0.01
    expected = skfem.solve(*skfem.condense(K, f, x=values, D=edge))
    A, mask = (
        workspace.matrix(form(sp.csr_array(K)), partitions=partitions),
        np.isin(range(81), edge),
    )
    for fixed, given in ((edge[::-1], values[edge[::-1]]), (mask, values)):
        solution = hama.solve(A, f, fixed=fixed, values=given, x0=np.ones(81))
        assert solution.method in ("cg", "cholesky")
        np.testing.assert_allclose(solution.x.to_numpy(), expected, atol=1e-7)
        np.testing.assert_array_equal(solution.x.to_numpy()[edge], values[edge])


def test_labels_place_fixed_unknowns_and_their_values(ws):
    A = ws.matrix(line(3)).with_labels(["a", "b", "c"], ["a", "b", "c"])
    fixed, values = (
        ws.matrix(v).with_labels(["c", "a", "b"]) for v in ([True, False, False], [3, 9, 9])
    )
    x = hama.solve(A, np.zeros(3), fixed=fixed, values=values).x.to_numpy()
    np.testing.assert_allclose(x, [1, 2, 3])


def test_only_the_latest_supports_and_hierarchy_are_kept(ws):
    A, b = ws.matrix(floating(20)), noise(400) - noise(400).mean()
    first = weakref.ref(hama.amg(A, fixed=[0]).parts[0])
    hama.solve(A, b, fixed=[1], preconditioner="amg")
    gc.collect()
    assert first() is None
    step = hama.factorized(A, nullspace=np.ones(400), preconditioner="amg")
    step(b)
    with ws.job("step") as job:
        step(b)
    assert not any("multigrid" in stage for stage in job.report.stages)


def test_one_value_serves_all_fixed_unknowns_and_all_loads(ws):
    K, f, edge, _ = models.held_plate(20)
    A = ws.matrix(K, partitions=2)
    M = hama.amg(A, fixed=edge)
    x = hama.solve(A, np.c_[f, f], fixed=edge, values=300, preconditioner=M).x.to_numpy()
    np.testing.assert_allclose(x, 300, rtol=1e-6)
    x = hama.solve(ws.matrix([[0, 1], [1, 2]]), [9, 4], fixed=[0]).x.to_numpy()
    np.testing.assert_allclose(x, [0, 2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": [4]}, "from 0 to 3"),
        ({"fixed": [0.5]}, "whole numbers"),
        ({"fixed": [1, 0, 0, 1]}, "looks like a mask"),
        ({"values": 1}, "values needs fixed"),
        ({"fixed": [0, 1], "values": [1, 2, 3]}, "one for each of the 2"),
        ({"fixed": [0, 0], "values": [1, 2]}, "twice"),
        ({"fixed": [0], "values": np.nan}, "values holds NaN"),
        ({"nullspace": np.ones(4)}, "use near_nullspace"),
        ({"nullspace": np.ones((4, 2))}, "independent"),
        ({"atol": -1}, "atol must be"),
        ({"preconditioner": np.eye(3)}, "of A's shape"),
        ({"preconditioner": abs}, "preconditioner must be"),
    ],
)
def test_bad_settings_are_named(ws, settings, message):
    with pytest.raises(hama.InputError, match=message):
        hama.solve(ws.matrix(line(4)), np.ones(4), **settings)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("settings", [{}, {"preconditioner": "amg"}])
def test_x_is_at_right_angles_to_the_null_space(split, settings):
    workspace, partitions = split
    matrix, b = floating(20), noise(400)
    A, expected = (
        workspace.matrix(matrix, partitions=partitions),
        np.linalg.pinv(matrix.toarray()) @ b,
    )
    solution = hama.solve(A, b - b.mean(), nullspace=np.ones(400), x0=np.ones(400), **settings)
    np.testing.assert_allclose(solution.x.to_numpy(), expected, atol=1e-6)
    result = failed(A, b, nullspace=np.ones(400), match="b is incompatible", **settings)
    np.testing.assert_allclose(result.x.to_numpy(), expected, atol=1e-6)
    assert result.residual == pytest.approx(residual(matrix, b, result))


def test_an_absolute_tolerance_ends_a_solve_sooner(ws):
    matrix, b = plate(12), 1e5 * noise(144)
    A = ws.matrix(matrix)
    loose = hama.solve(A, b, atol=10.0)
    assert 1 < np.linalg.norm(b - matrix @ loose.x.to_numpy()) <= 10
    assert hama.solve(A, b, atol=1e7).iterations == 0
    assert hama.solve(A, b, atol=1e-30).iterations == hama.solve(A, b).iterations


def waves(kind):
    turn = sp.diags_array(np.exp(1j * noise(100)))
    return sp.csr_array(
        {
            "hermitian": turn @ plate(10) @ turn.conj(),
            "damped": plate(10) - (0.5 - 0.2j) * sp.eye_array(100),
            "imaginary": 1j * plate(10, wind=0.3),
            "real": plate(10),
        }[kind]
    )


@FORMS
@pytest.mark.parametrize("kind", ["hermitian", "damped", "imaginary", "real"])
def test_complex_systems(ws, form, kind):
    matrix, b = waves(kind), noise(100, 2) + 1j * np.cos(noise(100, 2))
    solution = hama.solve(ws.matrix(form(matrix), partitions=3), b, x0=b)
    assert solution.x.dtype == complex
    assert (solution.method in ("cg", "cholesky")) == (kind in ("hermitian", "real"))
    np.testing.assert_allclose(solution.x.to_numpy(), spl.spsolve(matrix.tocsc(), b), atol=1e-6)
    assert solution.residual == pytest.approx(
        (
            np.linalg.norm(b - matrix @ solution.x.to_numpy(), axis=0) / np.linalg.norm(b, axis=0)
        ).max(),
        abs=1e-12,
    )


def test_complex_systems_take_the_other_settings(three):
    matrix, b = sp.csr_array(plate(30) + 0.01j * sp.eye_array(900)), noise(900)
    A = three.matrix(matrix, partitions=7)
    solution = hama.solve(A, b, preconditioner=hama.amg(A))
    assert solution.iterations < 20
    np.testing.assert_allclose(
        solution.x.to_numpy(), spl.spsolve(matrix.tocsc(), b + 0j), atol=1e-6
    )
    x = hama.solve(A, b, fixed=[3], values=2j, preconditioner="amg").x.to_numpy()
    assert x[3] == 2j
    assert np.flatnonzero(abs(b - matrix @ x) > 1e-6).tolist() == [3]


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_complex_least_squares(ws, shape):
    matrix, b = noise(*shape) + 1j * np.cos(noise(*shape)), np.arange(shape[0]) + 1j
    x = hama.solve(ws.matrix(matrix, partitions=2), b).x.to_numpy()
    np.testing.assert_allclose(x, np.linalg.lstsq(matrix, b)[0], atol=1e-7)


def test_time_steps_reuse_their_factors(split):
    workspace, partitions = split
    matrix, mass = (
        sp.csr_array(plate(12) + sp.eye_array(144)),
        sp.eye_array(144, format="csr") * 0.9,
    )
    step = hama.factorized(workspace.matrix(matrix, partitions=partitions))
    M, reference = workspace.matrix(mass, partitions=partitions), spl.factorized(matrix.tocsc())
    x, expected = step(noise(144)), reference(noise(144))
    with workspace.job("steps") as job:
        for _ in range(5):
            x, expected = step(M @ x + 1), reference(mass @ expected + 1)
    assert set(job.report.stages) == {"substitute"}
    np.testing.assert_allclose(x.to_numpy(), expected, rtol=1e-12)
    np.testing.assert_allclose(step(noise(144, 3)).to_numpy(), reference(noise(144, 3)), rtol=1e-9)


def test_a_step_is_checked_as_any_solve(ws):
    step = hama.factorized(ws.matrix(0.3 * floating(5)))
    with pytest.raises(hama.NotConverged, match="singular"):
        step(noise(25))
    with pytest.raises(hama.InputError, match="b holds NaN"):
        hama.factorized(ws.matrix(plate(5)))(np.full(25, np.nan))
    K, f, edge, _ = models.held_plate(6)
    for preconditioner in ("auto", "amg"):
        step = hama.factorized(ws.matrix(K), fixed=edge, preconditioner=preconditioner)
        for value in (1.0, 300.0):
            np.testing.assert_allclose(step(f, values=value).to_numpy(), value, rtol=1e-6)


def chain(rows, x):
    """The rows of `line`."""
    padded = np.r_[x[rows.start - 1] if rows.start else 0, x[rows], x[rows.stop :][:1], 0]
    return (2 * padded[1:-1] - padded[:-2] - padded[2:])[: rows.stop - rows.start]


def neighbours(rows):
    return np.clip([rows.start - 1, rows.stop], 0, 59)


def test_an_operator_may_be_a_function_of_each_partition(split):
    workspace, partitions = split
    A, b = hama.MatrixFree(chain, 60, neighbours, partitions), workspace.matrix(noise(60))
    solution = hama.solve(A, b)
    assert (solution.method, solution.preconditioner) == ("cg", None)
    assert error(line(60), noise(60), solution) < 1e-6
    M = hama.block_jacobi(workspace.matrix(line(60), partitions=partitions), exact=True)
    assert hama.solve(A, b, preconditioner=M).iterations <= 2 * partitions


def test_scipys_linear_operators_serve_as_a_and_as_its_preconditioner(split):
    workspace, partitions = split
    matrix, b = plate(8, wind=0.4), workspace.matrix(noise(64, 2))
    inverse = np.linalg.inv(matrix.toarray())
    A = workspace.matrix(matrix, partitions=partitions)
    assert error(matrix, noise(64, 2), hama.solve(spl.aslinearoperator(matrix), b)) < 1e-6
    for M in (spl.aslinearoperator(inverse), inverse):
        solution = hama.solve(A, b, preconditioner=M)
        assert (solution.iterations, solution.preconditioner) == (1, "custom")
        assert error(matrix, noise(64, 2), solution) < 1e-10


def test_superlu_needs_no_pickle_in_this_process(ws):
    matrix = plate(8)
    M = spl.LinearOperator(matrix.shape, spl.splu(matrix.tocsc()).solve)
    assert hama.solve(ws.matrix(matrix, partitions=2), noise(64), preconditioner=M).iterations == 1


def test_a_block_may_be_solved_by_a_function_of_the_users(split):
    workspace, partitions = split
    A, b = workspace.matrix(plate(12), partitions=partitions), noise(144)
    own = hama.block_jacobi(A, setup=lambda block: spl.splu(block.tocsc()).solve)
    ours, theirs = (hama.solve(A, b, preconditioner=M) for M in (own, "block-jacobi-exact"))
    assert ours.iterations == theirs.iterations
    assert error(plate(12), b, ours) < 1e-6


def test_a_failure_in_users_code_names_it(ws):
    with pytest.raises(hama.InputError, match="product must give 5 real numbers"):
        hama.solve(hama.MatrixFree(lambda rows, x: x[:2], 5), ws.matrix(np.ones(5)))
    with pytest.raises(hama.ProgramError, match="ZeroDivisionError"):
        hama.solve(hama.MatrixFree(lambda rows, x: 1 / 0, 5), ws.matrix(np.ones(5)))


def test_an_unstable_preconditioner_is_not_taken_for_a_singular_matrix(ws):
    M = sp.diags_array(np.r_[1e25, np.ones(63)])
    result = failed(
        ws.matrix(plate(8, wind=0.3)), noise(64), method="gmres", preconditioner=M, match="unstable"
    )
    assert result.reason == "breakdown"


@pytest.mark.parametrize("method", ["cg", "minres"])
def test_a_preconditioner_that_is_not_positive_is_named(ws, method):
    failed(
        ws.matrix(plate(4)),
        noise(16),
        method=method,
        preconditioner=-np.eye(16),
        match="not positive",
    )


def test_incomplete_factors_beat_jacobi_where_they_would_be_unstable(ws):
    winds = plate(40, wind=6)
    for matrix, method in ((models.beam(8, poisson_ratio=0.49)[0], "cg"), (winds, "gmres")):
        A, b = ws.matrix(matrix, partitions=2), noise(matrix.shape[0])
        plain, incomplete = (
            hama.solve(A, b, method=method, preconditioner=M) for M in ("jacobi", "block-jacobi")
        )
        assert incomplete.iterations < 0.7 * plain.iterations
        assert error(matrix, b, incomplete) < 1e-5


def bar(elements):
    ends = np.stack([elements, elements + 1], axis=1)
    return ends[:, :, None], ends[:, None, :], [[1.0, -1], [-1, 1]]


def test_a_matrix_is_assembled_on_the_workers(split):
    workspace, partitions = split
    pieces = np.array_split(np.arange(29), 5)
    K = workspace.assemble(bar, pieces, shape=(30, 30), partitions=partitions)
    np.testing.assert_array_equal(K.to_numpy(), line(30).toarray() - np.diag([1, *[0] * 28, 1]))
    f = workspace.assemble(lambda e: (np.r_[e, e + 1], 0.5), pieces, shape=30)
    np.testing.assert_array_equal(f.to_numpy(), [0.5, *[1] * 28, 0.5])


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda piece: ([piece], [0], [1.0]), hama.InputError, "piece 1 gave a row .* 0 to 2"),
        (lambda piece: ([0], [0.5], [1.0]), hama.InputError, "gave a column"),
        (lambda piece: ([0, 1], [0, 1, 2], 1), hama.InputError, "shapes that differ"),
        (lambda piece: None, hama.InputError, "rows, columns and values"),
        (lambda piece: ([0], [0], [1 / piece]), hama.ProgramError, "on piece 0"),
    ],
)
def test_a_bad_piece_is_named(ws, function, kind, message):
    with pytest.raises(kind, match=message):
        ws.assemble(function, [0, 3], shape=(3, 3))
