"""The first centres of k-means: greedy k-means++ (Arthur and Vassilvitskii, 2007) on a sample.

Half of the sample is drawn in proportion to squared distance, and half evenly from each cluster, so
a small or distant group is in it. Weights undo that bias. The clusters come from a first, rough
round, which in turn takes all rows for one cluster. A sample makes trials cheap, so each centre is
the best of more of them than usual.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Peer
from hama_ops.linalg.direct.stripes import broadcast
from hama_ops.linalg.matrix.blocks import Block, plain, to_dense, values_of
from hama_ops.linalg.matrix.numbers import cast
from hama_ops.linalg.mining.nearest import Centres, Nearest
from hama_ops.linalg.mining.points import Points

ROWS_EACH = 32  # in the sample, for each centre
LEAST_ROWS = 2048
SAMPLE_ENTRIES = 1 << 25
MORE_TRIALS = 6  # times the usual number, where the iterations or a round of tasks cost more
CHEAP_WORK = 1 << 27  # multiply-adds
TICK_WORK = 1 << 31


async def first_centres(
    peer: Peer, nearest: Nearest, spreads: np.ndarray, height: int, seed: int
) -> np.ndarray:
    """`spreads` holds each row's squared distance to the mean."""
    points, k = nearest.points, len(nearest.changed)
    random = np.random.default_rng([seed, peer.index])
    row_entries = max(1.0, await peer.sum(values_of(points.rows).size) / height)
    size = max(min(max(LEAST_ROWS, ROWS_EACH * k), int(SAMPLE_ENTRIES / row_entries)), 64 + 8 * k)
    usual = 2 + int(math.log(k))
    cheap = max(1, height / size / 2, CHEAP_WORK / (size * k * usual * row_entries))
    trials = int(min(MORE_TRIALS, cheap) * usual)

    async def from_sample(chances: np.ndarray, size: int, trials: int) -> np.ndarray:
        drawn = np.flatnonzero(random.random(points.height) < chances)
        parts = await peer.exchange({0: (points.rows[drawn], 1 / chances[drawn])})
        greedy = _Greedy(list(parts.values()), k, random) if parts else None
        step = max(1, int(TICK_WORK / (size * trials * row_entries)))
        for done in range(0, k, step):
            if greedy:
                greedy.choose(min(step, k - done), trials)
            if k > step:
                await peer.tick(None, None, centres=min(done + step, k))
        return plain(await broadcast(peer, 0, greedy and greedy.centres))

    async def chances(errors: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
        total, sizes = await peer.sum((errors.sum(), np.bincount(labels, minlength=k)))
        shares = (1 / (np.count_nonzero(sizes) * np.maximum(sizes, 1)))[labels]
        shares = (shares + errors / total) / 2 if total else shares
        return np.minimum(size * shares, 1)

    if height <= 2 * size:
        return await from_sample(np.ones(points.height), height, trials)
    few = max(size // 4, 64 + 8 * k)
    rough = await from_sample(await chances(spreads, nearest.labels, few), few, usual)
    nearest.update(await peer.shared(lambda: Centres.first(rough, points.sparse)))
    errors = points.errors(rough, nearest.labels)
    return await from_sample(await chances(errors, nearest.labels, size), size, trials)


class _Greedy:
    """Each next centre is the best of a few rows, drawn in proportion to squared distance.

    The trials are judged in float32. The distances by which rows are drawn are exact.
    """

    def __init__(
        self, parts: list[tuple[Block, np.ndarray]], k: int, random: np.random.Generator
    ) -> None:
        pieces, weights = zip(*parts, strict=True)
        rows = sp.vstack(pieces, format="csr") if sp.issparse(pieces[0]) else np.vstack(pieces)
        self._points, self._weights, self._random = Points(rows), np.concatenate(weights), random
        offsets = rows if sp.issparse(rows) else rows - np.median(rows[:256].astype(float), axis=0)
        self._offsets = cast(offsets, np.float32)
        self._squares = (cast(offsets, np.float64) ** 2).sum(axis=1)
        self._closest = np.full(len(self._weights), np.inf)
        self.centres = np.empty((k, rows.shape[1]))
        self._count = 0

    def choose(self, count: int, trials: int) -> None:
        for index in range(self._count, self._count + count):
            running = np.cumsum(self._weights * self._closest if index else self._weights)
            draws = self._random.random(trials if index else 1) * running[-1]
            rows = np.searchsorted(running[:-1], draws, "right")
            best = rows[self._gains(rows).argmax() if index else 0]
            self.centres[index] = to_dense(self._points.rows[best : best + 1])
            found = self._points.errors(self.centres[index : index + 1])
            np.minimum(self._closest, found, out=self._closest)
        self._count += count

    def _gains(self, rows: np.ndarray) -> np.ndarray:
        """By how much each of these rows, as a centre, would lower the sum of squared distances."""
        gains = self._offsets @ plain(2 * to_dense(self._offsets[rows]).T)
        gains += (self._closest - self._squares).astype(np.float32)[:, None]
        gains -= self._squares[rows].astype(np.float32)
        shares = (self._weights / self._weights.sum()).astype(np.float32)
        return shares @ np.maximum(gains, 0, out=gains)
