import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama


def test_blocks_join_as_in_scipy(split):
    workspace, partitions = split
    random = np.random.default_rng(1)
    A, B = sp.random_array((20, 20), density=0.2, rng=random), random.integers(-3, 3, (9, 20))
    top, side = workspace.matrix(A, partitions=partitions), workspace.matrix(B, block_size=4)
    joined = hama.block_array([[top, side.T], [side, None]])
    assert joined.sparse
    expected = sp.block_array([[A, B.T], [B, None]]).toarray()
    np.testing.assert_array_equal(joined.to_numpy(), expected)
    stacked = hama.block_array([[side], [B]])
    assert not stacked.sparse
    np.testing.assert_array_equal(stacked.to_numpy(), np.r_[B, B])


def test_a_vector_becomes_a_diagonal(split):
    workspace, partitions = split
    values = np.r_[np.zeros(8), np.arange(12.0)]
    matrix = hama.diags(workspace.matrix(values, partitions=partitions))
    np.testing.assert_array_equal(matrix.to_numpy(), np.diag(values))
    assert matrix.nnz == 11


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([[2, None], [None, None]], "row 1 of the blocks is all None"),
        ([[2, 3]], "the blocks of row 0 have 2 and 3 rows"),
        ([[2, 2], [2]], "as many blocks"),
        ([], "a list of rows"),
    ],
)
def test_blocks_that_do_not_fit_are_named(ws, blocks, message):
    with pytest.raises(hama.InputError, match=message):
        hama.block_array([[size and ws.matrix(np.eye(size)) for size in row] for row in blocks])
