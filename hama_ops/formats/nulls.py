"""Arrow arrays with nulls, to and from plain values and a mask of which are valid."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.formats.arrays import from_numpy, to_numpy


def without_nulls(numbers: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers with 0 for each null, and which of them are valid if they came from Arrow."""
    if isinstance(numbers, np.ndarray):
        return numbers, None
    zero = from_numpy(np.zeros(1, np.uint8)).cast(numbers.type)[0]
    return to_numpy(pc.coalesce(numbers, zero)), to_numpy(numbers.is_valid())


def with_nulls(column: Any, valid: np.ndarray | None) -> Any:
    """An Arrow array that is null where it is not valid. With no mask, the column as it is."""
    if valid is None:
        return column
    if isinstance(column, np.ndarray):
        column = from_numpy(column)
        return pc.if_else(from_numpy(valid), column, pa.nulls(1, column.type)[0])
    return column.take(with_nulls(np.arange(len(valid)), valid))
