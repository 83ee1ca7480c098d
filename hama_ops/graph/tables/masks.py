"""What comparisons, logic and counting do to the columns of one shard.

A null is an unknown value, as in SQL: it compares to null, and a null in a mask chooses nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import to_numpy
from hama_ops.formats.nulls import with_nulls, without_nulls
from hama_ops.graph.tables.shard import RowRequest, Shard, holds_numbers, id_kind, rows_at
from hama_ops.parallel.directory import Census
from hama_ops.parallel.ids import factorize, sort_keys, take, to_arrow

COMPARISONS = {
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
}
LOGIC = {"&": "and_kleene", "|": "or_kleene", "^": "xor"}
NUMBER = Real | Decimal | np.bool_


def as_mask(function: Any, shard: Shard) -> Shard:
    return replace(shard, columns={"mask": function(*shard.columns.values())})


def compare(sign: str, left: Any, right: Any) -> Any:
    """Two columns. NumPy compares the numbers, since it is exact between any integer types."""
    function, name = COMPARISONS[sign]
    if holds_numbers(left) and holds_numbers(right):
        (a, valid), (b, also) = without_nulls(left), without_nulls(right)
        return with_nulls(with_nulls(function(a, b), valid), also)
    if holds_numbers(left) or holds_numbers(right) or left.type != right.type:
        raise InputError(f"cannot compare {_described(left)} with {_described(right)}")
    return pc.call_function(name, [sort_keys(left), sort_keys(right)])


def compare_with(sign: str, value: Any, column: Any) -> Any:
    function, name = COMPARISONS[sign]
    if not holds_numbers(column):
        return pc.call_function(name, [sort_keys(column), sort_keys(_like(column, [value]))[0]])
    _require_numbers([value], column)
    numbers, valid = without_nulls(column)
    return with_nulls(function(numbers, value).astype(bool, copy=False), valid)


def combine(sign: str, left: Any, right: Any) -> pa.Array:
    return pc.call_function(LOGIC[sign], [_booleans(left), _booleans(right)])


def negate(column: Any) -> pa.Array:
    return pc.invert(_booleans(column))


def is_in(values: Sequence[Any], column: Any) -> Any:
    if not holds_numbers(column):
        found = rows_at(_like(column, values), column) >= 0
        return with_nulls(found, to_numpy(column.is_valid()))
    _require_numbers(values, column)
    numbers, valid = without_nulls(column)
    held = [value for value in values if _fits(value, numbers.dtype)]
    return with_nulls(np.isin(numbers, np.array(held, numbers.dtype)), valid)


def is_missing(column: Any) -> np.ndarray:
    """Null or NaN, as in pandas."""
    return to_numpy(to_arrow(column).is_null(nan_is_null=True))


def chosen(mask: Any) -> np.ndarray:
    """The rows at which a mask is true."""
    return np.flatnonzero(without_nulls(_booleans(mask))[0])


def fill(values: Mapping[str, Any], shard: Shard) -> Shard:
    filled = {name: _filled(name, shard.columns[name], value) for name, value in values.items()}
    return replace(shard, columns={**shard.columns, **filled})


def _filled(name: str, column: Any, value: Any) -> Any:
    if not holds_numbers(column):
        both = pa.concat_arrays([column, _like(column, [value])])
        return take(both, np.where(is_missing(column), len(column), np.arange(len(column))))
    _require_numbers([value], column)
    numbers, valid = without_nulls(column)
    if valid is None and numbers.dtype.kind != "f":
        return column
    if not _fits(value, numbers.dtype) and numbers.dtype.kind != "f":
        raise InputError(f"the column {name!r} holds {numbers.dtype}, which cannot be {value!r}")
    return np.where(is_missing(column), np.array(value, numbers.dtype), numbers)


def _fits(value: Any, dtype: np.dtype) -> bool:
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return bool(dtype.type(value).item() == value)
    except (OverflowError, ValueError):
        return False


def is_real(column: Any) -> bool:
    return pa.types.is_floating(to_arrow(column[:0]).type)


def census(shard: Shard) -> Census:
    """The distinct values of the first column, with their counts. Missing ones do not count."""
    column = take(shard.values, np.flatnonzero(~is_missing(shard.values)))
    if holds_numbers(column):
        column = without_nulls(column)[0]
        if column.dtype.kind == "f":
            column = _flip((column.astype(np.float64) + 0.0).view(np.int64))
        elif column.dtype != np.uint64:
            column = column.astype(np.int64, copy=False)
    values, codes = factorize(column)
    return Census(values, (np.bincount(codes, minlength=len(values)),))


def with_real_ids(shard: Shard) -> Shard:
    """Undoes what `census` does to real values."""
    return replace(shard, ids=_flip(shard.ids).view(np.float64))


def _flip(bits: np.ndarray) -> np.ndarray:
    """Between the bits of reals, and integers that rise as the reals do."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


def _booleans(column: Any) -> pa.Array:
    if (column := to_arrow(column)).type != pa.bool_():
        raise InputError(
            f"a mask must hold booleans, not {_described(column)}: "
            "compare first, in brackets, as in (a > 1) & (b < 2)"
        )
    return column


def _like(column: pa.Array, values: Sequence[Any]) -> pa.Array:
    """The values, in the type of a column of ids."""
    kind = id_kind(column)
    # As text, 10 would be less than 9.
    numbers = [] if kind.startswith("decimal") else [v for v in values if isinstance(v, NUMBER)]
    ids, places = RowRequest.of(values, kind)
    if strays := numbers or [values[k] for k in np.setdiff1d(np.arange(len(values)), places)[:1]]:
        raise InputError(f"{strays[0]!r} does not fit a column of {_described(column)}")
    return ids


def _require_numbers(values: Sequence[Any], column: Any) -> None:
    for value in values:
        if not isinstance(value, NUMBER):
            raise InputError(f"{value!r} does not fit a column of {_described(column)}")


def _described(column: Any) -> str:
    kind = to_arrow(column[:0]).type
    return {pa.large_string(): "text", pa.float64(): "float64"}.get(kind, str(kind))
