"""A matrix whose rows are points, and their distances to a few centres."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Peer
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.blocks import Block, all_finite, plain, values_of, with_values
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.numbers import peak, scaling_exponent

TILE = 1 << 16  # numbers that are worked on at a time, so that they stay in the cache
ROUNDING = 1e-15  # of a score, relative to its terms
SURE = 1e6  # a distance is used as it is if it is this many times its rounding


def require_points(matrix: Matrix, algorithm: str) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(f"{algorithm} needs a real matrix, and this is {matrix.describe()}")


def require_finite(panel: Block) -> None:
    if not all_finite(panel):
        raise InputError("the matrix holds NaN or infinity: drop or fill those rows first")


@dataclass
class Points:
    """One partition's rows, used in place. All arithmetic is in float64.

    Distances come from |x|² - 2 x.c + |c|², with x and c taken from the mean of all rows: from a
    distant origin the terms would cancel. Where they still do, as beside an outlier, differences
    decide.
    """

    rows: Block  # the matrix's, over 2**exponent
    exponent: int
    mean: np.ndarray
    gappy: np.ndarray  # the columns that some row does not store

    @classmethod
    async def of(cls, peer: Peer, panel: Block, height: int) -> Points:
        require_finite(panel)
        width = panel.shape[1]
        if exponent := -scaling_exponent(await peer.max(peak(panel))):
            panel = with_values(panel, np.ldexp(values_of(panel), -exponent))
        points = cls(panel, exponent, np.zeros(width), np.zeros(width, bool))
        sums, _ = points.totals(np.zeros(panel.shape[0], np.int64), 1)
        points.mean = await peer.sum(sums[0]) / height
        if sp.issparse(panel):
            points.gappy = await peer.sum(np.bincount(panel.indices, minlength=width)) < height
        return points

    @cached_property
    def squares(self) -> np.ndarray:
        """Each row's squared distance to the mean."""
        return self.errors(self.mean[None], np.zeros(self.rows.shape[0], np.int64))

    def distances(self, centres: np.ndarray) -> np.ndarray:
        """Squared, with a row for each centre."""
        result = np.empty((len(centres), self.rows.shape[0]))
        for span, scores, rounding in self._scores(centres):
            found = np.add(scores.T, self.squares[span], out=result[:, span])
            self._correct(
                found, centres, np.arange(*span.indices(result.shape[1])), found <= SURE * rounding
            )
        return result

    def nearest(self, centres: np.ndarray) -> np.ndarray:
        labels = np.empty(self.rows.shape[0], np.int64)
        for span, scores, rounding in self._scores(centres):
            best = scores[np.arange(len(scores)), scores.argmin(axis=1, out=labels[span])]
            rows = np.flatnonzero(best + self.squares[span] <= SURE * rounding)
            rivals = scores[rows] <= (best[rows] + 2 * rounding[rows])[:, None]
            if (unsure := rivals.sum(axis=1) > 1).any():
                rows, found = rows[unsure] + span.start, np.full(rivals[unsure].T.shape, np.inf)
                self._correct(found, centres, rows, rivals[unsure].T)
                labels[rows] = found.argmin(axis=0)
        return labels

    def _correct(
        self, distances: np.ndarray, centres: np.ndarray, rows: np.ndarray, where: np.ndarray
    ) -> None:
        """Work out some of the distances from the centres to these rows from differences."""
        for k in np.flatnonzero(where.any(axis=1)):
            few = replace(self, rows=self.rows[rows[where[k]]])
            distances[k, where[k]] = few.errors(centres[k : k + 1], np.zeros(where[k].sum(), int))

    def errors(self, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's squared distance to its centre, from differences, which do not cancel."""
        result, unstored = np.empty(len(labels)), _squares(centres[:, self.gappy])
        for span, tile in self._tiles():
            if sp.issparse(tile):
                facing = centres[np.repeat(labels[span], np.diff(tile.indptr)), tile.indices]
                met = with_values(tile, facing**2 * self.gappy[tile.indices]).sum(axis=1)
                result[span] = with_values(tile, (tile.data - facing) ** 2).sum(axis=1)
                result[span] += np.maximum(unstored[labels[span]] - met, 0)
            else:
                result[span] = _squares(tile - centres[labels[span]])
        return result

    def totals(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The sum and the number of each cluster's rows."""
        sums = np.zeros((k, self.rows.shape[1]))
        for span, tile in self._tiles(least=4 * k):
            if sp.issparse(tile):
                starts = np.repeat(labels[span] * sums.shape[1], np.diff(tile.indptr))
                np.add.at(sums.ravel(), starts + tile.indices, tile.data)
            else:
                members = np.ones(len(tile)), labels[span], np.arange(len(tile) + 1)
                sums += sp.csc_array(members, shape=(k, len(tile))) @ tile
        return sums, np.bincount(labels, minlength=k)

    def _scores(self, centres: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of rows, their squared distances less those to the mean, and each row's rounding."""
        offsets = centres - self.mean
        factors, constants = plain(offsets.T * -2), _squares(offsets) + 2 * offsets @ self.mean
        reach = _squares(offsets).max()
        common = 2 * reach + 2 * np.sqrt(reach) * np.linalg.norm(self.mean)
        for span, tile in self._tiles(len(centres)):
            scores = tile @ factors
            scores += constants
            yield span, scores, ROUNDING * (2 * self.squares[span] + common)

    def _tiles(self, results: int = 1, least: int = 64) -> Iterator[tuple[slice, Block]]:
        """Runs of at least `least` rows, for work that makes `results` numbers for each row."""
        height = self.rows.shape[0]
        step = max(least, TILE // max(results, values_of(self.rows).size // height))
        for top in range(0, height, step):
            tile = self.rows[top : top + step]
            yield slice(top, top + step), with_values(tile, plain(values_of(tile), np.float64))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
