"""A piece of an edge list on its way into partitions: encoded, routed, and built into a `Part`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hama_ops.errors import InputError
from hama_ops.formats import Edges
from hama_ops.formats.bad_rows import BadRows
from hama_ops.graph.build.numbering import NumberedRows
from hama_ops.graph.part import NO_WEIGHTS, Part, tally
from hama_ops.kernels.jit import jit
from hama_ops.kernels.repeats import combined, run_starts
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.parallel.directory import Census
from hama_ops.parallel.ids import Ids, concatenate, factorize, first_appearances, take
from hama_ops.parallel.shuffle import owners_by_range

# Edges as target << 32 | source, which sort into the order of a partition, and their weights.
Keyed = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Chunk(Census):
    """A piece's ids, with their out- and in-degrees, and its edges as positions among those ids."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    count: int
    bad: BadRows

    def __sizeof__(self) -> int:
        return self.nbytes + len(self.sources) * (8 if self.weights is None else 16)

    def without_ids(self) -> Chunk:
        return replace(self, ids=np.zeros(0), counts=())


class Ends(NamedTuple):
    """`Edges` with one column of ids: `size` sources, as many targets, and any further vertices."""

    ids: Ids
    size: int
    weights: np.ndarray | None
    rows: int  # of the file
    bad: BadRows

    @classmethod
    def of(cls, edges: Edges) -> Ends:
        """A step of its own, so that the edges are freed before their ids are hashed."""
        columns = [c for c in (edges.sources, edges.targets, edges.vertices) if c is not None]
        return cls(concatenate(columns), len(edges.sources), edges.weights, edges.count, edges.bad)


def encode(directed: bool, ends: Ends) -> Chunk:
    ids, size, weights, rows, bad = ends
    if isinstance(ids, np.ndarray):  # sorted at little cost, which speeds up finding them later
        ids, positions = factorize(ids)
    else:
        firsts, positions = first_appearances(ids)
        ids = take(ids, firsts)
    sources, targets = positions[:size], positions[size : 2 * size]
    outgoing, incoming = tally(sources, len(ids)), tally(targets, len(ids))
    if not directed:
        outgoing = incoming = outgoing + incoming
    return Chunk(ids, (outgoing, incoming), sources, targets, weights, rows, bad)


def route(directed: bool, chunk: Chunk, numbers: np.ndarray, splits: Splits) -> list[Keyed]:
    """The edges into each partition, in arrays of their own, which a worker can spill apart."""
    sources, targets, weights = chunk.sources, chunk.targets, chunk.weights
    if not directed:
        if weights is not None:  # one way round, so that the copies of an edge stay in order
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        back = sources != targets
        sources, targets = np.append(sources, targets[back]), np.append(targets, sources[back])
        weights = None if weights is None else np.append(weights, weights[back])
    count, owners = len(splits) - 1, owners_by_range(splits, numbers)
    incoming = chunk.counts[1] if directed and chunk.counts else tally(targets, len(numbers))
    cuts = np.append(0, np.bincount(owners, incoming, count).cumsum()).astype(np.int64)
    given = NO_WEIGHTS if weights is None else weights
    keys, dealt = np.empty(len(sources), np.uint64), np.empty(len(given))
    _deal((sources, targets, given), numbers, owners, cuts.copy(), keys, dealt)
    return [
        (keys[start:stop].copy(), None if weights is None else dealt[start:stop].copy())
        for start, stop in pairwise(cuts)
    ]


@jit
def _deal(
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    numbers: np.ndarray,
    owners: np.ndarray,
    cursors: np.ndarray,
    keys: np.ndarray,
    dealt: np.ndarray,
) -> None:
    sources, targets, weights = edges
    for edge, target in enumerate(targets):
        place = np.uint64(cursors[owners[target]])
        cursors[owners[target]] += 1
        keys[place] = np.uint64(numbers[target]) << np.uint64(32) | numbers[sources[edge]]
        if len(weights):
            dealt[place] = weights[edge]


def _in_order(inbox: list[Keyed], stable: bool) -> Keyed:
    keys = np.concatenate([keys for keys, _ in inbox])
    given = [weights for _, weights in inbox if weights is not None]
    weights = np.concatenate(given)[np.argsort(keys, stable=stable)] if given else None
    keys.sort()
    return keys, weights


def build_part(
    mirrored: bool,
    rule: str | None,
    index: int,
    own: NumberedRows,
    inbox: list[Keyed],
    splits: Splits,
) -> Part:
    """`rule` combines the copies of an edge. Without one, they are kept apart."""
    first, stop = splits[index : index + 2]
    keys, weights = _in_order(inbox, stable=rule == "last")
    repeat = np.append(False, keys[1:] == keys[:-1])[: len(keys)]
    if weights is not None and rule != "last":
        _order_copies(repeat, weights)
    if rule:
        keys, weights = _combine_copies(rule, keys, weights)
        repeat = np.zeros(len(keys), bool)
    distinct = ~repeat
    if mirrored:
        repeat[:] = False
    repeats, keys = keys[repeat], keys[distinct]
    indptr = np.searchsorted(keys, np.arange(first, stop + 1, dtype=np.uint64) << 32)
    sources = keys.astype(np.uint32)
    del keys
    needs, uses = needs_of(sources, splits[-1])
    return Part(
        ids=own.ids,
        order=own.order,
        indptr=indptr.astype(np.uint32 if len(sources) < 2**32 else np.uint64),
        sources=sources,
        weights=None if weights is None else weights[distinct],
        repeat_rows=((repeats >> 32) - first).astype(np.uint32),
        repeat_sources=repeats.astype(np.uint32),
        repeat_weights=None if weights is None else weights[repeat],
        needs=needs,
        out_degree=uses,  # of `needs`, within this part, until the parts add them up
    )


def _combine_copies(rule: str, keys: np.ndarray, weights: np.ndarray | None) -> Keyed:
    """An edge without a weight weighs 1, so a sum counts its copies."""
    starts = run_starts(keys)
    if weights is None and rule != "sum":
        return keys[starts], None
    weights = combined(rule, np.ones(len(keys)) if weights is None else weights, starts)
    if np.isnan(weights).any():
        raise InputError(f"the copies of an edge weigh inf and -inf, which have no {rule}")
    return keys[starts], weights


def needs_of(sources: np.ndarray, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct sources, rising, and how often each occurs."""
    if vertices > 4 * len(sources):  # a counter for each vertex would outweigh the edges
        needs, uses = np.unique(sources, return_counts=True)
        return needs, uses.astype(np.uint32)
    uses = tally(sources, vertices)
    needs = np.flatnonzero(uses != 0).astype(np.uint32)
    return needs, uses[needs]


def _order_copies(repeat: np.ndarray, weights: np.ndarray) -> None:
    """The lightest copy of an edge first, and the same bits for any order of the file."""
    tied = np.flatnonzero(repeat | np.roll(repeat, -1))
    copies = weights[tied]
    weights[tied] = copies[np.lexsort((copies, np.cumsum(~repeat[tied], dtype=np.uint32)))]
