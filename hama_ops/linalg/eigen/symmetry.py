"""Makes a matrix exactly symmetric, if it is so up to rounding.

An eigenvector's residual cannot fall below the skew part of its matrix. The exact test is that of
`survey`, on the entries' bits and in wrapping integers, which do not round.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.dag import compute
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.blocks import Block, values_of
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.operator import over_panels
from hama_ops.linalg.properties import real_survey

ENTRIES = 1 << 20  # at a time


def symmetric(matrix: Matrix, name: str) -> Matrix:
    if not real_survey(matrix, name, "eigen").symmetric:
        raise InputError(
            f"{name} is not symmetric, and eigen needs that; svd takes any matrix, "
            "and (A + A.T) / 2 is the nearest symmetric one"
        )
    return matrix.cached("symmetrised", lambda: _symmetrised(matrix)) or matrix


def _symmetrised(matrix: Matrix) -> Matrix | None:
    vertices = over_panels(matrix, "symmetry", _skew)
    if sum(compute(matrix.context.cluster, vertices)) % 2**64 == 0:
        return None
    half = matrix.with_labels(None, None).astype(np.float64) / 2
    return half + half.T


def _skew(panel: Block, first_row: int) -> int:
    total, height = 0, panel.shape[0]
    step = max(1, ENTRIES * height // max(1, panel.size))
    for start in range(0, height, step):
        band = panel[start : start + step]
        bits = (values_of(band).astype(float) + 0.0).view(np.uint64)  # adding clears -0.0
        bits = bits ^ (bits >> 32)  # low bits that are all zero would wrap away
        u, v = _hashes(np.arange(band.shape[0]) + (first_row + start))
        if sp.issparse(band):
            u, v = (np.repeat(hashes, np.diff(band.indptr)) for hashes in (u, v))
            other_u, other_v = _hashes(band.indices)
            total += int(bits @ (u * other_v - v * other_u))
        else:
            other_u, other_v = _hashes(np.arange(band.shape[1]))
            total += int(u @ (bits @ other_v)) - int(v @ (bits @ other_u))
    return total


def _hashes(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mixed = (positions.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    return mixed, mixed ^ (mixed >> 31)
