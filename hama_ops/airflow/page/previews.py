"""What an object's page shows of a table: the sizes of its groups, and its first rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.airflow.page import contents
from hama_ops.formats.arrays import text
from hama_ops.jobs.details import READ_BYTES, SHOWN, group_noun
from hama_ops.storage import Reading


def groups(reading: Reading, details: Mapping[str, Any]) -> dict[str, Any] | None:
    """The `largest` groups, each as [label, size], and all `sizes`, each as [size, groups].

    A large table is not read here, so its job has kept these.
    """
    version = reading.version
    if not group_noun(version) or version.nbytes > READ_BYTES:
        return details.get("groups")
    labels = pa.chunked_array([_plain(table[1]) for table in contents.values(reading)])
    counted = pa.Table.from_struct_array(pc.value_counts(labels.drop_null()))
    largest = counted.sort_by([("counts", "descending"), ("values", "ascending")])[:SHOWN]
    sizes = pc.value_counts(counted["counts"])
    return {"largest": _rows(largest), "sizes": _rows(pa.Table.from_struct_array(sizes))}


def size_classes(sizes: list[list[int]]) -> list[dict[str, int]]:
    """Groups and their vertices by size: 1, 2 to 9, 10 to 99 and so on."""
    classes: dict[int, dict[str, int]] = {}
    for size, count in sorted(sizes):
        digits = len(str(size)) if size > 1 else 0
        row = classes.setdefault(digits, {"least": size, "groups": 0, "vertices": 0})
        row.update(most=size, groups=row["groups"] + count, vertices=row["vertices"] + size * count)
    return list(classes.values())


def first_rows(reading: Reading) -> pa.Table | None:
    version = reading.version
    if version.kind != "values" or version.blocks["0"].nbytes > READ_BYTES:
        return None
    return next(contents.values(reading))[:SHOWN]


def cells(table: pa.Table) -> list[list[Any]]:
    """Rows of numbers, text and None. An id of another type is given as the text that finds it."""
    return _rows(pa.Table.from_arrays(list(map(_plain, table.columns)), table.column_names))


def _plain(column: pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if pa.types.is_primitive(column.type) else text(column)


def _rows(table: pa.Table) -> list[list[Any]]:
    return list(map(list, zip(*(column.to_pylist() for column in table.columns), strict=True)))
