"""Where a stored matrix's non-zeros lie, in a small grid of bins, found without a cluster."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hama_ops.kernels.bins import count_in, edges_in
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
    counts = np.zeros((min(BINS, meta["rows"]), min(BINS, meta["columns"])))
    for key, ref in version.blocks.items():
        if "." not in key:  # labels and the like
            continue
        i, j = map(int, key.split("."))
        spans = slice(*meta["row_splits"][i : i + 2]), slice(*meta["column_splits"][j : j + 2])
        shape = meta["rows"], meta["columns"]
        (down, rows), (across, columns) = map(edges_in, spans, shape, counts.shape)
        if exact:
            arrays = reading.blocks.get(ref)
            block = arrays["values"]
            if "indptr" in arrays:
                parts = block, arrays["indices"], arrays["indptr"]
                block = sp.csr_array(parts, shape=(rows[-1], columns[-1]))
            counts[down, across] += count_in(block, rows, columns)
        else:
            [entries] = (math.prod(size) for name, _, size in ref.layout if name == "values")
            shares = np.outer(np.diff(rows) / rows[-1], np.diff(columns) / columns[-1])
            counts[down, across] += entries * shares
    return Density(counts, exact)
