"""Names of rows and columns, and putting operands in the same order by them.

A side without labels goes by position. Two labelled sides must hold the same labels.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, strings
from hama_ops.linalg.matrix.grid import Grid, Labels
from hama_ops.linalg.matrix.indexing import take
from hama_ops.parallel.column import positions
from hama_ops.parallel.ids import as_ids, first_appearances, to_arrow

NOUNS = ("row", "column")


def as_labels(names: Any, size: int | None, axis: int) -> Any:
    """Distinct ids in Arrow, `size` of them if that is given, or None for None."""
    if names is None:
        return None
    ids = as_ids(names, f"the list of {NOUNS[axis]} labels")
    if size not in (None, len(ids)):
        raise InputError(f"there are {len(ids)} labels for {size} {NOUNS[axis]}s")
    if len(first_appearances(ids)[0]) < len(ids):
        raise InputError(f"the {NOUNS[axis]} labels must differ from each other")
    return to_arrow(ids)


def pandas_labels(value: Any) -> Labels:
    """The index and the columns of a Series or DataFrame, where they are distinct strings."""
    found: list[Any] = [None, None]
    for axis, index in enumerate(value.axes if is_pandas(value) else ()):
        if index.is_unique and index.inferred_type == "string" and not index.hasnans:
            found[axis] = strings(index.tolist())
    return found[0], found[1]


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def relabelled(grid: Grid, axis: int, labels: Any) -> Grid:
    return replace(grid, labels=(grid.labels[0], labels) if axis else (labels, grid.labels[1]))


def reindexed(grid: Grid, axis: int, wanted: pa.Array) -> Grid:
    """The rows or columns with these labels, in this order, and zeros for those that it lacks."""
    if grid.labels[axis] is None:
        raise InputError(f"the matrix has no {NOUNS[axis]} labels: give some with with_labels()")
    return _taken(grid, axis, wanted, positions(wanted, grid.labels[axis]))


def _taken(grid: Grid, axis: int, labels: Any, places: np.ndarray) -> Grid:
    return relabelled(replace(take(grid, axis, places), labels=grid.labels), axis, labels)


def aligned(grid: Grid, axis: int, wanted: Any) -> Grid:
    """The grid with one side in the order of another operand's labels."""
    own = grid.labels[axis]
    if own is None or wanted is None or own is wanted:
        return grid
    if isinstance(own, pa.Array) and isinstance(wanted, pa.Array) and own.equals(wanted):
        return grid
    places = positions(wanted, own)
    if len(wanted) != len(own) or places.min(initial=0) < 0:
        for labels, found in ((own, positions(own, wanted)), (wanted, places)):
            if len(strays := np.flatnonzero(found < 0)):
                [stray] = labels.take(from_numpy(strays[:1])).to_pylist()
                raise InputError(
                    f"labels do not fit: {stray!r} is in only one operand; add zeros for it with "
                    "reindex(), or go by position with with_labels(None, None)"
                )
    return _taken(grid, axis, wanted, places) if (places[1:] < places[:-1]).any() else grid
