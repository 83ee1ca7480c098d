"""Which columns of a map's table are the key, and what becomes of the others."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines.user_errors import brief
from hama_ops.errors import InputError, Overflow
from hama_ops.formats.arrays import from_numpy
from hama_ops.formats.conversion import from_pandas, unpacked
from hama_ops.programs.aggregation.groups import WIDE_DIGITS
from hama_ops.programs.batches import BATCH_ROWS, without_index

# What a key's values come to, as plain Python.
NAMED: dict[str, Callable[[Any], Any]] = {
    "sum": sum,
    "count": len,
    "min": min,
    "max": max,
    "mean": statistics.fmean,
}
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "sum": (sum, np.sum),
    "len": (len,),  # unlike "count", it counts nulls
    "min": (min, np.min),
    "max": (max, np.max),
    "mean": (statistics.fmean, statistics.mean, np.mean),
}
# How the partial results of each are combined.
_OPERATIONS = {"min": ["min"], "max": ["max"], "mean": ["sum", "sum"]}


def name_of(reduce: Any) -> str | None:
    """The aggregation that a name or a function stands for, if any."""
    if not isinstance(reduce, str):
        return next((n for n, known in _FUNCTIONS.items() if any(reduce is f for f in known)), None)
    if reduce not in NAMED:
        raise InputError(f"there is no aggregation {reduce!r}: use {', '.join(NAMED)}")
    return reduce


def as_function(reduce: Any) -> Any:
    """A named aggregation as a function of values, for a map that gives pairs."""
    if isinstance(reduce, Mapping):
        return list  # never called: such a job refuses pairs
    return partial(_without_nulls, reduce) if isinstance(reduce, str) else reduce


def _without_nulls(name: str, values: Iterable[Any]) -> Any:
    present = (value for value in values if value is not None)
    if name == "count":
        return sum(1 for _ in present)
    return NAMED[name](present) if any(value is not None for value in values) else None


def column_names(option: str, given: Any) -> tuple[str, ...]:
    """From None, one name or several."""
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if given is not None and not (names and all(isinstance(name, str) for name in names)):
        raise InputError(f"{option} must name one or more columns, not {brief(given)}")
    return () if given is None else names


def pairs_in(table: pa.Table, width: int) -> Iterator[tuple[Any, Any]]:
    """The first `width` columns are the key and the rest the value. Several make a tuple."""
    for batch in table.to_batches(BATCH_ROWS):
        lists = [column.to_pylist() for column in batch.columns]
        sides = lists[:width], lists[width:]
        yield from zip(*(zip(*s, strict=True) if s[1:] else s[0] for s in sides), strict=True)


@dataclass(frozen=True)
class Aggregation:
    """`how` is one aggregation, one for each named column, or None if Python reduces the rows."""

    how: str | dict[str, str] | None
    key: tuple[str, ...]

    @classmethod
    def of(cls, reduce: Any, key: Any, combine: Any, partition: Any) -> Aggregation:
        keys = column_names("key", key)
        if isinstance(combine, str) and name_of(combine) not in ("sum", "min", "max"):
            raise InputError(f"{combine!r} cannot combine its own results: leave combine out")
        if not isinstance(reduce, Mapping):
            how = name_of(reduce)
            plain = partition is None and (combine is None or name_of(combine) == how)
            return cls(how if plain else None, keys)
        names = {column: name for column, how in reduce.items() if (name := name_of(how))}
        if not names or len(names) < len(reduce):
            raise InputError(f"reduce must give each column one of {', '.join(NAMED)}")
        if combine is not None or partition is not None:
            raise InputError("a dict of aggregations takes neither combine nor partition")
        return cls(names, keys)

    def arranged(self, returned: Any) -> pa.Table:
        """What a map returned, as a table of the key's columns and then the value's."""
        table = _as_table(returned, self.key)
        names = table.column_names
        if isinstance(self.how, dict):
            values = list(self.how)
            keys = list(self.key) or [name for name in names if name not in values]
        else:
            keys = list(self.key) or names[:-1] or names
            values = [name for name in names if name not in keys]
        if not values and self.how in ("count", "len"):
            table = table.append_column("count", from_numpy(np.ones(len(table), np.uint8)))
            names, values = table.column_names, ["count"]
        problem = ""
        if absent := [name for name in (*keys, *values) if name not in names]:
            problem = f"has no column {absent[0]!r}"
        elif len(set(names)) < len(names) or len({*keys, *values}) < len(keys) + len(values):
            problem = "has a column twice"
        elif not keys or not values:
            problem = "needs a column for the key and one for the value"
        elif values == ["key"] and not self.key:
            problem = "ends with the column for the value: put the key first, or set key="
        elif nested := [name for name in keys if pa.types.is_nested(table[name].type)]:
            problem = f"has lists or structs in the key {nested[0]!r}: make each field a column"
        if problem:
            raise InputError(f"a map's table {problem}. Its columns are {', '.join(names)}")
        return table.select([*keys, *values])

    def width(self, schema: pa.Schema) -> int:
        """How many columns of an arranged table are the key."""
        return len(self.key) or len(schema) - (len(self.how) if isinstance(self.how, dict) else 1)

    def _values(self, schema: pa.Schema) -> list[tuple[pa.Field, str]]:
        fields, how = list(schema)[self.width(schema) :], self.how
        return [(field, how[field.name] if isinstance(how, dict) else str(how)) for field in fields]

    def operations(self, schema: pa.Schema) -> list[str]:
        """What combines each column of the partial results."""
        return [op for _, how in self._values(schema) for op in _OPERATIONS.get(how, ["sum"])]

    def partials(self, table: pa.Table) -> pa.Table:
        """Each row of an arranged table as a partial result."""
        found = table.select(range(self.width(table.schema)))
        for field, how in self._values(table.schema):
            for index, column in enumerate(_partials(how, field.name, table[field.name])):
                found = found.append_column(field.name + " (count)" * index, column)
        return found

    def finished(self, schema: pa.Schema, totals: pa.Table) -> pa.Table:
        """The result, from the `schema` of the arranged tables and each key's combined partials."""
        width, rest = self.width(schema), iter(totals.columns[self.width(schema) :])
        columns = [totals[k].cast(_large(schema.types[k])) for k in range(width)]
        for field, how in self._values(schema):
            column = next(rest)
            if how == "mean":
                floats = (c.cast(pa.float64(), safe=False) for c in (column, next(rest)))
                column = pc.divide(*floats)
            elif how == "sum":
                column = _narrowed(field, column)
            columns.append(column.cast(_large(field.type)) if how in ("min", "max") else column)
        return pa.Table.from_arrays(columns, schema.names)


def _as_table(returned: Any, key: tuple[str, ...]) -> pa.Table:
    if not hasattr(returned, "iloc"):  # `pyarrow.table` would import pandas
        return without_index(unpacked(pa.RecordBatchReader.from_stream(returned).read_all()))
    # An index may be the key that `groupby` made, or only the names of the input's rows.
    levels = [name for name in returned.index.names if name is not None]
    if levels and not key:
        raise InputError(
            f"a map's frame has the index {', '.join(map(str, levels))}: "
            "name the key's columns with key=, which may be those of the index"
        )
    frame = returned.reset_index([name for name in levels if name in key])
    return from_pandas(frame, range(frame.shape[1]), list(map(str, frame.columns)))


def _large(kind: pa.DataType) -> pa.DataType:
    return pa.large_string() if kind == pa.string() else kind


def _partials(how: str, name: str, column: pa.ChunkedArray) -> list[Any]:
    kind, types = column.type, pa.types
    if how == "len":
        return [from_numpy(np.ones(len(column), np.int64))]
    if how == "count":
        return [column.is_valid().cast(pa.int64())]
    if how in ("min", "max"):
        return [column]
    if types.is_decimal(kind) or kind == pa.uint64():
        addends = column.cast(pa.decimal256(WIDE_DIGITS, getattr(kind, "scale", 0)))
    elif types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        addends = column.cast(pa.int64())
    elif types.is_floating(kind):
        addends = column.cast(pa.float64())
    else:
        raise InputError(f"cannot take the {how} of the column {name!r}, which holds {kind}")
    return [addends, *(_partials("count", name, column) if how == "mean" else [])]


def _narrowed(field: pa.Field, sums: pa.ChunkedArray) -> pa.ChunkedArray:
    """Sums in the largest usual type for the field's values."""
    kind = field.type
    if pa.types.is_floating(kind):
        return sums.cast(pa.float64(), safe=False)
    if pa.types.is_decimal(kind):
        wide = kind.precision > 38
        kind = pa.decimal256(76, kind.scale) if wide else pa.decimal128(38, kind.scale)
    elif kind != pa.uint64():
        kind = pa.int64()
    try:
        return sums.cast(kind)
    except pa.ArrowInvalid:
        raise Overflow(
            f"a sum of the column {field.name!r} does not fit {kind}: in the map, cast the column "
            "to a wider decimal or to float64"
        ) from None
