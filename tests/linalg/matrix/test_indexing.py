import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.matrix.support import check, operands, sample


def keys(size):
    masks = st.lists(st.booleans(), min_size=size, max_size=size).map(np.bool_)
    if not size:
        return st.slices(0) | masks
    positions = st.integers(-size, size - 1)
    return st.one_of(st.slices(size), positions, st.lists(positions, max_size=9), masks)


@settings(max_examples=100)
@given(st.data())
def test_any_index_means_what_it_does_in_numpy(ws, data):
    matrix, array = data.draw(operands(ws))
    key = tuple(data.draw(keys(side)) for side in array.shape)
    if not any(isinstance(part, int | slice) for part in key):
        key = np.ix_(*key)
    expected = array[key]
    if expected.ndim:
        assert matrix[key].sparse == (matrix.sparse and expected.ndim == 2)
        check(matrix[key], expected)
    else:
        np.testing.assert_array_equal(matrix[key], expected, strict=True)


@given(st.data(), st.integers(-9, 9))
def test_diagonals_and_traces(ws, data, offset):
    matrix, array = data.draw(operands(ws))
    check(matrix.diagonal(offset), array.diagonal(offset))
    assert matrix.trace(offset) == array.trace(offset)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_other_keys(split, form):
    ws, partitions = split
    array = sample((9, 7))
    matrix = ws.matrix(form(array), 4, partitions)
    pairs = [0, 8, 8, -3], [6, 0, 1, 2]
    for key in [2, (..., 1), [8, 0, 4], [], pairs, ([1], [2, 3]), np.s_[::-1, 1::2], ...]:
        check(matrix[key], array[key])
    check(matrix[matrix[:, 0] > 0], array[array[:, 0] > 0])
    for key in [np.s_[2:], np.s_[:, None], np.s_[None, ::2], [3, 3]]:
        check(matrix[1][key], array[1][key])
    assert matrix[1][np.int8(-1)] == array[1, -1]


def test_a_slice_computes_only_the_blocks_that_it_needs(ws):
    matrix = ws.poisson((1000, 1000, 100), partitions=4096)
    assert matrix[77_777_777, 77_777_778] == -1


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "no row 3"),
        ((0, -5), "no column -5"),
        (np.uint64([2**64 - 1]), "no row 18446744073709551615"),
        ((0, 0, 0), "too many"),
        ([True, False], "among 3 rows"),
        (np.ones((3, 4), bool), "among 3 rows"),
        (([0, 1], [0, 1, 2]), "np.ix_"),
        (1.0, "an index is"),
        ("a", "an index is"),
        (None, "an index is"),
        (slice(0, 2, 0), "step"),
    ],
)
def test_bad_keys_are_named(ws, key, message):
    with pytest.raises(hama.InputError, match=message):
        ws.matrix(np.ones((3, 4)))[key]


def test_out_of_range_is_an_index_error_and_there_is_no_iteration(ws):
    with pytest.raises(IndexError):
        ws.identity(2)[2]
    with pytest.raises(IndexError):
        ws.identity(2)[10**30]
    with pytest.raises(TypeError, match="not iterable"):
        list(ws.identity(2))
