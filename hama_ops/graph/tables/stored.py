"""A table of vertex values in the store. docs/stored-format.md describes it.

Its rows lie by rising id in small blocks, and its metadata has the id that starts each block. So
an id is looked up in one block, however large the table is.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hama_ops.engines import saving
from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.formats.arrays import text, to_numpy
from hama_ops.formats.nulls import with_nulls, without_nulls
from hama_ops.formats.packing import pack, unpack
from hama_ops.graph.tables.shard import RowRequest, Shard, holds_numbers, id_kind, in_order, stacked
from hama_ops.linalg.matrix.layout import even_splits
from hama_ops.parallel import shuffle
from hama_ops.parallel.ids import Ids, argsort, concatenate, inverse, take
from hama_ops.storage import Arrays, BlockRef, Blocks, Lineage, Reading, Version

BLOCK_BYTES = 2_000_000  # about; HBase has a row for each 2 MiB of a block


def save_shards(
    context: Context,
    name: str,
    shards: Sequence[Vertex],
    meta: Mapping[str, Any],
    lineage: Lineage,
    purpose: str,
) -> Version:
    def write(blocks: Blocks) -> tuple[list[BlockRef], dict[str, Any]]:
        pieces, lengths = in_order(context.cluster, pointwise("save", _by_id, shards), _same)
        writers = [
            Vertex("save", _write, blocks, first, piece, place=piece.place)
            for first, piece in zip([0, *accumulate(lengths)], pieces, strict=False)
        ]
        refs, starts = zip(*compute(context.cluster, writers), strict=True)
        numbered = enumerate(ref for some in refs for ref in some)
        ids = concatenate(starts)
        index = {"id_kind": id_kind(ids), "id_splits": _as_json(ids)[1:]}
        return [replace(ref, key=str(number)) for number, ref in numbered], {**meta, **index}

    return saving.publish(context, name, write, kind="values", lineage=lineage, purpose=purpose)


def _by_id(shard: Shard) -> Shard:
    return shard if shard.by_id else Shard(shard.ids, inverse(argsort(shard.ids)), shard.columns)


def _same(shard: Shard) -> Shard:
    return shard


def _write(blocks: Blocks, first: int, shard: Shard) -> tuple[list[BlockRef], Ids]:
    """The blocks of some sorted rows, and the first id of each."""
    splits = even_splits(len(shard), shuffle.owners_for(sys.getsizeof(shard), BLOCK_BYTES))
    refs = []
    for start, stop in pairwise(splits):
        order = np.arange(first + start, first + stop, dtype=np.uint32)
        arrays = pack("ids", shard.ids[start:stop]) | {"order": order}
        for index, column in enumerate(shard.columns.values()):
            arrays |= _pack(f"column{index}", column[start:stop])
        refs.append(blocks.put("", arrays))
    return refs, take(shard.ids, np.array(splits[:-1])[: len(shard)])


def _pack(name: str, column: Any) -> Arrays:
    if isinstance(column, np.ndarray) or not (holds_numbers(column) or column.null_count):
        return pack(name, column)
    plain = without_nulls(column)[0] if holds_numbers(column) else column
    return pack(name, plain) | {f"{name}.valid": to_numpy(column.is_valid())}


def _as_json(ids: Ids) -> list[Any]:
    return ids.tolist() if isinstance(ids, np.ndarray) else text(ids).to_pylist()


def decode(names: Sequence[str], blocks: Sequence[Arrays]) -> Shard:
    """The rows of some blocks."""

    def column(name: str, arrays: Arrays) -> Any:
        return with_nulls(unpack(name, arrays), arrays.get(f"{name}.valid"))

    def shard(arrays: Arrays) -> Shard:
        columns = {name: column(f"column{index}", arrays) for index, name in enumerate(names)}
        return Shard(unpack("ids", arrays), arrays["order"], columns)

    return stacked(list(map(shard, blocks)))


def load_shards(reading: Reading, numbers: Sequence[int]) -> list[Vertex]:
    """The rows of these blocks. Small blocks share a task."""
    meta = reading.version.meta
    size = max(1, shuffle.SHARE_BYTES // 2 // BLOCK_BYTES) if "id_splits" in meta else 1
    groups = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    read = partial(decode, meta["columns"])
    return [
        saving.joint_loader(reading, list(map(str, group)), read, place_of(index, len(groups)))
        for index, group in enumerate(groups)
    ]


def blocks_with(version: Version, given: Sequence[Any]) -> Sequence[int]:
    """The numbers of the blocks that may hold these ids: at least one, for the types' sake."""
    if "id_splits" not in version.meta:
        return range(len(version.blocks))
    kind, splits = version.meta["id_kind"], version.meta["id_splits"]
    wanted = RowRequest.of(given, kind).ids
    if isinstance(wanted, np.ndarray):
        numbers = np.searchsorted(np.array(splits, kind), wanted, "right")
    else:  # Python sorts bytes, text, UUIDs and decimals as the blocks are sorted
        starts = RowRequest.of(splits, kind).ids.to_pylist()
        numbers = np.array([bisect_right(starts, id_) for id_ in wanted.to_pylist()], int)
    return np.unique(numbers).tolist() or [0]
