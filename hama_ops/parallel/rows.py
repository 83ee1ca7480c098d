"""The rows of a sparse matrix between partitions."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

import numpy as np

from hama_ops.kernels.csr import INDEX, Csr, stacked
from hama_ops.kernels.intrinsics import empty
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import distinct, renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout


def private_halo(layout: Layout, columns: np.ndarray) -> tuple[Halo, np.ndarray, np.ndarray]:
    """A halo that is numbered alike on any cluster, its ghosts, and the columns' local numbers.

    It is quick where most columns are the partition's own.
    """
    foreign = _foreign(columns, layout.first, layout.rows)
    halo = Halo(layout, ghosts := distinct(columns[foreign]), shared=False)
    local = columns - INDEX(layout.first - halo.owned.start)
    local[foreign] = halo.local(columns[foreign])
    return halo, ghosts, local


@jit
def _foreign(columns: np.ndarray, first: int, count: int) -> np.ndarray:
    total = 0
    for column in columns:
        total += 1 if INDEX(column - first) >= INDEX(count) else 0
    places, total = empty(total, INDEX), 0
    for place, column in enumerate(columns):
        if INDEX(column - first) >= INDEX(count):
            places[total] = place
            total += 1
    return places


async def ghosted_rows(halo: Halo, own: Csr) -> Csr:
    """A row for each local number of a private halo, given the partition's own rows."""
    layout, peer = halo.layout, halo.layout.peer
    positions = halo.positions(np.r_[: halo.owned.start, halo.owned.stop : halo.size])
    asked = await peer.exchange({p: positions[run] for p, run in layout.runs(positions).items()})
    given = await peer.exchange({p: own.take(rows - layout.first) for p, rows in asked.items()})
    return stacked([rows for _, rows in sorted({**given, peer.index: own}.items())])


def send_rows(
    layout: Layout, positions: np.ndarray, rows: Csr
) -> Awaitable[tuple[np.ndarray, Csr]]:
    """Give each row to the owner of its position. Returns what came here, with its row numbers."""
    parcels = layout.parcels(positions, np.arange(rows.rows, dtype=INDEX))
    nothing = positions[:0], rows.take(positions[:0])
    # Cut before the wait, so that the caller's rows can go.
    return _arrivals(layout, nothing, {p: (to, rows.take(own)) for p, (to, own) in parcels.items()})


async def _arrivals(
    layout: Layout, nothing: Any, parcels: dict[int, Any]
) -> tuple[np.ndarray, Csr]:
    inbox = await layout.peer.exchange(parcels)
    parcels.clear()
    numbers, parts = zip(nothing, *inbox.values(), strict=True)
    return np.concatenate(numbers), stacked(parts)


def summed(count: int, numbers: np.ndarray, rows: Csr) -> Csr:
    """So many rows, each the sum of those that have its number."""
    table, local = renumber(rows.indices)
    choice = Csr.of(np.arange(len(numbers) + 1), numbers, np.ones(len(numbers)))
    total = choice.transposed(count).times(rows._replace(indices=local), len(table))
    return total._replace(indices=table[total.indices])
