"""Random operands, and the comparison of a Matrix with NumPy's answer."""

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

from hama_ops.engines.dag import compute

DTYPES = ["bool", "int8", "uint16", "int64", "float32", "float64", "complex64", "complex128"]
dtypes = st.sampled_from(DTYPES)
sides = st.sampled_from([0, 1, 1, 2, 3, 4, 5, 5, 6, 7, 7, 8])
shapes = st.tuples(sides, sides)


def sample(shape, dtype="float64", density=0.6, seed=0, band=None):
    """Small whole numbers, so that every order of summing gives the same result."""
    random = np.random.default_rng(seed)
    low = 0 if np.dtype(dtype).kind in "bu" else -4
    values = random.integers(low, 5, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.integers(-4, 5, shape)
    values = np.where(random.random(shape) < density, values, 0).astype(dtype)
    return values if band is None or len(shape) == 1 else np.triu(np.tril(values, band), -band)


@st.composite
def operands(draw, ws, shape=None, dtype=dtypes, sparse=None):
    """A Matrix in random blocks, and the same as a NumPy array."""
    shape = draw(shapes) if shape is None else shape
    density, band = draw(st.sampled_from([0.7, 1, 0.2, 0])), draw(st.sampled_from([None, None, 1]))
    array = sample(shape, draw(dtype), density, draw(st.integers(0, 99)), band)
    sparse = len(shape) == 2 and (draw(st.booleans()) if sparse is None else sparse)
    block_size = draw(st.tuples(st.integers(2, 8), st.integers(2, 8)))
    return ws.matrix(sp.csr_array(array) if sparse else array, block_size), array


def wide(array):
    """Integers as the product computes with them."""
    return array.astype(np.int64) if array.dtype.kind in "biu" else array


def dense(array):
    return array.toarray() if sp.issparse(array) else array


def check(matrix, expected, rtol=0):
    """The values, the type, and all that other code relies on in the blocks."""
    expected = dense(expected)
    assert (matrix.shape, matrix.dtype) == (expected.shape, expected.dtype)
    grid = matrix.grid
    whole = np.zeros(grid.shape, grid.dtype)
    blocks = compute(matrix.context.cluster, list(grid.blocks.values()))
    for index, block in zip(grid.blocks, blocks, strict=True):
        if block is None:
            continue
        assert (block.shape, block.dtype) == (grid.layout.block_shape(index), grid.dtype)
        assert sp.issparse(block) == grid.sparse
        if grid.sparse:
            fresh = sp.csr_array((block.data, block.indices, block.indptr), shape=block.shape)
            assert isinstance(block, sp.csr_array)
            assert fresh.has_canonical_format
            assert block[grid.box(index)].nnz == block.nnz
        whole[grid.layout.ranges(index)] = dense(block)
    if rtol:
        np.testing.assert_allclose(whole.reshape(matrix.shape), expected, rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(whole.reshape(matrix.shape), expected)
