import operator

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.matrix.support import check, dtypes, operands, sample, shapes, wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
reals = st.sampled_from(["float32", "float64"])


@settings(max_examples=80)
@given(st.data(), shapes, st.sampled_from([np.add, np.subtract, np.multiply, np.maximum, np.less]))
def test_two_operands_broadcast_as_in_numpy(ws, data, shape, ufunc):
    others = st.sampled_from([shape, shape, shape[1:], (shape[0], 1), (1, shape[1]), (1, 1)])
    pairs = [data.draw(operands(ws, shape)), data.draw(operands(ws, data.draw(others)))]
    (left, a), (right, b) = data.draw(st.permutations(pairs))
    if ufunc in (np.add, np.subtract, np.multiply) and np.result_type(a, b).kind in "biu":
        a, b = wide(a), wide(b)
    check(ufunc(left, right), ufunc(a, b))


@settings(max_examples=50)
@given(st.data(), st.sampled_from([np.sin, np.exp, np.sqrt, np.log, np.sign, np.abs, np.isnan]))
def test_ufuncs_keep_a_matrix_sparse_if_they_keep_zero(ws, data, ufunc):
    matrix, array = data.draw(operands(ws, dtype=reals | st.just("complex128")))
    assert ufunc(matrix).sparse == (matrix.sparse and ufunc(0.0) == 0)
    check(ufunc(matrix), ufunc(array), rtol=1e-6 if array.dtype.kind != "b" else 0)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_operators_with_numbers(ws, form, dtype):
    array = sample((4, 4), dtype, band=0)
    matrix = ws.matrix(form(array), 2)
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "ge", "eq", "ne"]:
        check(getattr(operator, name)(matrix, 2), getattr(operator, name)(array, 2))
    check(np.float64(1.5) - -matrix * np.int8(3), 1.5 + array * 3)
    check(~(matrix > 0) & (matrix != 0) | (matrix == 4), (array < 0) | (array == 4))
    check(matrix * 1j, array * 1j)


@pytest.mark.parametrize("left_form", [np.array, sp.csr_array])
@pytest.mark.parametrize("right_form", [np.array, sp.csr_array])
def test_infinity_and_nan_are_those_of_scipy(ws, left_form, right_form):
    values = np.array([0, 0, 2, np.inf, np.nan])
    a, b = left_form(np.tile(values, (5, 1))), right_form(np.tile(values, (5, 1)).T)
    left, right = ws.matrix(a, 2), ws.matrix(b, (2, 3))
    divides = [operator.truediv] * (left.sparse or not right.sparse)
    for operation in [operator.add, operator.sub, operator.mul, *divides]:
        expected = operation(a, b)
        assert operation(left, right).sparse == sp.issparse(expected)
        check(operation(left, right), expected)
    check(left * np.inf, a * np.inf)
    check(left / 0.0, a / np.float64(0))


def test_the_sign_of_zero_is_kept(ws):
    check(1 / -ws.matrix(np.zeros((2, 2)), 1), np.full((2, 2), -np.inf))


def test_numpy_and_scipy_operands_on_either_side(split):
    ws, partitions = split
    array = sample((8, 8))
    matrix, other = ws.matrix(array, partitions=partitions), sp.csr_array(array.T)
    check(other * matrix + array - (other + matrix), array.T * array - array.T)
    check(array[0] * matrix - array.tolist(), array[0] * array - array)
    check(matrix.to_sparse().scale_rows(array[1]), np.diag(array[1]) @ array)
    check(matrix.to_sparse().scale_columns(matrix[2]), array @ np.diag(array[2]))


@pytest.mark.parametrize(
    ("operation", "value", "result"),
    [
        (lambda a: a + a, np.int8(100), 200),
        (lambda a: a + a, True, 2),
        (lambda a: a - 2 * a, np.uint8(3), -3),
        (lambda a: a * a, np.int32(50000), 2_500_000_000),
        (lambda a: a + 1, np.uint64(2**64 - 2), 2**64 - 1),
        (lambda a: a - 1, np.uint64(2**63), 2**63 - 1),
        (lambda a: a**39, 3, 3**39),
        (lambda a: np.left_shift(a, 40), np.int8(3), 3 << 40),
        (lambda a: np.lcm(a, 99), np.int8(100), 9900),
        (abs, np.int8(-128), 128),
        (lambda a: a + a, 2**62, None),
        (lambda a: a + 1, 2**63 - 1, None),
        (lambda a: a * 2**64, 1, None),
        (lambda a: a * a, 2**32, None),
        (lambda a: a**40, 3, None),
        (lambda a: a // -1, -(2**63), None),
        (lambda a: np.left_shift(a, 64), 1, None),
        (abs, -(2**63), None),
        (operator.neg, -(2**63), None),
    ],
)
def test_integers_are_exact_or_refused(ws, operation, value, result):
    for form in (np.array, sp.csr_array):
        matrix = ws.matrix(form(np.array([[value]])))
        if result is None:
            with pytest.raises(OverflowError):
                operation(matrix).persist()
        else:
            assert operation(matrix).to_numpy().tolist() == [[result]]


@given(st.data(), dtypes)
def test_astype_and_parts(ws, data, dtype):
    matrix, array = data.draw(operands(ws))
    check(abs(matrix.real).astype(dtype), abs(wide(array.real)).astype(dtype))
    check(matrix.conj().imag, array.conj().imag if array.dtype != bool else array & False)


def test_astype_rounds_toward_zero_and_keeps_the_places(ws):
    matrix = ws.matrix(sp.csr_array([[0.5, -1.9, 255.9]]))
    assert matrix.astype(int).to_scipy().data.tolist() == [0, -1, 255]


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda m: m + np.ones((3, 2)), "cannot add 2 x 2 and 3 x 2"),
        (lambda m: m * "2", "got a str"),
        (lambda m: m // 0, "no integer result"),
        (lambda m: m % (m - 1), "no integer result"),
        (lambda m: m**-1, "no integer result"),
        (lambda m: (m / 2) & m, "not defined for float64 and int64"),
        (lambda m: (m * 100).astype("int8"), "range of int8"),
        (lambda m: (m * 2.0**61).astype("int64"), "range of int64"),
        (lambda m: (-m).astype("uint64"), "range of uint64"),
        (lambda m: (m * np.nan).astype(int), "NaN"),
        (lambda m: (m * 1j).astype(float), "complex"),
        (lambda m: sp.csr_matrix(np.eye(2)) * m, "ambiguous"),
        (lambda m: m.scale_rows([1, 2, 3]), "shapes do not fit"),
        (lambda m: m.scale_rows(m), "must be a vector"),
        (lambda m: bool(m == m), "neither true nor false"),
    ],
)
def test_what_has_no_right_answer_is_refused(ws, operation, message):
    with pytest.raises(hama.InputError, match=message):
        operation(ws.matrix([[1, 2], [3, 4]])).persist()


def test_a_large_sparse_matrix_is_not_filled_unasked(ws):
    with pytest.raises(hama.InputError, match="to_dense"):
        ws.identity(10**6) + 1


def test_numpy_functions_work_or_refuse(ws):
    array = sample((3, 3))
    matrix = ws.matrix(array)
    for function in (np.sum, np.max, np.trace, np.shape, np.iscomplexobj, np.linalg.norm):
        assert function(matrix) == pytest.approx(function(array))
    check(np.dot(array, np.transpose(matrix)), array @ array.T)
    check(np.min(matrix, axis=0), array.min(axis=0))
    for function in (np.cumsum, np.modf, np.add.reduce, lambda m: np.sin(m, out=array)):
        with pytest.raises(TypeError):
            function(matrix)


def test_integers_of_mixed_types_are_exact_or_refused(ws):
    odd = ws.matrix(np.array([2**53 + 1], np.uint64))
    assert (odd % ws.matrix([2])).to_numpy().tolist() == [1]
    assert np.maximum(odd, ws.matrix([-2])).to_numpy().tolist() == [2**53 + 1]
    assert (ws.matrix(np.int8([-1])) % 1000).to_numpy().tolist() == [999]
    for refused in (lambda: (odd + 2**63) % ws.matrix([2]), lambda: odd % 2**70):
        with pytest.raises(OverflowError):
            refused().to_numpy()


def test_scaling_keeps_an_edge_of_weight_zero(ws):
    matrix = ws.graph([0, 1], [1, 2], [0.0, 1.0]).to_matrix()
    for same in (matrix * 1, matrix / 1, abs(-matrix), matrix.astype("f4"), matrix.real):
        assert hama.sssp(same, 0).to_arrow()["distance"].to_pylist() == [0, 0, 1]
    assert (matrix > 0).nnz == 1


def test_a_dense_row_does_not_fill_a_large_sparse_matrix(ws):
    with pytest.raises(hama.InputError, match="to_dense"):
        ws.identity(10**5) - np.ones(10**5)
