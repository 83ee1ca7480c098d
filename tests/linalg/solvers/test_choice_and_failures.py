import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.linalg.solvers import refinement
from tests.linalg.solvers.systems import failed, floating, indefinite, line, noise, plate, residual

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
SMALL = [[4, 1], [1, 3]]


@pytest.mark.parametrize(
    ("matrix", "method", "words"),
    [
        (plate(5), "cg", "sparse and symmetric, with a positive diagonal"),
        (-plate(5), "minres", "not positive definite"),
        (indefinite(5), "minres", "cg failed after"),
        (plate(5, wind=0.3), "bicgstab", "sparse and not symmetric"),
        (plate(5).toarray(), "cholesky", "dense and symmetric"),
        (indefinite(5).toarray(), "lu", "cholesky failed"),
        (plate(5, wind=0.3).toarray(), "lu", "dense and not symmetric"),
    ],
)
def test_auto_says_what_it_chose_and_why(split, matrix, method, words):
    workspace, partitions = split
    solution = hama.solve(workspace.matrix(matrix, partitions=partitions), b := noise(25))
    assert (solution.method, solution.converged) == (method, True)
    assert words in solution.why
    assert residual(matrix, b, solution) <= 1e-8


@FORMS
def test_a_zero_residual_takes_no_iteration(ws, form):
    A = ws.matrix(form(SMALL))
    for b, guess, x in (([0, 0], None, 0), ([0, 0], [1, 1], 0), ([5, 4], [1, 1], 1)):
        solution = hama.solve(A, b, x0=guess)
        assert (solution.iterations, solution.residual) == (0, 0)
        assert solution.x.to_numpy().tolist() == [x, x]


@FORMS
def test_a_matrix_that_is_not_symmetric_gets_another_method(ws, form):
    A = ws.matrix(form([[2, 3], [0, 1]]))
    np.testing.assert_allclose(hama.solve(A, [5, 1]).x.to_numpy(), [1, 1])
    for method in ("cg", "minres", "cholesky"):
        with pytest.raises(hama.InputError, match="A is not symmetric"):
            hama.solve(A, [5, 1], method=method)


@FORMS
def test_a_huge_diagonal_entry_does_not_hide_a_skew_part(ws, form):
    matrix = plate(4, wind=0.5).toarray()
    matrix[0, 0] = 1e30
    solution = hama.solve(ws.matrix(form(matrix)), b := noise(16))
    assert "not symmetric" in solution.why
    assert residual(matrix, b, solution) <= 1e-8


@FORMS
def test_rounding_does_not_make_a_matrix_skew(ws, form):
    basis = np.linalg.qr(noise(40, 40))[0]
    for values in (np.ones(40), np.geomspace(1, 1e4, 40)):
        A = ws.matrix(form((basis * values) @ basis.T), partitions=3)
        assert hama.solve(A, noise(40)).method in ("cg", "cholesky")


@FORMS
def test_pivots_are_sought_across_blocks(ws, form):
    matrix = np.kron([[1e-18, 1], [1, 1]], np.eye(2))
    x = hama.solve(ws.matrix(form(matrix), block_size=2), [1, 2, 3, 4]).x
    np.testing.assert_allclose(x.to_numpy(), [2, 2, 1, 2])


@pytest.mark.parametrize("method", ["cramer", "lu", "sparse-lu", "qr", "GMRES"])
@FORMS
def test_a_method_can_be_named(ws, form, method):
    solution = hama.solve(ws.matrix(form([[2, 3], [0, 1]])), [5, 1], method=method)
    np.testing.assert_allclose(solution.x.to_numpy(), [1, 1])
    assert solution.why == "it was asked for"


@FORMS
def test_single_precision_claims_no_more_than_it_has(ws, form):
    matrix, b = line(1000).toarray().astype(np.float32), np.full(1000, 0.7, np.float32)
    result = failed(ws.matrix(form(matrix)), b, rtol=1e-5, match="raise rtol")
    assert result.reason == "stagnation"
    assert result.method in ("sparse-lu", "cholesky")
    assert result.x.dtype == np.float32
    assert result.residual == pytest.approx(residual(matrix, b, result), rel=1e-5)


@pytest.mark.parametrize("method", ["auto", "cg", "minres", "gmres", "lu"])
@FORMS
def test_b_outside_the_range_is_named(ws, form, method):
    result = failed(ws.matrix(form(np.diag([1.0, 0.0]))), [1, 1], method=method)
    assert result.reason == "singular"
    assert np.isfinite(result.x.to_numpy()).all()


@pytest.mark.parametrize("b", [[1, 0, 0], [1, 2, 4], [0, 1, 0]])
@FORMS
def test_a_huge_x_is_no_solution_of_a_singular_system(ws, form, b):
    for step in (1, 0.1):
        assert (
            failed(ws.matrix(form(np.arange(1, 10).reshape(3, 3) * step)), b).reason == "singular"
        )


@FORMS
def test_a_singular_system_is_solved_if_it_can_be(ws, form):
    matrix, b = floating(8).toarray(), noise(64)
    A = ws.matrix(form(matrix), partitions=3)
    assert residual(matrix, b - b.mean(), hama.solve(A, b - b.mean())) <= 1e-8
    assert failed(A, b).reason == failed(A, np.ones(64)).reason == "singular"
    assert failed(ws.matrix(form(np.zeros((3, 3)))), [1, 2, 3]).reason == "singular"


@pytest.mark.parametrize("method", ["cg", "minres"])
@pytest.mark.parametrize("preconditioner", ["jacobi", None, "block-jacobi"])
def test_an_iteration_soon_sees_that_a_matrix_is_singular(ws, method, preconditioner):
    result = failed(
        ws.matrix(floating(40)), noise(1600), method=method, preconditioner=preconditioner
    )
    assert result.reason == "singular"
    assert result.iterations < 800


@pytest.mark.parametrize("method", ["cg", "cholesky"])
def test_an_indefinite_matrix_is_named(ws, method):
    assert failed(ws.matrix(indefinite(5)), noise(25), method=method).reason == "indefinite"


def test_an_x_that_is_out_of_range_is_a_breakdown(ws):
    assert failed(ws.matrix(plate(3) * 1e-300), noise(9) * 1e300).reason == "breakdown"


@pytest.mark.parametrize("method", ["auto", "minres", "gmres", "bicgstab", "lsqr"])
def test_the_users_limit_ends_a_solve_which_can_go_on(ws, method):
    matrix, b = plate(8), noise(64)
    A = ws.matrix(matrix, partitions=2)
    result = failed(A, b, method=method, max_iterations=5, match="raise max_iterations")
    assert (result.reason, result.iterations) == ("iteration limit", 5)
    assert result.residual == pytest.approx(residual(matrix, b, result))
    rest = hama.solve(A, b, method=method, x0=result.x)
    assert rest.history[0] == pytest.approx(result.history[-1])
    assert failed(A, b, method=method, max_iterations=0).iterations == 0


def cycle(size):
    """No Krylov method gains anything on it in fewer than `size` steps."""
    return sp.csr_array(sp.eye_array(size, format="csr")[np.roll(np.arange(size), 1)])


def test_a_hopeless_iteration_soon_gives_way_to_sparse_lu(ws):
    A, b = ws.matrix(cycle(10_000), partitions=2), noise(10_000)
    solution = hama.solve(A, b, preconditioner="jacobi")
    assert solution.method == "sparse-lu"
    assert int(solution.why.split("failed after ")[1].split()[0]) <= 600
    np.testing.assert_array_equal(solution.x.to_numpy(), np.roll(b, -1))


def test_factors_that_might_not_fit_are_not_made(ws, monkeypatch):
    monkeypatch.setattr(refinement, "entry_budget", lambda A: 300)
    A, b = ws.matrix(cycle(200)), np.eye(200)[0]
    result = failed(A, b)
    assert "sparse-lu was left out" in result.why
    assert "gmres failed" in result.why
    with pytest.raises(hama.InputError, match="memory: use an iterative method"):
        hama.solve(A, b, method="lu")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [[1, np.nan], [0, 1]]}, "A holds NaN"),
        ({"A": sp.csr_array([[np.inf, 0], [0, 1]])}, "A holds NaN"),
        ({"b": [1, np.nan]}, "b holds NaN"),
        ({"b": [1, np.inf], "method": "cg"}, "b holds NaN"),
        ({"b": [1, np.inf], "method": "qr"}, "b holds NaN"),
        ({"b": [1, np.nan], "method": "sparse-lu"}, "b holds NaN"),
        ({"x0": [1, np.nan]}, "x0 holds NaN"),
        ({"x0": [1, np.nan], "method": "cg"}, "x0 holds NaN"),
        ({"b": [1, 2, 3]}, "the matrix is 2 x 2, and b is a vector of 3"),
        ({"x0": [1]}, "x0 is a vector of 1"),
        ({"x0": np.ones((2, 2))}, "b is a vector of 2, and x0 is 2 x 2"),
        ({"b": np.ones((2, 0))}, "b must have a column"),
        ({"A": [1, 2]}, "A must be a matrix"),
        ({"A": np.ones((2, 3)), "method": "gmres"}, "needs a square matrix"),
        ({"A": np.eye(2) * 1j, "b": [1, np.nan]}, "b holds NaN"),
        ({"method": "qmr"}, "method must be one of auto, cg"),
        ({"preconditioner": "ilu"}, "preconditioner must be one of"),
        ({"method": "lu", "preconditioner": "jacobi"}, "takes no preconditioner"),
        ({"method": "lsqr", "preconditioner": "block-jacobi"}, "least squares takes"),
        ({"rtol": 0}, "rtol must be"),
        ({"max_iterations": -1}, "max_iterations must be"),
        ({"restart": 0}, "restart must be"),
    ],
)
def test_bad_input_is_named(ws, change, message):
    given = {"A": SMALL, "b": [1, 2]} | change
    with pytest.raises(hama.InputError, match=message):
        hama.solve(ws.matrix(given.pop("A")), **given)


def test_nan_in_one_partition_stops_them_all(three):
    b = np.ones(25)
    b[-1] = np.nan
    with pytest.raises(hama.InputError, match="b holds NaN"):
        hama.solve(three.matrix(plate(5), partitions=7), b)


@FORMS
def test_labels_put_b_in_order_and_name_x(ws, form):
    A = ws.matrix(form([[2, 3], [0, 1]])).with_labels(["top", "foot"], ["u", "v"])
    x = hama.solve(A, ws.matrix([1, 8]).with_labels(["foot", "top"])).x
    np.testing.assert_allclose(x.to_numpy(), [2.5, 1])
    assert x.labels[0].to_pylist() == ["u", "v"]
