import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

seeds = st.integers(0, 2**32)
cuts = st.one_of(
    st.fixed_dictionaries({"partitions": st.integers(1, 5)}),
    st.fixed_dictionaries({"block_size": st.tuples(st.integers(7, 40), st.integers(7, 40))}),
)


def sample(seed, shape, dtype="float64", density=1.0):
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape) * (random.random(shape) < density)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.standard_normal(shape) * (values != 0)
    return (values * (9 if np.dtype(dtype).kind == "i" else 1)).astype(dtype)


def orthonormal(seed, height, width):
    return np.linalg.qr(sample(seed, (height, width)))[0]


def line(size):
    """The Laplacian of a string with fixed ends."""
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def line_values(size):
    return 4 * np.sin(np.pi * np.arange(1, size + 1) / (2 * size + 2)) ** 2
