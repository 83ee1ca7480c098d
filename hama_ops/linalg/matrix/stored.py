"""A matrix in the store. docs/stored-format.md describes its metadata and its blocks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines import saving
from hama_ops.engines.context import Context
from hama_ops.engines.dag import scatter
from hama_ops.engines.vertex import LOAD, Vertex, place_of
from hama_ops.formats.packing import pack, unpack
from hama_ops.linalg.matrix.blocks import Block, assemble_or_zeros
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Shape, even_splits
from hama_ops.parallel import shuffle
from hama_ops.parallel.column import PartitionedColumn
from hama_ops.parallel.ids import concatenate, inverse, to_arrow
from hama_ops.parallel.shuffle import copy_of, owners_for
from hama_ops.runtime.cluster import Cluster
from hama_ops.storage import Arrays, BlockRef, Lineage, Reading, Version

LABELS = ("row-labels", "column-labels")  # the keys of the blocks that hold them


def save_grid(
    context: Context, name: str, grid: Grid, ndim: int, lineage: Lineage, purpose: str
) -> Version:
    parts, meta = stored_form(context.cluster, grid, ndim)
    return saving.save(
        context,
        name,
        parts,
        encode_block,
        kind="matrix",
        meta=meta,
        lineage=lineage,
        purpose=purpose,
    )


def stored_form(
    cluster: Cluster, grid: Grid, ndim: int
) -> tuple[dict[str, Vertex], Callable[[list[BlockRef]], dict[str, Any]]]:
    """The blocks by key, for `encode_block`, and what makes `meta` of those that were written."""

    def meta(refs: list[BlockRef]) -> dict[str, Any]:
        return {
            "rows": grid.shape[0],
            "columns": grid.shape[1],
            "dimensions": ndim,
            "type": "sparse" if grid.sparse else "dense",
            "dtype": grid.dtype.name,
            "entries": sum(_entries(ref) for ref in refs if ref.key not in extras),
            "row_splits": grid.layout.rows,
            "column_splits": grid.layout.columns,
        } | ({"ranked": True} if grid.ranked else {})

    parts = {f"{i}.{j}": vertex for (i, j), vertex in grid.blocks.items()}
    extras = _extras(cluster, grid)
    return parts | extras, meta


def load_grid(cluster: Cluster, reading: Reading) -> Grid:
    meta = reading.version.meta
    layout = BlockLayout(tuple(meta["row_splits"]), tuple(meta["column_splits"]))
    refs = dict(reading.version.blocks)
    named = [refs.pop(key, None) for key in LABELS]
    rows = named[0] and _load_labels(cluster, reading, named[0], layout.shape[0])
    same = all(named) and len({(ref.checksum, str(ref.layout)) for ref in named if ref}) == 1
    columns = (
        rows if same else named[1] and _load_labels(cluster, reading, named[1], layout.shape[1])
    )
    grid = Grid(layout, np.dtype(meta["dtype"]), meta["type"] == "sparse", labels=(rows, columns))
    grid.ranked = meta.get("ranked", False)
    if "boxes" in refs:
        for i, j, *ends in reading.blocks.get(refs.pop("boxes"))["boxes"].tolist():
            grid.boxes[i, j] = slice(*ends[:2]), slice(*ends[2:])
    for key, ref in refs.items():
        i, j = map(int, key.split("."))
        decode = partial(decode_block, layout.block_shape((i, j)))
        grid.set((i, j), saving.loader(reading, key, decode, layout.place((i, j))), _entries(ref))
    return grid


def read_labels(reading: Reading) -> tuple[Any, Any]:
    """Of the rows and of the columns, with no cluster."""
    refs = map(reading.version.blocks.get, LABELS)
    rows, columns = (ref and _unpack_labels(reading.blocks.get(ref)) for ref in refs)
    return rows, columns


def read_rows(reading: Reading, positions: np.ndarray) -> Block:
    """Some rows, from only the blocks that hold them, with no cluster."""
    meta, refs = reading.version.meta, reading.version.blocks
    layout = BlockLayout(tuple(meta["row_splits"]), tuple(meta["column_splits"]))
    dtype, sparse = np.dtype(meta["dtype"]), meta["type"] == "sparse"
    order = np.argsort(positions)
    rising, parts = positions[order], []
    ends = np.searchsorted(rising, layout.rows).tolist()
    for i, j in layout.indices():
        if ends[i] < ends[i + 1] and (ref := refs.get(f"{i}.{j}")):
            block = decode_block(layout.block_shape((i, j)), reading.blocks.get(ref))
            rows = block[rising[ends[i] : ends[i + 1]] - layout.rows[i]]
            height, width = rows.shape
            parts.append((rows, slice(0, height), slice(0, width), ends[i], layout.columns[j]))
    whole = assemble_or_zeros(parts, (len(positions), meta["columns"]), dtype, sparse)
    return whole[inverse(order)]


def _load_labels(cluster: Cluster, reading: Reading, ref: BlockRef, length: int) -> Any:
    decode, count = _unpack_labels, owners_for(ref.nbytes, shuffle.SHARE_BYTES)
    if count == 1:
        return decode(reading.blocks.get(ref))
    block, splits = saving.loader(reading, ref.key, decode, 0.0), even_splits(length, count)
    pieces = [
        Vertex(LOAD, copy_of, block, *run, place=place_of(index, count))
        for index, run in enumerate(pairwise(splits))
    ]
    return PartitionedColumn(cluster, pieces, splits, ref.nbytes)


def _extras(cluster: Cluster, grid: Grid) -> dict[str, Vertex]:
    """The stored blocks that hold no entries. The format has one for all the labels of a side."""
    extras = {}
    for key, labels in zip(LABELS, grid.labels, strict=True):
        if labels is not None:
            pieces = PartitionedColumn.of(cluster, labels).pieces
            extras[key] = Vertex(
                "labels", _pack_labels, pieces, place=0.0, nbytes=2 * labels.nbytes
            )
    if len(grid.boxes) > 1:
        boxes = [(*at, r.start, r.stop, c.start, c.stop) for at, (r, c) in grid.boxes.items()]
        [extras["boxes"]] = scatter(cluster, "boxes", [{"boxes": np.array(boxes, np.int64)}])
    return extras


def _pack_labels(pieces: list[Any]) -> Arrays:
    return pack("labels", concatenate(pieces))


def _unpack_labels(arrays: Arrays) -> Any:
    return to_arrow(unpack("labels", arrays))


def _entries(ref: BlockRef) -> int:
    return next(math.prod(shape) for name, _, shape in ref.layout if name == "values")


def encode_block(block: Block) -> Arrays | None:
    if sp.issparse(block):
        return {"values": block.data, "indices": block.indices, "indptr": block.indptr}
    return {"values": block} if isinstance(block, np.ndarray) else block  # an extra, or None


def decode_block(shape: Shape, arrays: Arrays) -> Block:
    if "indptr" in arrays:
        return sp.csr_array((arrays["values"], arrays["indices"], arrays["indptr"]), shape=shape)
    return arrays["values"]
