"""Where a stored matrix's non-zeros lie, in a small grid of bins, found without a cluster."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hama_ops.storage import Reading

BINS = 64
READ_BYTES = 128 << 20


@dataclass(frozen=True)
class Density:
    counts: np.ndarray
    exact: bool  # else the matrix was too large to read, and a block's entries are spread over it


def density(reading: Reading) -> Density | None:
    """None unless it is a sparse matrix. It holds one block at a time."""
    version, meta = reading.version, reading.version.meta
    if meta.get("type") != "sparse" or not meta["rows"] or not meta["columns"]:
        return None
    exact = version.nbytes <= READ_BYTES
    down, across = _edges(meta["rows"]), _edges(meta["columns"])
    counts = np.zeros((len(down) - 1, len(across) - 1))
    for key, ref in version.blocks.items():
        if "." not in key:  # labels and the like
            continue
        i, j = map(int, key.split("."))
        rows = _within(down, *meta["row_splits"][i : i + 2])
        columns = _within(across, *meta["column_splits"][j : j + 2])
        if exact:
            counts += _count(reading.blocks.get(ref), rows, columns)
        else:
            [entries] = (math.prod(shape) for name, _, shape in ref.layout if name == "values")
            counts += entries * np.outer(np.diff(rows) / rows[-1], np.diff(columns) / columns[-1])
    return Density(counts, exact)


def _edges(side: int) -> np.ndarray:
    bins = min(BINS, side)
    return np.array([-(-step * side // bins) for step in range(bins + 1)])


def _within(edges: np.ndarray, start: int, stop: int) -> np.ndarray:
    return edges.clip(start, stop) - start


def _count(block: dict[str, np.ndarray], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    counts = []
    for top, bottom in pairwise(rows):
        if "indptr" in block:
            band = slice(block["indptr"][top], block["indptr"][bottom])
            used = block["indices"][band][block["values"][band] != 0]
        else:
            used = block["values"][top:bottom].nonzero()[1]
        bins = np.searchsorted(columns[1:], used, "right")
        counts.append(np.bincount(bins, minlength=len(columns) - 1))
    return np.array(counts)
