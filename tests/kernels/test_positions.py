import numpy as np
import pytest

from hama_ops.kernels.positions import distinct, group_by_owner, locate, renumber


@pytest.mark.parametrize("dtype", [np.uint32, np.int64])
@pytest.mark.parametrize(("count", "span"), [(0, 9), (1, 9), (500, 40), (500, 9000), (500, 2**32)])
def test_against_numpy(dtype, count, span):
    random = np.random.default_rng(count)
    positions, others = (span * random.random((2, count)) ** [[4], [1]]).astype(dtype)
    table = distinct(positions)
    np.testing.assert_array_equal(table, np.unique(positions), strict=True)
    np.testing.assert_equal(renumber(positions), np.unique(positions, return_inverse=True))
    for wanted in (positions, others):
        np.testing.assert_array_equal(locate(table, wanted), np.searchsorted(table, wanted))
    splits = np.array([0, 0, span // 3, span // 3, span // 2, span, span])
    order, rows, starts = group_by_owner(splits, others)
    owners = np.searchsorted(splits, others, "right") - 1
    np.testing.assert_array_equal(order, np.argsort(owners, kind="stable"))
    np.testing.assert_array_equal(rows, (others - splits[owners])[order])
    np.testing.assert_array_equal(np.diff(starts), np.bincount(owners, minlength=6))
