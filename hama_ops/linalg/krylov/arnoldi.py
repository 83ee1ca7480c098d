"""Arnoldi's process, by classical Gram-Schmidt done twice: two sums a step.

The second measurement shares the first subtraction's pass over the basis, and is acted on only if
it finds more than rounding.
Several processes may run side by side. A basis has the axes (process, vector, row).
"""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.kernels.jit import kernel
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.matrix.blocks import Block, values_of, with_values
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.operator import Operator
from hama_ops.linalg.preconditioners.interface import Apply

INVARIANT = 16 * EPS  # what is left of a product that lies within the basis
TILE = 1024  # rows of the basis, which stay in the cache


async def extend(peer: Peer, basis: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Make the last of `basis` from `image`. Returns its parts along the others, and the rest."""
    known, fresh = basis[:, :-1], basis[:, -1:]
    fresh[:, 0] = image.T
    first = (await peer.sum(fresh.conj() @ known.mT)).conj()
    second, squares = np.zeros_like(first), np.empty((len(basis), 1, 1))
    for index, vectors in enumerate(basis):
        squares[index] = _subtract(vectors, first[index, 0], second[index, 0])
    second, squares = await peer.sum((second, squares))
    if (abs(second) <= INVARIANT * np.sqrt(squares)).all():
        second = np.zeros_like(first)
    else:
        fresh -= second @ known
    length = np.sqrt(abs(squares - second.conj() @ second.mT))
    fresh *= ratio(1, length)
    return (first + second)[:, 0], length.ravel()


@kernel
def _subtract(basis: np.ndarray, shares: np.ndarray, left: np.ndarray) -> float:
    """Take the `shares` of the other vectors out of the last, and add what is `left` of them.
    Returns its squared length."""
    last, squares = len(basis) - 1, 0.0
    for start in range(0, basis.shape[1], TILE):
        fresh = basis[last, start : start + TILE]
        for vector in range(last):
            known, share = basis[vector, start : start + TILE], shares[vector]
            for row in range(len(fresh)):
                fresh[row] -= share * known[row]
        for vector in range(last):
            known, total = basis[vector, start : start + TILE], left[vector] * 0
            for row in range(len(fresh)):
                total += known[row].conjugate() * fresh[row]
            left[vector] += total
        for row in range(len(fresh)):
            squares += (fresh[row].conjugate() * fresh[row]).real
    return squares


async def arnoldi_step(
    peer: Peer, multiply: Apply, basis: np.ndarray, hessenberg: np.ndarray, step: int
) -> np.ndarray:
    """Fill in a column of each Hessenberg matrix. True, with a next vector of 0, where the basis
    has become invariant."""
    image = await multiply(np.ascontiguousarray(basis[:, step].T))
    above, below = await extend(peer, basis[:, : step + 2], image)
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
