"""Arnoldi's process, by classical Gram-Schmidt done twice: two sums a step.

The second time, nothing is subtracted unless more than rounding is left.
Several processes may run side by side. A basis has the axes (process, vector, row).
"""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.matrix.blocks import Block, values_of, with_values
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.operator import Operator
from hama_ops.linalg.preconditioners.interface import Apply

INVARIANT = 16 * EPS  # what is left of a product that lies within the basis


async def extend(
    peer: Peer, basis: np.ndarray, image: np.ndarray, near: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Make the last of `basis` from `image`. Returns its parts along the others, and the rest.

    Its parts along the vectors before `near` are known to be only rounding.
    """
    known, fresh = basis[:, :-1], basis[:, -1]
    fresh[:] = image.T
    first = await peer.sum(_shares(known[:, near:], fresh))
    _subtract(known[:, near:], first, fresh)
    shares = await peer.sum(_shares(basis, fresh))
    second, squares = shares[:, :-1].copy(), shares[:, -1].real
    if (abs(second) <= INVARIANT * np.sqrt(squares)[:, None]).all():
        second[:] = 0
    else:
        _subtract(known, second, fresh)
    length = np.sqrt(abs(squares - (abs(second) ** 2).sum(axis=1)))
    fresh *= ratio(1, length)[:, None]
    second[:, near:] += first
    return second, length


def _shares(bases: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """By `dot`: for a result this short, `@` would hold the GIL."""
    return np.array(list(map(np.dot, bases, vectors.conj()))).conj()


def _subtract(bases: np.ndarray, shares: np.ndarray, vectors: np.ndarray) -> None:
    for basis, own, vector in zip(bases, shares, vectors, strict=True):
        vector -= np.dot(own, basis)


async def arnoldi_step(
    peer: Peer, multiply: Apply, basis: np.ndarray, hessenberg: np.ndarray, step: int, near: int = 0
) -> np.ndarray:
    """Fill in a column of each Hessenberg matrix. True, with a next vector of 0, where the basis
    has become invariant."""
    image = await multiply(np.ascontiguousarray(basis[:, step].T))
    above, below = await extend(peer, basis[:, : step + 2], image, near)
    ended = below <= INVARIANT * np.linalg.norm(above, axis=1)
    hessenberg[:, : step + 1, step], hessenberg[:, step + 1, step] = above, below * ~ended
    basis[ended, step + 1] = 0
    return ended


def for_complex(real: Apply) -> Apply:
    """A real operator that takes complex vectors too."""

    async def apply(vectors: np.ndarray) -> np.ndarray:
        return (await real(np.ascontiguousarray(vectors).view(float))).view(vectors.dtype)

    return apply


async def multiplier(peer: Peer, panel: Block, splits: Splits, exponent: int) -> Apply:
    """The product with a real or complex matrix, times `2**exponent`."""

    async def joined(part: Block) -> Apply:
        return for_complex((await Operator.join(peer, part, splits, exponent)).apply)

    if panel.dtype.kind != "c":
        return await joined(panel)
    values = values_of(panel)
    real, imaginary = [
        await joined(with_values(panel, v.copy())) for v in (values.real, values.imag)
    ]

    async def apply(vectors: np.ndarray) -> np.ndarray:
        return await real(vectors) + 1j * await imaginary(vectors)

    return apply
