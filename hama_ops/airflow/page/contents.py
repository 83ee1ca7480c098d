"""A stored version's rows, read a block at a time and with no cluster."""

from __future__ import annotations

import math
import mmap
import tempfile
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hama_ops.formats.packing import unpack
from hama_ops.graph.exporting import edges_of
from hama_ops.graph.stored import decode_part
from hama_ops.graph.tables.stored import decode
from hama_ops.linalg.matrix.blocks import Block, assemble_or_zeros, cut
from hama_ops.linalg.matrix.layout import even_splits, length
from hama_ops.linalg.matrix.stored import decode_block
from hama_ops.parallel.ids import to_arrow
from hama_ops.programs.pairs import stored_tables
from hama_ops.storage import Arrays, Reading

PANEL_BYTES = 128 << 20
TABLE_EDGES = 1 << 20


def blocks(reading: Reading) -> Iterator[Arrays]:
    """In the order of their keys, which are numbers with points between."""
    refs = reading.version.blocks
    for key in sorted(refs, key=lambda key: list(map(int, key.split(".")))):
        yield reading.blocks.get(refs[key])


def values(reading: Reading) -> Iterator[pa.Table]:
    names = reading.version.meta["columns"]
    return (decode(names, [arrays]).to_arrow() for arrays in blocks(reading))


def pairs(reading: Reading) -> Iterator[pa.Table]:
    return stored_tables(reading.version.meta, lambda: blocks(reading))


def vertices(reading: Reading) -> Iterator[pa.Table]:
    return (pa.table({"id": to_arrow(unpack("ids", arrays))}) for arrays in blocks(reading))


def edges(reading: Reading) -> Iterator[pa.Table]:
    """With their repeats, and both ways if the graph is undirected, as `Graph.write` has them."""
    splits, ids = reading.version.meta["splits"], _mapped(vertices(reading))
    for index, part in enumerate(map(decode_part, blocks(reading))):
        runs = np.split(part.needs, np.searchsorted(part.needs, splits[1:-1]))
        owners = zip(ids, runs, splits, strict=False)
        needed = pa.concat_arrays([own.take(run - first) for own, run, first in owners])
        pieces = (len(part.sources) + len(part.repeat_sources)) // TABLE_EDGES + 1
        for piece in range(pieces):
            sources, rows, *weights = edges_of(part, splits[index], False, piece, pieces)
            found = [needed.take(sources), ids[index].take(rows), *map(to_arrow, weights)]
            yield pa.Table.from_arrays(found, ["source", "target", "weight"][: len(found)])


def _mapped(tables: Iterator[pa.Table]) -> list[pa.Array]:
    """The one column of each table, in a temporary file, since all of them may not fit memory."""
    with tempfile.TemporaryFile() as spool:
        ends = [0]
        for table in tables:
            with pa.ipc.new_stream(spool, table.schema) as writer:
                writer.write_batch(pa.record_batch([table[0].chunk(0)], table.schema))
            ends.append(spool.tell())
        spool.flush()
        whole = pa.py_buffer(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    return [pa.ipc.open_stream(whole[a:b]).read_next_batch()[0] for a, b in pairwise(ends)]


def panels(reading: Reading) -> Iterator[Block]:
    """A matrix's rows, in runs. A row of blocks that is too large is read once for each run."""
    meta = reading.version.meta
    dtype, sparse = np.dtype(meta["dtype"]), meta["type"] == "sparse"
    for i, (top, bottom) in enumerate(pairwise(meta["row_splits"])):
        held = [
            (ref, left, right - left)
            for j, (left, right) in enumerate(pairwise(meta["column_splits"]))
            if (ref := reading.version.blocks.get(f"{i}.{j}"))
        ]
        height = bottom - top
        dense_bytes = 0 if sparse else height * meta["columns"] * dtype.itemsize
        nbytes = max(1, dense_bytes, sum(ref.nbytes for ref, _, _ in held))
        count = 1 if len(held) == 1 and sparse else math.ceil(nbytes / PANEL_BYTES)
        for start, stop in pairwise(even_splits(height, count)):
            rows, parts = slice(start, stop), []
            for ref, left, width in held:
                block = decode_block((height, width), reading.blocks.get(ref))
                piece = cut(block, rows, across := slice(0, width))
                piece = piece if piece is block else piece.copy()  # a view would keep the block
                parts.append((piece, slice(0, length(rows)), across, 0, left))
            yield assemble_or_zeros(parts, (length(rows), meta["columns"]), dtype, sparse)
