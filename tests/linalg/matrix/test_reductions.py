import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.matrix.support import check, operands, wide

axes = st.sampled_from([0, 1, -1, None])
forms = pytest.mark.parametrize("form", [np.array, sp.csr_array])


def agree(ours, expected, rtol=0):
    if np.ndim(expected):
        check(ours, expected, rtol)
    else:
        np.testing.assert_allclose(ours, expected, rtol, strict=True)


@given(st.data(), axes)
def test_sums_means_and_extremes(ws, data, axis):
    matrix, array = data.draw(operands(ws))
    agree(matrix.sum(axis), wide(array).sum(axis))
    if array.size:
        agree(matrix.mean(axis), array.mean(axis), 1e-6)
        agree(matrix.max(axis), array.max(axis))
        agree((-abs(matrix.real)).max(axis), (-abs(wide(array.real))).max(axis))
        agree(matrix.min(axis), array.min(axis))


@given(st.data(), axes, st.sampled_from([None, 1, np.inf]))
def test_norms(ws, data, axis, order):
    matrix, array = data.draw(operands(ws))
    expected = np.linalg.norm(array, order, axis)
    agree(matrix.norm(order, axis), float(expected) if axis is None else expected, 1e-6)
    assert matrix.norm("max") == pytest.approx(abs(wide(array)).max(initial=0))


@forms
@pytest.mark.parametrize("scale", [1e300, 1e-300, 5e-324, np.float32(2**125)])
def test_norms_neither_overflow_nor_vanish(ws, form, scale):
    array = np.array([[3, 0, 4], [0, 0, 0]], type(scale)) * scale
    for block_size in (1, 3):
        matrix = ws.matrix(form(array), block_size)
        assert matrix.norm() / float(scale) == pytest.approx(5, rel=1e-15)
        assert matrix[0].norm(1) / float(scale) == pytest.approx(7, rel=1e-15)
        np.testing.assert_allclose(matrix.norm(axis=1).to_numpy(), [5 * scale, 0], 1e-15)


@forms
def test_infinity_and_nan_reach_the_result(ws, form):
    matrix = ws.matrix(form(np.array([[np.inf, 1], [np.nan, -np.inf]])), 1)
    check(matrix.norm(axis=1), np.array([np.inf, np.nan]))
    check(matrix.max(axis=0), np.array([np.nan, 1]))
    assert np.isnan([matrix.norm(), matrix.norm(1), matrix.sum()]).all()


@forms
@pytest.mark.parametrize("block_size", [1, 2])
def test_integer_sums_are_exact_or_refused(ws, form, block_size):
    matrix = ws.matrix(form(np.array([[2**62 + 1, 2**62], [2, -3]])), block_size)
    assert matrix.sum(axis=0).to_numpy().tolist() == [2**62 + 3, 2**62 - 3]
    with pytest.raises(OverflowError):
        matrix.sum(axis=1).persist()
    assert ws.matrix([-(2**63)]).norm(1) == 2.0**63


def test_float32_sums_do_not_stall(ws):
    array = np.vstack([np.full(2, 2**24), np.ones((1000, 2))]).astype(np.float32)
    check(ws.matrix(array).sum(axis=0), np.float32([2**24 + 1000] * 2))


@pytest.mark.parametrize("density", [None, 0.7])
def test_any_cluster_gives_the_same_bits(ws, three, density):
    def results(workspace):
        matrix = workspace.random((700, 90), density, distribution="normal", partitions=7)
        matrix = matrix.T.reblock(partitions=3).T
        return [*matrix.sum(0).to_numpy(), *matrix.norm(axis=1).to_numpy(), matrix.sum()]

    assert results(ws) == results(three)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda m: m.sum(axis=2), "no axis 2"),
        (lambda m: m[0].sum(axis=1), "no axis 1"),
        (lambda m: m.norm(3), "order"),
        (lambda m: m.norm(2), "hama.svd"),
        (lambda m: m[:0].max(axis=0), "no entries"),
        (lambda m: m[0].trace(), "only a matrix"),
    ],
)
def test_bad_settings_are_named(ws, operation, message):
    with pytest.raises(hama.InputError, match=message):
        operation(ws.identity(2))
