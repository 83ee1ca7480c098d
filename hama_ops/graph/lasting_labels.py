"""Carries the labels of an earlier night's components over to tonight's.

    vertices by id >> votes by label >> claims by component >> each partition's rows

Each >> is a shuffle by hash, so no worker holds all ids. `components` states the rules.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.context import Context
from hama_ops.engines.dag import persist, persist_and_compute
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.ingest import ingest
from hama_ops.engines.origin import imported
from hama_ops.engines.stages import pointwise
from hama_ops.engines.user_errors import brief
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Edges
from hama_ops.formats.arrays import to_numpy
from hama_ops.formats.graphs import open_graph
from hama_ops.graph.lookup import scattered
from hama_ops.graph.running import also_from
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.ids import (
    Ids,
    as_ids,
    as_kind,
    common_kind,
    concatenate,
    factorize,
    first_appearances,
    hashes,
    kind_of,
    search,
    take,
)
from hama_ops.parallel.shuffle import (
    Columns,
    Shuffle,
    bytes_of,
    cut,
    joined,
    owners_for,
    share_bytes,
)
from hama_ops.storage import Lineage

COLUMN = "component"


def as_labels(context: Context, start: VertexValues | Mapping[Any, Any]) -> VertexValues:
    if isinstance(start, VertexValues):
        return start if len(start.columns) == 1 else start[COLUMN]
    if not hasattr(start, "items"):
        raise InputError(f"start must be earlier components or a dict, not {brief(start)}")
    ids, labels = (as_ids([pair[side] for pair in start.items()], "start") for side in (0, 1))
    with preparing():
        shards = scattered(context.cluster, COLUMN, ids, labels)
    return VertexValues(context, shards, [COLUMN], len(ids), Lineage("labels"), {})


def read_labels(context: Context, path: str) -> VertexValues:
    """From a table with the columns `id` and `component`, on the workers."""
    with preparing():
        file = open_graph(path, source="id", target=COLUMN, weight=False)
        shards, counts = ingest(context.cluster, "read-labels", file.pieces, _shard, _length)
    return VertexValues(context, shards, [COLUMN], sum(counts), imported(path, file.summary), {})


def carry_over(found: VertexValues, start: VertexValues) -> VertexValues:
    """The components that were `found`, each under the label that it inherits from `start`."""
    cluster = found.context.cluster
    earlier = pointwise("read-labels", _labelled, start.shards)
    shards = persist(cluster, found.shards)
    both = [*earlier, *pointwise("read-labels", _labelled, shards)]
    held, kinds = persist_and_compute(cluster, earlier, pointwise(COUNT, _kinds, both))
    kind = common_kind(set().union(*kinds))
    nbytes = bytes_of(cluster, shards) + bytes_of(cluster, held)
    count = owners_for(nbytes, share_bytes(cluster))

    def shuffle(tables: Sequence[Vertex]) -> Shuffle:
        owners = pointwise("place-ids", partial(_owners, count), tables)
        return Shuffle("keep-labels", owners, count, nbytes)

    def by_first_column(tables: Sequence[Vertex]) -> list[Vertex]:
        return shuffle(tables).send(tuple, list(zip(tables)), joined)

    tonight = by_first_column(pointwise("keep-labels", partial(_vertices, kind), shards))
    before = by_first_column(pointwise("keep-labels", partial(_of_kind, kind), held))
    votes = by_first_column(pointwise("keep-labels", _votes, tonight, before))
    claims = by_first_column(pointwise("keep-labels", _claims, votes, tonight))
    names = pointwise("keep-labels", partial(_components, kind), shards)
    asking = shuffle(names)
    answers = pointwise("keep-labels", _winners, claims, asking.send(tuple, list(zip(names)), list))
    renamed = pointwise("keep-labels", _renamed, shards, asking.reply(answers, nbytes))
    kept, lineage = persist(cluster, renamed), found.lineage
    result = VertexValues(found.context, kept, found.columns, len(found), lineage, found.facts)
    return also_from(result, start)


def _shard(rows: Edges) -> Shard:
    return Shard(rows.sources, np.arange(len(rows.sources)), {COLUMN: rows.targets})


def _length(shard: Shard) -> int:
    return len(shard.ids)


def _labelled(shard: Shard) -> Columns:
    """A null is no label."""
    ids, labels = shard.ids, shard.values
    if getattr(labels, "null_count", 0):
        ids, labels = take(ids, np.flatnonzero(to_numpy(labels.is_valid()))), labels.drop_null()
    return ids, as_ids(labels, "start")


def _kinds(table: Columns) -> set[str]:
    return {kind_of(column) for column in table if len(column)}


def _of_kind(kind: str, table: Columns) -> Columns:
    return tuple(as_kind(column, kind) for column in table)


def _vertices(kind: str, shard: Shard) -> Columns:
    return _of_kind(kind, (shard.ids, shard.values))


def _components(kind: str, shard: Shard) -> Columns:
    return (as_kind(take(shard.values, first_appearances(shard.values)[0]), kind),)


def _owners(count: int, table: Columns) -> np.ndarray:
    return ((hashes(table[0]) >> np.uint64(16)).astype(np.uint32) % count).astype(np.uint16)


def _rows(table: Columns, rows: np.ndarray) -> Columns:
    return tuple(take(column, rows) for column in table)


def _votes(tonight: Columns, before: Columns) -> Columns:
    """Each label, with a component and the number of its vertices that had the label."""
    ids, labels = before
    firsts, codes = first_appearances(ids)
    if len(firsts) < len(ids):
        [twice] = take(ids, np.flatnonzero(np.bincount(codes)[codes] > 1)[:1]).tolist()
        raise InputError(f"start lists the vertex {twice!r} twice")
    rows = search(tonight[0], ids)
    stayed = np.flatnonzero(rows >= 0)
    return _added_up(take(labels, stayed), take(tonight[1], rows[stayed]), np.ones(len(stayed)))


def _added_up(labels: Ids, components: Ids, votes: np.ndarray) -> Columns:
    high, low = (first_appearances(ids)[1].astype(np.int64) for ids in (labels, components))
    firsts, pairs = first_appearances(high << 31 | low)
    return take(labels, firsts), take(components, firsts), np.bincount(pairs, votes).astype(float)


def _claims(votes: Columns, tonight: Columns) -> Columns:
    """For each label, the one component that may keep it: (component, label, votes)."""
    labels, components, _ = votes = _added_up(*votes)
    rows = search(tonight[0], labels)
    allowed, named = rows < 0, np.flatnonzero(rows >= 0)
    homes = first_appearances(concatenate([take(tonight[1], rows[named]), take(components, named)]))
    allowed[named] = np.equal(*np.split(homes[1], 2))
    labels, components, counts = _best(_rows(votes, np.flatnonzero(allowed)))
    return components, labels, counts


def _best(table: Columns) -> Columns:
    """Of the rows (group, choice, votes), each group's with most votes, then the least choice."""
    groups, choices, votes = table
    codes = first_appearances(groups)[1]
    contested = np.bincount(codes)[codes] > 1
    rows = np.flatnonzero(contested)
    rows = rows[np.lexsort((factorize(take(choices, rows))[1], -votes[rows], codes[rows]))]
    winners = rows[np.unique(codes[rows], return_index=True)[1]]
    return _rows(table, np.append(np.flatnonzero(~contested), winners))


def _winners(claims: Columns, asked: list[Columns]) -> list[Ids]:
    """The label of each component that is asked for. One without a claim keeps its own name."""
    components, labels, _ = _best(claims)
    [names] = joined(asked)
    rows = search(concatenate([components, names]), names)
    return cut(take(concatenate([labels, names]), rows), asked)


def _renamed(shard: Shard, labels: Ids) -> Shard:
    return replace(shard, columns={COLUMN: take(labels, first_appearances(shard.values)[1])})
