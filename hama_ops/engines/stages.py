"""Dryad's ways to build and connect stages of vertices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.errors import InputError

FAN_IN = 8
DIRECT_ITEMS = 4096
BAND_BYTES = 16 << 20


def clone(stage: str, function: Callable[..., Any], count: int, *arguments: Any) -> list[Vertex]:
    """`count` vertices spread over the workers, each running `function(index, *arguments)`."""
    return [
        Vertex(stage, function, index, *arguments, place=place_of(index, count))
        for index in range(count)
    ]


def pointwise(stage: str, function: Callable[..., Any], *sources: Sequence[Vertex]) -> list[Vertex]:
    """A vertex for each position of the source stages, placed beside the first."""
    if len({len(source) for source in sources}) != 1:
        sizes = " and ".join(str(len(source)) for source in sources)
        raise InputError(f"{stage} connects pointwise to stages of {sizes} vertices")
    return [
        Vertex(stage, function, *inputs, place=inputs[0].place)
        for inputs in zip(*sources, strict=True)
    ]


def pick(source: Vertex, index: Any, stage: str = "pick") -> Vertex:
    """One item of a result, taken where the result lies so that only the item travels."""
    return Vertex(stage, getitem, source, index, place=source.place)


def all_to_all(
    sources: Sequence[Vertex], count: int, nbytes: float = math.inf
) -> Sequence[list[Vertex] | Vertex]:
    """Each source gives a list of `count` items. As an argument, inbox j is a list of every
    source's item j, in the sources' order.

    A vertex for each item would be too many in a large exchange, which takes two steps instead.
    Items that are known to be small, `nbytes` in all, change hands in a few vertices.
    """
    width = int(min(count, count * BAND_BYTES / max(nbytes, 1)))
    if min(width, len(sources)) > 2 and len(sources) * count <= DIRECT_ITEMS * width:
        return [
            inbox
            for first in range(0, count, width)
            for inbox in _band(sources, first, width, count)
        ]
    if len(sources) * count <= DIRECT_ITEMS or min(len(sources), count) < 16:
        return [[pick(source, index, "route") for source in sources] for index in range(count)]
    width = math.isqrt(count)
    inboxes = []
    for first in range(0, count, width):
        bands = [pick(source, slice(first, first + width), "route") for source in sources]
        groups = [bands[start : start + width] for start in range(0, len(bands), width)]
        turn = first // width  # or a few workers would do all the regrouping
        turned = [Vertex("regroup", _turn, g, place=g[turn % len(g)].place) for g in groups]
        for index in range(first, min(first + width, count)):
            runs = [pick(group, index - first, "route") for group in turned]
            inboxes.append(Vertex("collect", _chain, runs, place=place_of(index, count)))
    return inboxes


def _band(sources: Sequence[Vertex], first: int, width: int, count: int) -> list[Vertex]:
    """The inboxes from `first` on, through one vertex."""
    items = slice(first, min(first + width, count))
    given = list(sources) if width == count else [pick(s, items, "route") for s in sources]
    turned = Vertex("regroup", _turn, given, place=place_of(first, count))
    return [pick(turned, index, "route") for index in range(items.stop - first)]


def _turn(lists: list[list[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*lists, strict=True)))


def _chain(lists: list[list[Any]]) -> list[Any]:
    return [item for items in lists for item in items]


def tree(
    stage: str,
    combine: Callable[[list[Any]], Any],
    sources: Sequence[Vertex],
    fan_in: int = FAN_IN,
    place: float | None = None,
) -> Vertex:
    """Combine the sources, `fan_in` neighbours at a time, with the root at `place`.

    The tree's shape depends on the number of sources alone, so sums repeat to the bit.
    """
    level = list(sources)
    while len(level) > 1:
        groups = [level[start : start + fan_in] for start in range(0, len(level), fan_in)]
        at_root = len(groups) == 1 and place is not None
        level = [
            group[0]
            if len(group) == 1
            else Vertex(
                stage,
                combine,
                group,
                place=place if at_root else group[0].place,
                nbytes=max(source.nbytes for source in group),
            )
            for group in groups
        ]
    return level[0]
