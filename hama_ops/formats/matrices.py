"""Opening a matrix, and the two ways in which a table holds one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.formats.arrays import strings, text
from hama_ops.formats.binary import open_npy, open_npz
from hama_ops.formats.cells import Cells, are_years, is_number, is_plain
from hama_ops.formats.columns import SOURCES, TARGETS, find, is_id, is_time, key, numbers_rows
from hama_ops.formats.headers import Options
from hama_ops.formats.market import is_market, open_market
from hama_ops.formats.pieces import MAX_SIDE, Entries, MatrixFile, Piece, Slab, describe, most_rows
from hama_ops.formats.sources import PathLike, only, refuse_options, resolve
from hama_ops.formats.spans import Text
from hama_ops.formats.table import Table
from hama_ops.formats.tables import open_table

_ROWS = ("row", "rows", "i", *SOURCES)
_COLUMNS = ("column", "col", "columns", "cols", "j", *TARGETS)
_VALUES = ("value", "val", "values", "data", "weight", "rating", "score", "count", "v", "x")
_LABELS = ("", "id", "index", "row", "label", "name", "unnamed0")
_TOTALS = ("total", "totals", "grandtotal", "sum")
_LAYOUTS = ("dense", "entries", "labels")


def open_matrix(
    path: PathLike,
    *,
    layout: str | None = None,
    base: int | None = None,
    array: str | None = None,
    header: bool | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    comment: str | None = None,
) -> MatrixFile:
    """Open a file, glob, folder or URL as a matrix. docs/formats.md describes the options.

    Dense text is counted here, in one pass, so that each piece knows its place.
    """
    sources = resolve(path)
    first = sources[0]
    options = Options(header, separator, encoding, decimal, comment)
    for_tables = {"layout": layout, "base": base, **vars(options)}
    if first.kind != "zip":
        refuse_options(first, "a file that is not .npz", array=array)
    if first.kind in ("npy", "zip"):
        refuse_options(only(sources, "a NumPy file"), "a NumPy file", **for_tables)
        return open_npy(first) if first.kind == "npy" else open_npz(first, array)
    if first.kind == "text" and is_market(content := Text(first, for_tables.pop("encoding"))):
        refuse_options(only(sources, "Matrix Market"), "Matrix Market", **for_tables)
        return open_market(content)
    if layout not in (None, *_LAYOUTS):
        raise first.error(f"the layout option must be one of {', '.join(_LAYOUTS)}")
    if base not in (None, 0, 1):
        raise first.error("the base option must be 0 or 1")
    table = open_table(sources, options, _names_entries)
    if header is None and _has_corner(table):
        table = open_table(sources, replace(options, header=True), _names_entries)
    if table.width == 1 and layout != "dense":
        refuse_options(first, "a single column", layout=layout)
    if layout == "dense" or (layout is None and _is_dense(table, base is not None)):
        refuse_options(first, "a dense table", base=base)
        file = _dense(table, header)
        if layout is None and first.kind == "text":
            _refuse_totals(table, file)
        return file
    return _entries(table, layout == "labels", base)


def _names_entries(names: Sequence[str]) -> bool:
    if len(names) > 20:
        return False
    if find(names, ("i", "j")) is not None and find(names, "hk") is not None:
        return False  # columns that are merely lettered
    return find(names, _ROWS) is not None and find(names, _COLUMNS) is not None


def _has_corner(table: Table) -> bool:
    """Whether the first row is a header of numbers, such as `,2023,2024` or `id,0,1`."""
    if table.names or not table.sample:
        return False
    corner = table.sample[0][0].lower()
    return corner in ("id", "index") or (corner == "" and not table.has_numbers(0))


def _id_columns(table: Table) -> list[int]:
    return [k for k, name in enumerate(table.names or ()) if is_id(name)]


def _is_dense(table: Table, has_base: bool) -> bool:
    """A base settles only what could be either."""
    if table.names and _names_entries(table.names):
        return False
    if len(keys := _id_columns(table)) > 1:
        if has_base:
            return False
        raise table.error(
            f"{table.name(keys[0])} and {table.name(keys[1])} may be the rows and columns of "
            "entries; set the layout option to entries, labels or dense"
        )
    if table.width != 3 or (
        table.names and key(table.names[0]) in _LABELS and table.has_numbers(1)
    ):
        return True
    if table.types and (pa.types.is_floating(table.types[1]) or table.types[1] == pa.bool_()):
        return True
    if table.sample and not table.has_numbers(1):
        return False
    if not table.has_numbers(0):  # row labels, or entries whose columns are numbered
        if not all(is_plain(row[1]) for row in table.sample):
            return True
    elif not all(is_plain(cell) and cell[0] != "-" for row in table.sample for cell in row[:2]):
        return True
    if has_base:
        return False
    if len(table.sample) <= 3 and all(is_plain(row[2]) for row in table.sample):
        return True
    if table.names == ["0", "1", "2"]:
        return True
    raise table.error(
        "three columns may be a dense matrix or (row, column, value) entries; set the layout "
        "option to dense or entries, or add the header row,column,value"
    )


def _label_column(table: Table) -> int | None:
    def is_text(k: int) -> bool:
        return not (table.has_numbers(k) or (table.types and not table.sample[0][k]))

    if table.width == 1:
        return None
    names = table.names or []
    if is_text(0) or (names and key(names[0]) in _LABELS) or _id_columns(table) == [0]:
        return 0
    headed = (
        k for k, name in enumerate(names) if not name or (key(name) in _LABELS and is_text(k))
    )
    return next(headed, None)


def _refuse_totals(table: Table, file: MatrixFile) -> None:
    """A spreadsheet's sums would pass for one more row or column."""
    for side, labels in (("row", file.row_labels), ("column", file.column_labels)):
        if labels and key(last := labels[-1].as_py()) in _TOTALS:
            raise table.error(
                f"the last {side} is named {last!r}; remove it or, if it belongs to the matrix, "
                "set the layout option to dense"
            )


def _dense(table: Table, header: bool | int | None) -> MatrixFile:
    names, rows = table.names, table.sample
    if not rows:
        raise table.error("the file holds no rows of numbers")
    label = _label_column(table)
    places = [k for k in range(table.width) if k != label]
    table.require_numbers(places)
    labels = None
    if label is None:
        counts = table.counts or [piece.read() for piece in table.pieces([0], len)]
    else:
        table.require_ids([label])
        found = [piece.read() for piece in table.pieces([label], partial(Cells.labels, k=label))]
        counts, labels = [len(part) for part in found], pa.concat_arrays(found)
        if any(labels.equals(text(np.arange(len(labels)) + first)) for first in (0, 1)):
            labels = labels if names and names[label] else None  # the index of pandas or R
        if labels is not None and len(pc.unique(labels)) < len(labels):
            raise table.error(
                f"column {label + 1} holds text that repeats, so it neither labels the rows nor "
                "holds values; for (row, column, value) entries, set the layout option to entries"
            )
    if header is None and names is None:
        _refuse_numbered_columns(table, places, sum(counts))
    shape = (sum(counts), len(places)) if len(places) > 1 else (sum(counts),)

    def pieces() -> Iterator[Piece]:
        starts = accumulate(counts, initial=0)
        for part, start in zip(table.parts(places), starts, strict=False):
            yield table.piece(part, places, partial(_slabs, places, start))

    named = labels is not None and names and len(places) > 1
    note = "" if label is None else f", rows labelled by column {label + 1}"
    return MatrixFile(
        pieces=pieces,
        summary=f"{table.summary}; dense, {describe(shape)}{note}",
        entries=shape[0] * len(places),
        shape=shape,
        sparse=False,
        dtype=None,
        row_labels=labels,
        column_labels=strings([table.label(k) for k in places]) if named else None,
    )


def _refuse_numbered_columns(table: Table, places: list[int], height: int) -> None:
    """A header may be years, whole numbers that rise above reals, or pandas' 0,1,2."""
    top, *rest = ([row[k] for k in places] for row in table.sample)
    if table.width == 1 or not rest or not all(map(is_plain, top)):
        return
    numbers = list(map(int, top))
    reals = all("." in cell or "e" in cell for row in rest for cell in row)
    if (
        (reals and len(top) > 1 and numbers == sorted(set(numbers)))
        or (numbers == list(range(table.width)) and height - 1 == table.width)
        or (are_years(top) and not all(map(are_years, rest)))
    ):
        raise table.error(
            "the first row may be the columns' names or values; set the header option to true or "
            "false"
        )


def _slabs(places: Sequence[int], start: int, cells: Cells) -> list[Slab]:
    return [Slab(cells.block(places), len(cells), start, 0)] if len(cells) else []


def _entries(table: Table, labelled: bool, base: int | None) -> MatrixFile:
    row, column = find(table.names, _ROWS), find(table.names, _COLUMNS)
    free = [k for k in range(table.width) if not table.names or table.names[k]]
    if row is None or column is None:
        if len(free) < 2:
            raise table.error("entries need a column of rows and a column of columns")
        row, column = _unnamed_keys(table, free)
    rest = [k for k in free if k not in (row, column)]
    if (value := find(table.names, _VALUES)) in rest:
        rest = [value]
    elif len(rest) > 1 and len(rest := [k for k in rest if table.has_numbers(k)]) != 1:
        raise table.error("it is not clear which column holds the values; name it 'value'")
    places = [row, column, *rest]
    table.require_numbers(places)
    labelled = labelled or any(map(table.holds_strings, places[:2]))
    labelled = labelled or any(_is_label(cells[k]) for cells in table.sample for k in places[:2])
    if labelled:
        table.require_ids(places[:2])
        refuse_options(table.sources[0], "labelled entries", base=base)
    elif base is None:
        base = _zero_base(table, places[:2])
    how = "labels" if labelled else f"indices from {base}"
    values = f"values in {table.name(rest[0])}" if rest else "every value 1"
    return MatrixFile(
        pieces=partial(table.pieces, places, partial(_read_entries, places, base, table.rows)),
        summary=f"{table.summary}; entries at {table.name(row)} and {table.name(column)} "
        f"({how}), {values}",
        entries=table.rows,
        shape=None,
        sparse=True,
        dtype=None,
        labelled=labelled,
    )


def _unnamed_keys(table: Table, free: list[int]) -> list[int]:
    """The first two columns, unless a column of row numbers or of other ids casts doubt on them."""
    keys, names = _id_columns(table), table.names
    if not names or (len(keys) < 2 and (len(free) < 4 or not numbers_rows(names[free[0]]))):
        return free[:2]
    others = [k for k in free if k != find(names, _VALUES)]
    if len(others) == 2:
        return others
    first = [k for k in others if not numbers_rows(names[k])]
    first = [k for k in first if k in keys or not is_time(names[k])][:2]
    if len(keys) < 2 or keys[:2] != first or first[1] + 1 in keys:
        raise table.error(
            "it is not clear which columns place an entry; name them 'row' and 'column'"
        )
    return first


def _is_label(cell: str) -> bool:
    return bool(cell) and (not is_number(cell) or (cell[0] == "0" and cell[1:2].isdigit()))


def _zero_base(table: Table, places: list[int]) -> int:
    """Indices count from 0 if one of them is 0. Otherwise only the user knows."""
    if any(cells[k] == "0" for cells in table.sample for k in places):
        return 0
    for piece in table.pieces(places, partial(_read_entries, places, 0, table.rows)):
        entries = piece.read()
        if not (entries.rows.all() and entries.columns.all()):
            return 0
    if not table.sample:
        raise table.error("the file holds no entries, so the matrix has no size")
    raise table.error(
        "no index is 0, so they may count from 1 or from 0; set the base option to 1 or 0, or "
        "the layout option to labels"
    )


def _read_entries(places: list[int], base: int | None, entries: int, cells: Cells) -> Entries:
    hint = "; if these are names and not indices, set the layout option to labels"
    ends: list[Any] = [
        cells.labels(k) if base is None else cells.indices(k, base, limit, what, hint)
        for k, what, limit in (
            (places[0], "row", most_rows(entries)),
            (places[1], "column", MAX_SIDE),
        )
    ]
    values = cells.numbers(places[2]) if places[2:] else np.ones(len(cells))
    return Entries(ends[0], ends[1], values, len(cells))
