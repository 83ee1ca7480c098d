"""A piece of an edge list on its way into partitions: encoded, routed, and built into a `Part`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hama_ops.formats import Edges
from hama_ops.graph.build.numbering import Census, Numbering
from hama_ops.graph.owners import find_owners
from hama_ops.graph.part import NO_WEIGHTS, Part, tally
from hama_ops.kernels.jit import jit
from hama_ops.parallel.ids import as_kind, concatenate, factorize, locate, take

# Edges as target << 32 | source, which sort into the order of a partition, and their weights.
Keyed = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Chunk:
    """A piece's edges, as positions in its own census."""

    census: Census
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    count: int

    def __sizeof__(self) -> int:
        return self.census.__sizeof__() + len(self.sources) * (8 if self.weights is None else 16)


def encode(directed: bool, edges: Edges) -> Chunk:
    columns = [c for c in (edges.sources, edges.targets, edges.vertices) if c is not None]
    ids, positions = factorize(concatenate(columns))
    size = len(edges.sources)
    sources, targets = positions[:size], positions[size : 2 * size]
    outgoing, incoming = tally(sources, len(ids)), tally(targets, len(ids))
    if not directed:
        outgoing = incoming = outgoing + incoming
    return Chunk(Census(ids, outgoing, incoming), sources, targets, edges.weights, edges.count)


def route(chunk: Chunk, table: Numbering, kind: str, directed: bool) -> list[Keyed]:
    """The edges into each partition, in arrays of their own, which a worker can spill apart."""
    numbers = table.numbers[locate(table.ids, as_kind(chunk.census.ids, kind))]
    sources, targets, weights = chunk.sources, chunk.targets, chunk.weights
    if not directed:
        back = sources != targets
        sources, targets = np.append(sources, targets[back]), np.append(targets, sources[back])
        weights = None if weights is None else np.append(weights, weights[back])
    count, owners = len(table.splits) - 1, np.empty(len(numbers), np.uint16)
    find_owners(np.array(table.splits), numbers, owners)
    incoming = chunk.census.incoming if directed else tally(targets, len(numbers))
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


def _in_order(inbox: list[Keyed]) -> Keyed:
    keys = np.concatenate([keys for keys, _ in inbox])
    given = [weights for _, weights in inbox if weights is not None]
    weights = np.concatenate(given)[np.argsort(keys)] if given else None
    keys.sort()
    return keys, weights


def build_part(index: int, table: Numbering, inbox: list[Keyed], mirrored: bool) -> Part:
    first, stop = table.splits[index : index + 2]
    keys, weights = _in_order(inbox)
    repeat = np.append(False, keys[1:] == keys[:-1])[: len(keys)]
    if weights is not None:
        _order_copies(repeat, weights)
    distinct = ~repeat
    if mirrored:
        repeat[:] = False
    repeats, keys = keys[repeat], keys[distinct]
    indptr = np.searchsorted(keys, np.arange(first, stop + 1, dtype=np.uint64) << 32)
    sources = keys.astype(np.uint32)
    del keys
    uses = tally(sources, table.splits[-1])
    needs = np.flatnonzero(uses != 0).astype(np.uint32)
    order = table.order[first:stop].copy()
    return Part(
        ids=take(table.ids, order),
        order=order,
        indptr=indptr.astype(np.uint32 if len(sources) < 2**32 else np.uint64),
        sources=sources,
        weights=None if weights is None else weights[distinct],
        repeat_rows=((repeats >> 32) - first).astype(np.uint32),
        repeat_sources=repeats.astype(np.uint32),
        repeat_weights=None if weights is None else weights[repeat],
        needs=needs,
        out_degree=uses[needs],  # of `needs`, within this part, until the parts add them up
    )


def _order_copies(repeat: np.ndarray, weights: np.ndarray) -> None:
    """The lightest copy of an edge first, and the same bits for any order of the file."""
    tied = np.flatnonzero(repeat | np.roll(repeat, -1))
    copies = weights[tied]
    weights[tied] = copies[np.lexsort((copies, np.cumsum(~repeat[tied], dtype=np.uint32)))]
