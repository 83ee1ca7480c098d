"""From labels inside a loop to ids: the smallest id of each group, and ids in sorted order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hama_ops.graph.part import Part
from hama_ops.kernels.intrinsics import empty, zeros
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.ids import Ids, concatenate, take
from hama_ops.parallel.layout import Layout, replicate

NOBODY = np.iinfo(np.uint64).max
FEW_LABELS = 1 << 15  # over all partitions


class Groups(NamedTuple):
    names: Ids  # for each label, the smallest id in its group
    sizes: np.ndarray  # for each label
    total: int  # groups in the whole graph
    largest: int


async def name_groups(
    layout: Layout, part: Part, labels: np.ndarray, members: np.ndarray
) -> Groups:
    """Row r is in the group `labels[members[r]]`. Labels are positions, and may repeat."""
    sent = _summarize(members, len(labels), part.order, layout.first)
    few = len(labels) * layout.peer.count <= FEW_LABELS and bool(sent[1].all())
    ids = take(part.ids, sent[0].astype(np.uint32) - layout.first) if few else None
    if named := await replicate(layout.peer, (labels, *sent, ids) if few else None, _name_all):
        return named[layout.peer.index]
    rows, *given = await layout.send(labels, *sent)
    del sent
    # The owner of a label adds up its group.
    groups, *counts = _add_up(layout.rows, rows, *given)
    totals, largest = zip(*await layout.peer.all_gather(counts), strict=True)
    del rows, given
    leaders, sizes = (await layout.fetch(groups, labels)).T
    del groups
    return Groups(await layout.fetch(part.ids, leaders.copy()), sizes, sum(totals), max(largest))


def _name_all(pieces: list[Any]) -> list[Groups]:
    """If all partitions have few labels, one round names them: each comes with its leader's id."""
    if any(piece is None for piece in pieces):
        return []
    labels, leaders, sizes, ids = map(concatenate, zip(*pieces, strict=True))
    distinct, rows = renumber(labels)
    leaders = leaders >> 32 << 32 | np.arange(len(leaders), dtype=np.uint64)
    groups, total, largest = _add_up(len(distinct), rows, leaders, sizes)
    shares = np.split(groups[rows], np.cumsum([len(piece[0]) for piece in pieces[:-1]], dtype=int))
    return [Groups(take(ids, own[:, 0].copy()), own[:, 1], total, largest) for own in shares]


async def sorted_positions(layout: Layout, part: Part) -> np.ndarray:
    """This partition's share of the vector of all positions, in the order of their ids."""
    places, positions = await layout.send(part.order, layout.positions())
    by_place = np.empty_like(positions)
    by_place[places] = positions
    return by_place


@jit
def _summarize(
    members: np.ndarray, count: int, order: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each label, its leader's place among the sorted ids above its position; and its size."""
    leaders, sizes = np.full(count, NOBODY), zeros(count, np.uint32)
    for row, label in enumerate(members):
        key = np.uint64(order[row]) << np.uint64(32) | np.uint64(first + row)
        if key < leaders[label]:
            leaders[label] = key
        sizes[label] += 1
    return leaders, sizes


@jit
def _add_up(
    count: int, rows: np.ndarray, leaders: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, int, int]:
    """For each row, its group's leader's position and size; how many groups, and the largest."""
    groups, places = zeros((count, 2), np.uint32), empty(count, np.uint32)
    total = largest = 0
    for index, row in enumerate(rows):
        if not groups[row, 1] or leaders[index] >> np.uint64(32) < places[row]:
            places[row], groups[row, 0] = leaders[index] >> np.uint64(32), np.uint32(leaders[index])
        total += groups[row, 1] == 0
        groups[row, 1] += sizes[index]
        largest = max(largest, int(np.int64(groups[row, 1])))
    return groups, total, largest
