"""Matrices from arrays and generators, and back."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.matrix.support import check, dtypes, operands, sample


@given(st.data())
def test_any_matrix_comes_back_in_every_form(ws, data):
    matrix, array = data.draw(operands(ws))
    check(matrix, array)
    np.testing.assert_array_equal(matrix.to_numpy(), array, strict=True)
    np.testing.assert_array_equal(matrix.to_scipy().toarray(), array, strict=True)
    np.testing.assert_array_equal(matrix.head(3), array[:3, :3], strict=True)
    check(matrix.T.reblock(data.draw(st.integers(2, 9))), array.T)
    check(matrix.to_dense() if matrix.sparse else matrix.to_sparse(), array)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(ws, form):
    array = sample((6, 4))
    for kind in (sp.coo_array, sp.coo_matrix):
        matrix = ws.matrix(kind(array).asformat(form), block_size=4)
        assert matrix.sparse
        check(matrix, array)


def test_repeated_and_unsorted_entries_add_exactly(ws):
    check(ws.matrix(sp.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3]))), np.array([[2.0, 0, 5]]))
    with pytest.raises(hama.InputError, match="overflow"):
        ws.matrix(sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0]))))


def test_lists_views_and_odd_types(ws):
    array = sample((5, 6))
    check(ws.matrix([[1, 2], [3, 4]]), np.array([[1, 2], [3, 4]]))
    check(ws.matrix([1.5, 2]), np.array([1.5, 2]))
    check(ws.matrix(array[::-1, ::2].T, 2), array[::-1, ::2].T)
    check(ws.matrix(array.astype(">f8")), array)
    check(ws.matrix(array.astype(np.float16)), array.astype(np.float32))
    check(ws.matrix(sp.coo_array(array[0])), array[0])


def test_a_list_of_integers_loses_no_digit(ws):
    assert ws.matrix([[2**63 + 1, 1]])[0, 0] == np.uint64(2**63 + 1)
    with pytest.raises(hama.InputError, match="overflow"):
        ws.matrix([[2**63 + 1, -1]])


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_matrix_shares_no_memory_with_the_caller(ws, form):
    source = form(np.ones((2, 2)))
    matrix = ws.matrix(source)
    source *= 2
    matrix.to_numpy()[:] = 3
    matrix.to_scipy().data[:] = 4
    check(matrix, np.ones((2, 2)))


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        ([[1, 2], [3]], {}, "not a matrix"),
        (np.zeros((2, 2, 2)), {}, "3 dimensions"),
        ("absent.mtx", {}, "absent.mtx"),
        ([["a"]], {}, "holds bool"),
        (np.ma.masked_equal([1, 2], 2), {}, "masked"),
        ([1], {"block_size": 0}, "block_size"),
        ([1], {"partitions": 1.5}, "partitions"),
    ],
)
def test_bad_input_is_named(ws, value, options, message):
    with pytest.raises(hama.InputError, match=message):
        ws.matrix(value, **options)


def test_from_dask(split):
    ws, _ = split
    array = sample((7, 5))
    chunked = da.from_array(array, chunks=((3, 0, 4), (2, 3)))
    check(ws.matrix(chunked + 1), array + 1)
    check(ws.matrix(chunked[:, 0]), array[:, 0])
    check(ws.matrix(chunked[:0]), array[:0])
    matrix = ws.matrix(chunked.map_blocks(sp.csr_array, meta=sp.csr_array((0, 0))))
    assert matrix.sparse
    check(matrix, array)
    with pytest.raises(hama.InputError, match="unknown chunks"):
        ws.matrix(chunked[chunked[:, 0] > 0])


def test_to_dask(split):
    ws, partitions = split
    array = sample((9, 6), band=1)
    matrix = ws.matrix(array, 3, partitions)
    np.testing.assert_array_equal((2 * matrix).to_dask().compute(), 2 * array)
    np.testing.assert_array_equal(matrix[:, 1].to_dask().compute(), array[:, 1])
    np.testing.assert_array_equal(matrix.to_sparse().to_dask().compute().toarray(), array)
    check(ws.matrix(matrix.to_dask() + 1), array + 1)


def test_chunks_stay_on_the_workers_of_the_current_client(three, monkeypatch):
    array = sample((9, 6))
    with three.client.as_current():
        chunked = (three.matrix(array, 3) * 2).to_dask()
        monkeypatch.setattr(three.context.cluster, "gather", None)
        assert chunked.sum().compute() == 2 * array.sum()


def test_scipy_solvers_take_a_matrix(ws):
    x, failed = sla.cg(2 * ws.poisson(6, partitions=2), np.eye(6)[0] + np.eye(6)[5], rtol=1e-12)
    assert not failed
    np.testing.assert_allclose(x, 0.5)
    array, block = sample((4, 3), complex), sample((4, 2), complex, seed=1)
    operator = sla.aslinearoperator(ws.matrix(sp.csr_array(array), 2))
    np.testing.assert_array_equal(operator @ block[:3], array @ block[:3])
    np.testing.assert_array_equal(operator.H @ block, array.conj().T @ block)
    np.testing.assert_array_equal(operator.rmatvec(block[:, 0]), array.conj().T @ block[:, 0])


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(8, 40))
def test_poisson_is_scipys_laplacian(ws, sides, block_size):
    lines = [2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1) for side in sides]
    expected = lines[0]
    for line in lines[1:]:
        expected = sp.kronsum(line, expected)
    check(ws.poisson(sides, block_size=block_size), expected)


@given(st.integers(0, 9), dtypes)
def test_identity(ws, size, dtype):
    matrix = ws.identity(size, dtype=dtype, block_size=(4, 3))
    check(matrix, np.eye(size, dtype=dtype))
    assert matrix.nnz == size


@pytest.mark.parametrize("density", [None, 0.5])
@pytest.mark.parametrize(("distribution", "law"), [("uniform", "uniform"), ("normal", "norm")])
def test_random_depends_on_the_seed_alone(ws, three, density, distribution, law):
    def make(workspace, seed=5, **blocks):
        return workspace.random((500, 300), density, seed=seed, distribution=distribution, **blocks)

    array = make(ws).to_numpy()
    check(make(three, block_size=170, partitions=7), array)
    assert (make(ws, seed=6).to_numpy() != array).mean() > 0.7
    assert len(np.unique(array, axis=0)) == 500
    assert np.count_nonzero(array) / array.size == pytest.approx(density or 1, abs=0.005)
    assert scipy.stats.kstest(array[array != 0], law).pvalue > 0.001


def test_random_edges(ws):
    check(ws.random(5, seed=3, block_size=2), np.random.default_rng(3).random(5))
    assert ws.random((4, 5), 1, dtype="float32").nnz == 20
    assert ws.random((4, 5), 0).nnz == ws.random((0, 5), 0.5).nnz == 0
    assert ws.random((10**5, 2**31 - 1), 1e-11).nnz == pytest.approx(2147, rel=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ws: ws.random((2, 2), 1.5), "density"),
        (lambda ws: ws.random((2, -1)), "shape"),
        (lambda ws: ws.random((2, 2, 2)), "shape"),
        (lambda ws: ws.random(2, seed=-1), "seed"),
        (lambda ws: ws.random(2, dtype=int), "astype"),
        (lambda ws: ws.random(2, distribution="cauchy"), "uniform or normal"),
        (lambda ws: ws.poisson((10**4,) * 3), "at most"),
        (lambda ws: ws.poisson(3, dtype="uint8"), "holds -1"),
        (lambda ws: ws.identity(3, dtype="text"), "not a NumPy type"),
    ],
)
def test_bad_generator_settings_are_named(ws, make, message):
    with pytest.raises(hama.InputError, match=message):
        make(ws)


def test_repeats_that_scipy_has_not_noticed_are_added(ws):
    merged = sp.csr_array(([1.0, 2, 3], ([0, 0, 0], [0, 1, 2])))
    merged.indices = np.array([0, 0, 1], np.int32)
    assert (ws.matrix(merged) ** 2).to_numpy().tolist() == [[9, 9, 0]]
    with pytest.raises(OverflowError):
        ws.matrix(sp.coo_array((np.int8([100, 100]), ([0, 0],)), shape=(2,)))


def test_a_frame_of_mixed_integers_loses_no_digit(ws):
    frame = pd.DataFrame({"a": np.uint64([2**53 + 1]), "b": [-1]})
    assert ws.matrix(frame).to_numpy().tolist() == [[2**53 + 1, -1]]


def test_the_columns_of_no_rows_can_be_scaled(ws):
    assert ws.matrix(np.zeros((0, 3))).scale_columns([1, 2, 3]).to_numpy().shape == (0, 3)
