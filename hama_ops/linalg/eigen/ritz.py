"""The Rayleigh-Ritz step: the best approximate eigenvectors within a basis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hama_ops.errors import InputError
from hama_ops.kernels.jit import jit
from hama_ops.linalg.eigen.basis import NOISE
from hama_ops.linalg.matrix.numbers import EPS

INDEPENDENT = 1e-4  # a direction that is shorter than this, squared, is mostly rounding
ROUNDED = -1e-6  # no rounding takes a squared length of 0 below this
SWEEPS = 30


def require_definite(definite: Any) -> None:
    if not definite:
        raise InputError("the mass matrix is not positive definite, nor semidefinite")


def ritz_vectors(
    stiffness: np.ndarray, gram: np.ndarray, known: int, wanted: int, error: float, outer: bool
) -> np.ndarray:
    """The mix of a basis that gives its `wanted` lowest Ritz vectors, to a residual of `error`.

    With `outer` they are those of largest magnitude, to rounding.
    The basis is close to orthonormal, but for directions past the first `known` that were
    dependent and came out short. They are dropped.
    """
    old, new = slice(known), slice(known, None)
    mix = np.eye(len(gram))
    mix[old, old] = np.linalg.inv(np.linalg.cholesky(gram[old, old])).T
    shares = mix[old, old].T @ gram[old, new]
    mix[old, new] = -mix[old, old] @ shares
    lengths, axes = np.linalg.eigh(gram[new, new] - shares.T @ shares)
    require_definite(lengths.min(initial=1) > ROUNDED)
    good = lengths > INDEPENDENT
    mix = np.hstack([mix[:, old], mix[:, new] @ (axes[:, good] / np.sqrt(lengths[good]))])

    small = mix.T @ (stiffness + stiffness.T) @ mix / 2
    values, vectors = np.linalg.eigh(small)
    if outer:
        error = 16 * NOISE * np.sort(abs(values))[-wanted:][0]
    if NOISE * np.abs(values).max() > error:
        # LAPACK's errors go with the largest value, and would swamp the smallest.
        rows = np.ascontiguousarray(vectors.T)
        small = rows @ small @ vectors
        small = (small + small.T) / 2
        _jacobi(small, rows)
        values, vectors = small.diagonal(), rows.T
    return mix @ vectors[:, np.argsort(-abs(values) if outer else values, kind="stable")[:wanted]]


@jit(error_model="numpy")
def _jacobi(matrix: np.ndarray, rows: np.ndarray) -> None:
    """Rotate a symmetric matrix to a diagonal, and `rows` with it. Small values keep their digits.

    Demmel and Veselic, 1992.
    """
    size = len(matrix)
    for _ in range(SWEEPS):
        settled = True
        for p in range(size):
            for q in range(p + 1, size):
                first, second, off = matrix[p, p], matrix[q, q], matrix[p, q]
                if abs(off) <= 4 * EPS * min(abs(first), abs(second)):
                    continue
                settled = False
                ratio = (second - first) / (2 * off)
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.hypot(1.0, ratio))
                cosine = 1 / math.hypot(1.0, tangent)
                sine = tangent * cosine
                for i in range(size):
                    a, b = matrix[p, i], matrix[q, i]
                    matrix[p, i], matrix[q, i] = cosine * a - sine * b, sine * a + cosine * b
                    a, b = rows[p, i], rows[q, i]
                    rows[p, i], rows[q, i] = cosine * a - sine * b, sine * a + cosine * b
                for i in range(size):
                    matrix[i, p], matrix[i, q] = matrix[p, i], matrix[q, i]
                matrix[p, p], matrix[q, q] = first - tangent * off, second + tangent * off
                matrix[p, q] = matrix[q, p] = 0.0
        if settled:
            return
