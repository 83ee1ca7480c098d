import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import hama_ops as hama


@pytest.mark.parametrize(
    ("shape", "density"),
    [((90, 12), 0.3), ((12, 90), 0.3), ((60, 50), 0.03), ((50, 60), 0.03)],  # the last have ghosts
)
def test_a_timestamp_in_a_sparse_matrix_costs_no_digits(ws, shape, density):
    a, stamps = sp.random_array(shape, density=density, rng=0).toarray(), np.zeros(shape[1])
    a[:, 1], a[:, -2], stamps[[1, -2]] = 0, np.arange(len(a)) % 2, (1.7e15, -3e12)
    found = hama.svd(ws.matrix(sp.csr_array(a + stamps), partitions=7), 3, center=True)
    values = np.linalg.svdvals(a - a.mean(axis=0))
    assert_allclose(found.s, values[:3], rtol=1e-10)
    assert_allclose(found.explained_variance_ratio, values[:3] ** 2 / (values @ values), rtol=1e-10)
    assert_allclose(found.mean.to_numpy(), a.mean(axis=0) + stamps, rtol=1e-14)


def test_equal_rows_have_no_variance_to_explain(ws):
    found = hama.svd(sp.csr_array(np.full((8, 30), 0.1)), 2, center=True)
    assert_allclose([found.s, found.explained_variance_ratio], 0, atol=1e-30)
