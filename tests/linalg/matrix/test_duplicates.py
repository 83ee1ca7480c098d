import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_threshold_of_one_finds_long_duplicates(ws, form, dtype):
    rows = np.tri(700, dtype=dtype)[::20]  # sums of equal terms round the same way each time
    found = hama.similarity(form(np.vstack([rows, rows])), k=None, threshold=1)
    np.testing.assert_array_equal(found.to_numpy(), np.roll(np.eye(70), 35, axis=1))
