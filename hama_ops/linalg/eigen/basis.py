"""Bases whose rows are spread over the partitions of a loop, and the small problems on them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import numpy as np

from hama_ops.engines.bsp import Peer, State
from hama_ops.errors import HamaError
from hama_ops.kernels.blas import gemm
from hama_ops.linalg.direct.stripes import broadcast
from hama_ops.linalg.matrix.blocks import Block, plain
from hama_ops.linalg.matrix.numbers import EPS

T = TypeVar("T")
Projection = Callable[[np.ndarray], Awaitable[np.ndarray]]  # `project_out`, given a basis
NOISE = 64 * EPS  # what rounding leaves of a residual, relative to the terms of its sums
BAND = 256  # rows at a time
PASSES = 10  # of orthogonalisation; one or two are the rule


async def decide(peer: Peer, function: Callable[..., T], *terms: Any) -> T:
    """`function` of the sums of the partitions' terms.

    One partition works it out for all: on another processor, LAPACK might flip a vector's sign.
    """
    totals = await peer.sum(terms)
    return _plain(await broadcast(peer, 0, None if peer.index else function(*totals)))


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return plain(value) if isinstance(value, np.ndarray) else value


def shared_sum(peer: Peer, *terms: np.ndarray) -> Awaitable[list[np.ndarray]]:
    """`peer.sum` of large arrays. A worker's partitions share the totals, and only read them."""
    return peer.all_reduce(list(terms), _add_each)


def _add_each(left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.add, left, right))


def random_block(rows: int, width: int, *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((rows, width))


def squares(block: np.ndarray) -> np.ndarray:
    """This partition's part of each column's squared length."""
    return np.einsum("ij,ij->j", block, block)


def cross_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left.T @ right`. For a result of up to 500 entries, that would hold the GIL."""
    return np.dot(left.T, right)


def inner(block: np.ndarray) -> np.ndarray:
    """This partition's part of the columns' inner products, in float64."""
    block = plain(block, np.float64)
    return cross_products(block, block)


async def row_weights(peer: Peer, panel: Block) -> np.ndarray:
    """The square of each row's sum of magnitudes, which sets the scale of rounding in that row.

    A norm of the whole matrix would let one stiff spring hide the errors of all soft ones.
    """
    step = BAND if isinstance(panel, np.ndarray) else BAND**2
    sums = np.zeros(panel.shape[0])
    for start in range(0, len(sums), step):
        sums[start : start + step] = abs(panel[start : start + step]).sum(axis=1, dtype=float)
    logarithms, count = await peer.sum((np.log(sums[sums > 0]).sum(), np.count_nonzero(sums)))
    return np.where(sums > 0, sums, np.exp(logarithms / max(1, count))) ** 2


def whitening(gram: np.ndarray) -> tuple[np.ndarray, float]:
    """The mix of some vectors that is orthonormal, and how independent they are, from 0 to 1.

    SVQB (Stathopoulos and Wu, 2002). Dependent directions come out short, and another pass mends
    or drops them. A negative independence means that `gram` is no inner product.
    """
    lengths = np.sqrt(np.abs(gram.diagonal()))
    lengths[lengths == 0] = np.inf
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    floor = EPS * len(gram)
    return vectors / np.sqrt(np.maximum(values, floor)) / lengths[:, None], values.min(initial=1)


async def project_out(peer: Peer, basis: np.ndarray, dual: np.ndarray, block: np.ndarray) -> Any:
    """Take the basis's share out of `block`, in place, and return it. `dual.T @ basis` is I."""
    shares = await peer.sum(cross_products(dual, block))
    gemm(basis, shares, block, -1.0)
    return shares


async def extension(
    peer: Peer, project: Projection, block: np.ndarray, seed: int, state: State
) -> np.ndarray:
    """As many further orthonormal vectors as `block` has columns, which cover it. It is used up."""
    eps = float(np.finfo(block.dtype).eps)
    for _ in range(PASSES):
        lost = squares((await project(block)).astype(np.float64))
        mix, independence, kept = await decide(peer, _whitened, inner(block))
        if independence > 0.1 and (kept > lost).all():
            return block @ mix.astype(block.dtype)
        if independence < 1e-12 or (kept < 1e-24 * lost).any():
            # Too few directions. Noise as small as rounding supplies random ones.
            scale = np.where(kept + lost > 0, eps * np.sqrt(kept + lost), 1)
            count = state["draws"] = state.get("draws", 0) + 1
            noise = random_block(*block.shape, seed, peer.index, count)
            block += noise * (scale / np.sqrt(await peer.sum(squares(noise))))
            mix, _ = await decide(peer, whitening, inner(block))
        block = (block @ mix).astype(block.dtype, copy=False)
    raise HamaError("the search could not extend its basis: try another seed")


def _whitened(gram: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    return *whitening(gram), gram.diagonal()


async def upright(peer: Peer, vectors: np.ndarray) -> np.ndarray:
    """The signs that make each column's largest entry positive; of near ties, the first."""
    sizes = np.abs(vectors)
    large = sizes >= 0.999 * await peer.max(sizes.max(axis=0, initial=0))
    signs = np.zeros(vectors.shape[1])
    if len(vectors):
        signs = np.sign(vectors[large.argmax(axis=0), np.arange(len(signs))]) * large.any(axis=0)
    return await peer.all_reduce(signs, _first_sign)


def _first_sign(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.where(earlier, earlier, later)
