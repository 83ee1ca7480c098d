"""Looks ids up in what is stored, with the catalog alone: no cluster starts."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, strings, text
from hama_ops.parallel.ids import to_arrow
from hama_ops.parallel.locating import listed
from hama_ops.storage import Catalog, Reading, Version

Rows = tuple[pa.Table, np.ndarray]  # what was found, and the places of its ids in the list


@dataclass(frozen=True)
class Found:
    """The answer of `look_up`.

    Attributes
    ----------
    version : Version
        The one that was read.
    table : pyarrow.Table
        The rows of the ids, in the order asked, with the columns that `to_arrow` gives.
    missing : list
        The ids that are not there, as they were given.
    """

    version: Version
    table: pa.Table
    missing: list[Any]

    def cells(self) -> list[tuple[Any, ...]]:
        """The table's rows, as numbers, booleans, text and None."""
        columns = (c if _fits_json(c.type) else text(c) for c in self.table.columns)
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def rows(self) -> list[dict[str, Any]]:
        """The same, each by the columns' names."""
        return [dict(zip(self.table.column_names, row, strict=True)) for row in self.cells()]


def look_up(catalog: Catalog, name: str, ids: Iterable[Any]) -> Found:
    """Find some ids in a stored table, some rows of a matrix, or some keys of a MapReduce result.

    Of a table, only the blocks that hold the ids are read. Of a matrix, its labels are read too.

    Parameters
    ----------
    catalog : Catalog
        As `ws.catalog`, or from `hama_ops.storage.open_catalog`.
    name : str
        NAME, or NAME@VERSION.
    ids : iterable
        Each as its value or as its text. The rows of a matrix without labels count from 0.

    Returns
    -------
    Found

    Raises
    ------
    InputError
        If nothing has that name, or it is a graph or a model.

    Examples
    --------
    >>> from hama_ops.jobs.lookup import look_up
    >>> _ = hama.degrees(ws.graph([7], [8])).save("looked up")
    >>> found = look_up(ws.catalog, "looked up", ["7", "9"])
    >>> found.rows(), found.missing
    ([{'id': 7, 'degree': 1}], ['9'])
    """
    given = list(dict.fromkeys(listed(ids)))
    with catalog.read(name) as reading:
        version = reading.version
        if version.kind not in KINDS:
            raise InputError(
                f"{version.uri} is a {version.kind}, which has no rows to look up: "
                "name a result, a table or a matrix"
            )
        try:
            table, places = KINDS[version.kind](reading, given)
        except UnicodeEncodeError as error:
            raise InputError(f"the id {error.object!r} is not UTF-8") from error
    missing = np.setdiff1d(np.arange(len(given)), places)
    return Found(version, table, [given[place] for place in missing])


def _fits_json(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) and not pa.types.is_temporal(kind)


def _values(reading: Reading, given: list[Any]) -> Rows:
    from hama_ops.graph.tables import stored
    from hama_ops.graph.tables.shard import RowRequest, id_kind, in_asked_order

    version, found, request = reading.version, [], None
    for number in stored.blocks_with(version, given):
        arrays = reading.blocks.get(version.blocks[str(number)])
        shard = stored.decode(version.meta["columns"], [arrays])
        request = request or RowRequest.of(given, id_kind(shard.ids))
        found.append(request.rows_in(shard))
        if sum(map(len, found)) == len(request.ids):  # a table that is not sorted may have more
            break
    rows = in_asked_order(found)
    assert request
    return rows.to_arrow(), request.answered(rows.ids)


def _matrix(reading: Reading, given: list[Any]) -> Rows:
    from hama_ops.formats.writers import column_names, dense_table, entry_table
    from hama_ops.graph.tables.shard import RowRequest, id_kind, rows_at
    from hama_ops.linalg.matrix import stored
    from hama_ops.linalg.matrix.tables import entries_of
    from hama_ops.parallel.ids import take

    meta = reading.version.meta
    rows, columns = stored.read_labels(reading)
    request = RowRequest.of(given, "int64" if rows is None else id_kind(rows))
    if rows is None:
        positions = np.where(request.ids < meta["rows"], request.ids, -1)
    else:
        held = np.flatnonzero(rows_at(request.ids, rows) >= 0)
        positions = np.append(held, -1)[rows_at(take(rows, held), request.ids)]
    places, positions = request.places[positions >= 0], positions[positions >= 0]
    positions = positions[np.sort(np.unique(positions, return_index=True)[1])]
    ids, panel = (
        to_arrow(positions if rows is None else take(rows, positions)),
        stored.read_rows(reading, positions),
    )
    if meta["type"] == "dense":
        shape = (meta["rows"], meta["columns"])[: meta["dimensions"]]
        return dense_table(panel, column_names(shape, columns), ids), places
    i, j, values = entries_of(meta.get("ranked", False), 0, panel)
    return entry_table(
        take(ids, i), to_arrow(j if columns is None else take(columns, j)), values
    ), places


def _pairs(reading: Reading, given: list[Any]) -> Rows:
    from hama_ops.programs import columns, pairs

    if "key_columns" in reading.version.meta:
        return _aggregates(reading, given)

    def spelled(key: Any) -> str:
        plain = columns.jsonable(key)
        return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)

    wanted: dict[str, list[Any]] = {spelled(key): [] for key in given}
    for ref in reading.version.blocks.values():
        for pair in pairs.decoded(reading.version.meta, reading.blocks.get(ref)):
            key = pair[0]
            if (name := key if type(key) is str else spelled(key)) in wanted:
                wanted[name].append(pair)
    sides = [[pair[side] for some in wanted.values() for pair in some] for side in (0, 1)]
    arrays = [to_arrow(columns.column(s, columns.common(columns.kinds_in(s)))) for s in sides]
    places = np.flatnonzero([bool(wanted[spelled(key)]) for key in given])
    return pa.Table.from_arrays(arrays, ["key", "value"]), places


def _aggregates(reading: Reading, given: list[Any]) -> Rows:
    """Pairs that are stored as columns. An id finds the rows whose key starts with it."""
    from hama_ops.graph.tables.shard import rows_at
    from hama_ops.programs.batches import deserialized

    if any(isinstance(key, tuple) for key in given):
        raise InputError("give the first column of a key, which finds all the rows that have it")
    spelled = (strings([key]) if isinstance(key, str) else text(pa.array([key])) for key in given)
    names, found, places = pa.concat_arrays([strings([]), *spelled]), [], []
    for ref in reading.version.blocks.values():
        table = deserialized(reading.blocks.get(ref)["table"])
        at = rows_at(names, text(table[0]))
        found.append(table.take(from_numpy(np.flatnonzero(at >= 0))))
        places.append(at[at >= 0])
    order = np.concatenate(places)
    answered = np.flatnonzero(np.isin(rows_at(names, names), order))
    return pa.concat_tables(found).take(from_numpy(np.argsort(order, kind="stable"))), answered


KINDS: dict[str, Callable[[Reading, list[Any]], Rows]] = {
    "values": _values,
    "matrix": _matrix,
    "pairs": _pairs,
}
