"""A lost worker changes no bit of an eigenvector, a singular vector or an exponential."""

import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from tests.faults.faults import KILL, Fault, eager_checkpoints, laplacian, striking

FINDS = {
    "sigma": lambda A: hama.eigen(A, 2, sigma=0.1).vectors,
    "eigs": lambda A: hama.eigs(A, 1, tol=1e-4).vectors,
    "expm": lambda A: hama.expm_multiply(A, np.ones(144), 8j),
    "svd": lambda A: hama.svd(A, 2, center=True).u,
}


@pytest.mark.parametrize("name", FINDS)
def test_a_search_survives(ws, frail, name):
    def bits(workspace):
        A = workspace.matrix(sp.kronsum(laplacian(12), laplacian(12)), partitions=7)
        return FINDS[name](A).to_numpy().tobytes()

    expected = bits(ws)
    with striking(frail, Fault("exchange", 45, KILL)) as struck, eager_checkpoints(0.05):
        assert bits(frail) == expected
        assert struck() == 1
