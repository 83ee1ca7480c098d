import copy

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

from hama_ops.engines.bsp import run_loop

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


def resume_midway(monkeypatch, module):
    """Makes the module's loops run twice, the second time from a state halfway through the first.

    Returns a list that gets the epochs of both runs.
    """
    epochs = []

    class Snapshots:
        def __init__(self):
            self.states, self.start = {}, None

        def write(self, epoch, partition, state):
            self.states[epoch, partition] = copy.deepcopy(state)

        def read(self, partition):
            return self.states.get((self.start, partition))

        def __reduce__(self):  # the worker is in this process
            return _registered, (id(self),)

    def twice(*arguments):
        snapshots = Snapshots()
        _REGISTRY[id(snapshots)] = snapshots
        first = run_loop(*arguments, snapshots=snapshots, epoch_seconds=0)
        snapshots.start = first.epochs // 2
        second = run_loop(*arguments, snapshots=snapshots, epoch_seconds=0)
        del _REGISTRY[id(snapshots)]
        epochs.append((first.epochs, second.epochs))
        return second

    monkeypatch.setattr(f"hama_ops.linalg.{module}.run_loop", twice)
    return epochs


_REGISTRY = {}


def _registered(key):
    return _REGISTRY[key]
