"""Scaling by powers of two, which is exact, so that the units of a matrix do not matter."""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.linalg.matrix.numbers import not_finite

BAND = 32  # rows at a time, so that temporaries stay in the cache
EVEN = 16  # rows and columns whose largest entries are within this factor are left alone
NONE = -(1 << 20)  # the exponent of zero


def shifted(values: np.ndarray, exponents: np.ndarray | int) -> np.ndarray:
    """`values * 2**exponents`. What is out of range becomes infinite or zero."""
    with np.errstate(over="ignore", under="ignore"):
        if values.dtype.kind != "c":
            return np.ldexp(values, exponents)
        result = np.empty_like(values)
        result.real, result.imag = (np.ldexp(v, exponents) for v in (values.real, values.imag))
        return result


def bands(rows: np.ndarray) -> list[slice]:
    return [slice(start, start + BAND) for start in range(0, len(rows), BAND)]


async def extremes(peer: Peer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest magnitude in each of this partition's rows, and in each column of the matrix."""
    by_row, by_column = np.zeros(len(rows)), np.zeros(rows.shape[1])
    for band in bands(rows):
        sizes = np.abs(rows[band])
        by_row[band] = sizes.max(axis=1)
        np.maximum(by_column, sizes.max(axis=0), out=by_column)
    by_column = await peer.max(by_column)
    if not np.isfinite(by_column).all():
        raise not_finite("A")
    return by_row, by_column


async def equilibrate(peer: Peer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bring the largest entry of each row, then of each column, near 1, in place.

    Returns the exponents that were added to this partition's rows and to the columns.
    """
    by_row, by_column = await extremes(peer, rows)
    most = by_column.max(initial=0)
    least = await peer.min(min(by_row.min(initial=most), by_column.min(initial=most)))
    row_shifts, highest = np.zeros(len(rows), np.intc), np.zeros(rows.shape[1], np.intc)
    if least >= most / EVEN and 1e-30 < most < 1e30:
        return row_shifts, highest
    row_shifts -= np.frexp(by_row)[1]
    highest += NONE
    for band in bands(rows):  # on exponents: scaling the rows first could flush entries to zero
        fractions, exponents = np.frexp(np.abs(rows[band]))
        exponents += row_shifts[band, None]
        np.maximum(highest, exponents.max(axis=0, initial=NONE, where=fractions > 0), out=highest)
    highest = await peer.max(highest)
    column_shifts = np.where(highest == NONE, 0, -highest).astype(np.intc)
    for band in bands(rows):
        rows[band] = shifted(rows[band], row_shifts[band, None] + column_shifts)
    return row_shifts, column_shifts


async def infinity_norm(peer: Peer, rows: np.ndarray) -> float:
    """The largest sum of magnitudes along a row of the matrix."""
    with np.errstate(over="ignore"):
        sums = [np.abs(rows[band]).sum(axis=1).max() for band in bands(rows)]
    return float(await peer.max(np.max([0.0, *sums])))
