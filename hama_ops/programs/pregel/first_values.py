"""The values that a Pregel job starts with: a constant, a function of the id, or a table's rows."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import pyarrow as pa

from hama_ops.engines.user_errors import blaming, brief
from hama_ops.errors import InputError
from hama_ops.parallel.ids import to_arrow
from hama_ops.parallel.shuffle import Columns
from hama_ops.programs.copies import private
from hama_ops.programs.pregel.program import Program


def first_values(program: Program, ids: Sequence[Any], given: Columns = ()) -> list[Any]:
    """`given` has a table's columns for these ids. `program.value` then only fills their nulls."""
    if not given:
        return _own(program, ids)
    arrays = list(map(to_arrow, given))
    rows = list(zip(*(array.to_pylist() for array in arrays), strict=True))
    if any(array.null_count for array in arrays):
        gaps = [k for k, row in enumerate(rows) if None in row]
        if program.value is None:
            raise InputError(
                f"the table of first values has none for the vertex {brief(ids[gaps[0]])}: "
                "give default=, as a value or a function of the id"
            )
        for k, default in zip(gaps, _own(program, [ids[k] for k in gaps]), strict=True):
            rows[k] = _filled(rows[k], default, arrays)
    return rows if len(given) > 1 else [value for [value] in rows]


def _own(program: Program, ids: Sequence[Any]) -> list[Any]:
    name = None
    with blaming("value", lambda: f"for vertex {brief(name)}"):
        if callable(program.value):
            return [private(program.value(name := each)) for each in ids]
        return [private(program.value) for _ in ids]


def _filled(row: tuple[Any, ...], default: Any, arrays: Sequence[pa.Array]) -> tuple[Any, ...]:
    defaults = default if len(row) > 1 and isinstance(default, tuple) else (default,) * len(row)
    if len(defaults) != len(row):
        raise InputError(f"default gives {brief(default)}, and the table has {len(row)} columns")
    cells = zip(row, defaults, arrays, strict=True)
    return tuple(_like(array, other) if own is None else own for own, other, array in cells)


def _like(array: pa.Array, default: Any) -> Any:
    """As in `fillna`, 0 and 1 are booleans among booleans: no type of column holds a mix."""
    fits = pa.types.is_boolean(array.type) and isinstance(default, Real) and default in (0, 1)
    return bool(default) if fits else default
