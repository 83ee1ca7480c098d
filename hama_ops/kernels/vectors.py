"""Arithmetic on vectors that lie side by side, each with coefficients of its own.

Vectors are the columns of C-ordered float64 arrays. A kernel reads such an array as one run of
numbers, against coefficients repeated over some lanes, so one vectorised loop serves any width.
"""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.intrinsics import empty, zeros
from hama_ops.kernels.jit import inline, row_kernel

LANES = 256


@inline
def lanes_of(coefficients: np.ndarray) -> np.ndarray:
    width = len(coefficients)
    lanes = empty(width * max(1, LANES // width), np.float64)
    for start in range(0, len(lanes), width):
        for column in range(width):
            lanes[start + column] = coefficients[column]
    return lanes


@inline
def add_lanes(lanes: np.ndarray, sums: np.ndarray) -> None:
    for start in range(0, len(lanes), len(sums)):
        for column in range(len(sums)):
            sums[column] += lanes[start + column]


@row_kernel
def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each pair of columns."""
    sums = zeros(left.shape[1], np.float64)
    x, y, lanes = left.ravel(), right.ravel(), lanes_of(sums)
    for start in range(0, len(x), len(lanes)):
        for lane in range(min(len(lanes), len(x) - start)):
            at = np.uint64(start + lane)
            lanes[lane] += x[at] * y[at]
    add_lanes(lanes, sums)
    return sums


@row_kernel
def combine(own: np.ndarray, target: np.ndarray, weight: np.ndarray, other: np.ndarray) -> None:
    """`target = own * target + weight * other`."""
    x, y, a, b = target.ravel(), other.ravel(), lanes_of(own), lanes_of(weight)
    for start in range(0, len(x), len(a)):
        for lane in range(min(len(a), len(x) - start)):
            at = np.uint64(start + lane)
            x[at] = a[lane] * x[at] + b[lane] * y[at]


def add(target: np.ndarray, weight: np.ndarray, other: np.ndarray) -> None:
    """`target += weight * other`."""
    combine(np.ones(len(weight)), target, weight, other)


def ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where there is none: a vector that has vanished then stays at rest."""
    with np.errstate(all="ignore"):
        return np.where(below == 0, 0.0, above / below)
