import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.solvers.systems import failed, fitting, line, noise, plate, residual, uneven
from tests.support import restarting

METHODS = ["cg", "minres", "gmres", "bicgstab", "lsqr"]


@pytest.mark.parametrize("method", METHODS)
def test_any_cluster_gives_the_same_bits(ws, three, method):
    matrix, b = fitting(method), noise(36, 2)
    here, there = (
        hama.solve(workspace.matrix(matrix, partitions=7), b, method=method, restart=40)
        for workspace in (ws, three)
    )
    assert here.history == there.history
    np.testing.assert_array_equal(here.x.to_numpy(), there.x.to_numpy())
    np.testing.assert_allclose(here.x.to_numpy(), np.linalg.solve(matrix.toarray(), b), atol=1e-5)


@pytest.mark.parametrize("preconditioner", [None, "jacobi"])
@pytest.mark.parametrize("method", ["cg", "minres"])
def test_histories_are_scipys(ws, method, preconditioner):
    matrix, b = uneven(plate(12)), noise(144)
    expected = [1.0]

    def note(x):
        expected.append(np.linalg.norm(b - matrix @ x) / np.linalg.norm(b))

    inverse = preconditioner and sp.diags_array(1 / matrix.diagonal())
    getattr(spl, method)(matrix, b, rtol=1e-13, M=inverse, callback=note)
    A = ws.matrix(matrix, partitions=3)
    history = hama.solve(A, b, method=method, preconditioner=preconditioner).history
    np.testing.assert_allclose(history[:30], expected[:30], rtol=1e-6)
    # The residual with scaled rows may need a little longer.
    first, last = (np.argmax(np.array(expected) <= goal) for goal in (1e-8, 1e-9))
    assert first - 1 <= len(history) - 1 <= last


def test_gmres_history_is_scipys_across_restarts(ws):
    matrix, b, expected = fitting("gmres", 8), noise(64), [1.0]
    spl.gmres(matrix, b, rtol=1e-8, restart=7, callback=expected.append, callback_type="pr_norm")
    A = ws.matrix(matrix, partitions=3)
    history = hama.solve(A, b, method="gmres", restart=7, preconditioner=None).history
    np.testing.assert_allclose(history[:40], expected[:40], rtol=1e-6)


@pytest.mark.parametrize("method", [*METHODS, "sparse-lu", "cholesky", "qr"])
@pytest.mark.parametrize(("a_scale", "b_scale"), [(1e-300, 1e-290), (1e290, 1e300), (1e40, 1e-200)])
def test_scale_does_not_matter(ws, method, a_scale, b_scale):
    matrix, b = fitting(method, 4), noise(16)
    x = hama.solve(ws.matrix(matrix * a_scale, partitions=2), b * b_scale, method=method).x
    expected = np.linalg.solve(matrix.toarray(), b)
    np.testing.assert_allclose(x.to_numpy() / (b_scale / a_scale), expected, atol=1e-6)


@pytest.mark.parametrize("method", [*METHODS, "sparse-lu", "cholesky"])
def test_each_right_hand_side_meets_the_tolerance_by_itself(ws, method):
    matrix = fitting(method)
    b = noise(36, 6) * [1, 1e-150, 1e150, 0, 1, 1]
    b[:, 4] = matrix @ np.eye(36)[0]
    guess = np.ones((36, 6)) * [0, 0, 0, 1, 0, 1]
    guess[0, 4] = 1  # already right
    x = hama.solve(ws.matrix(matrix, partitions=3), b, method=method, x0=guess).x.to_numpy()
    assert (np.linalg.norm(b - matrix @ x, axis=0) <= 1e-8 * np.linalg.norm(b, axis=0)).all()
    np.testing.assert_array_equal(x[:, 3:5], np.c_[np.zeros(36), guess[:, 4]])


def cost(workspace, A, b):
    with workspace.job("solve") as job:
        hama.solve(A, b)
    return job.report


def test_right_hand_sides_share_their_supersteps(ws):
    A, b = ws.matrix(plate(10), partitions=2), noise(100, 17)
    assert 0 < cost(ws, A, sp.csr_array(b)).supersteps <= cost(ws, A, b[:, 0]).supersteps + 3


def test_only_boundary_entries_are_sent(three, steady):
    short, long = (
        cost(three, three.matrix(line(size) + sp.eye_array(size), partitions=7), noise(size))
        for size in (700, 70_000)
    )
    short, long = (report.bytes_moved / report.supersteps for report in (short, long))
    assert long < 1.1 * short < 20_000  # a partition's share of the long vector is 80,000 bytes


@pytest.mark.parametrize("method", METHODS)
def test_a_solve_that_restarts_at_every_step_gives_the_same_bits(ws, method):
    matrix, b = fitting(method, 2), noise(4, 3)
    b[:, 1] = matrix @ np.ones(4)  # the guess solves this one
    b[:, 2] = matrix @ (1 + 2e-4 * b[:, 2])  # and nearly this one, which so leaves early
    settings = {"method": method, "rtol": 1e-4, "x0": np.ones((4, 3))}
    A = ws.matrix(matrix, partitions=2)
    whole = hama.solve(A, b, **settings)
    with restarting():
        resumed = hama.solve(A, b, **settings)
    assert resumed.history == whole.history
    np.testing.assert_array_equal(resumed.x.to_numpy(), whole.x.to_numpy())


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_higher_limit_goes_on_to_the_same_bits(ws, method):
    A, b = ws.matrix(fitting(method), partitions=2), noise(36, 2)
    whole = hama.solve(A, b, method=method, restart=20)
    failed(A, b, method=method, restart=20, max_iterations=7)
    with ws.job("solve") as job:
        resumed = hama.solve(A, b, method=method, restart=20)
    assert job.report.resumed is not None
    assert resumed.history == whole.history
    np.testing.assert_array_equal(resumed.x.to_numpy(), whole.x.to_numpy())


def test_bicgstab_solves_a_skew_system_with_a_sparse_b(ws):
    matrix, b = sp.csr_array(line(10, wind=1) - line(10)), np.eye(10)[0]
    assert residual(matrix, b, hama.solve(ws.matrix(matrix), b, method="bicgstab")) <= 1e-8


@given(
    size=st.integers(1, 25),
    width=st.integers(1, 4),
    partitions=st.integers(1, 5),
    kind=st.sampled_from(["definite", "negative", "symmetric", "general", "permuted"]),
    sparse=st.booleans(),
    dtype=st.sampled_from([np.float64, np.float32, np.int64, np.int8]),
    preconditioner=st.sampled_from(["auto", None, "block-jacobi", "block-jacobi-exact"]),
    seed=st.integers(0, 99),
)
def test_random_systems(ws, size, width, partitions, kind, sparse, dtype, preconditioner, seed):
    random = np.random.default_rng(seed)
    matrix = random.integers(-2, 3, (size, size)) * (random.random((size, size)) < 0.3)
    matrix = matrix if kind in ("general", "permuted") else matrix + matrix.T
    signs = {"definite": 1, "negative": -1}.get(kind) or random.choice([-1, 1], size)
    np.fill_diagonal(matrix, signs * (abs(matrix).sum(axis=1) + 1))
    matrix = (random.permutation(matrix) if kind == "permuted" else matrix).astype(dtype)
    b = random.standard_normal((size, width)).astype(np.float32)
    A = ws.matrix(sp.csr_array(matrix) if sparse else matrix, partitions=partitions)
    solution = hama.solve(A, b, preconditioner=preconditioner)
    single = dtype == np.float32
    assert solution.x.dtype == (np.float32 if single else np.float64)
    assert residual(matrix, b, solution) <= (1e-5 if single else 1e-8)
    if kind == "definite":
        assert solution.method == ("cg" if sparse else "cholesky")
