"""Opening a matrix, and the two ways in which a table holds one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import strings, text
from hama_ops.formats.binary import open_binary
from hama_ops.formats.cells import Cells, are_years, is_number, is_plain
from hama_ops.formats.columnar import FRAME
from hama_ops.formats.columns import (
    ENTRY,
    assign,
    headless_ends,
    is_header,
    is_id,
    key,
    usual_pairs,
)
from hama_ops.formats.headers import Options
from hama_ops.formats.market import is_market, open_market
from hama_ops.formats.pieces import MAX_SIDE, Entries, MatrixFile, Piece, Slab, describe, most_rows
from hama_ops.formats.sources import only, refuse_options
from hama_ops.formats.spans import Text
from hama_ops.formats.table import Column, Table
from hama_ops.formats.tables import files_of, open_table

_LABELS = ("id", "index", "row", "label", "name")
_TOTALS = ("total", "totals", "grandtotal", "sum")
_LAYOUTS = ("dense", "entries", "labels")
# These place an entry, but also head two features, so they do not settle the layout.
_RATED = (["user"], ["item", "movie", "product"])


def open_matrix(
    given: Any,
    /,
    *,
    layout: str | None = None,
    row: Column | None = None,
    column: Column | None = None,
    value: Column | bool | None = None,
    base: int | None = None,
    array: str | None = None,
    **text_options: Any,
) -> MatrixFile:
    """Open a file, glob, folder, URL or frame as a matrix. docs/formats.md describes the options.

    Dense text is counted here, in one pass, so that each piece knows its place.
    """
    options = Options.among(text_options, open_matrix, "a matrix")
    files, choices = files_of(given), (row, column, value)
    for_entries = {"row": row, "column": column, "value": value}
    for_tables = {"layout": layout, "base": base, **for_entries, **vars(options)}
    kind = files[0].kind if files else None
    if kind in ("npy", "zip", "mat"):
        refuse_options(only(files, "a file of arrays"), "a file of arrays", **for_tables)
        return open_binary(files[0], array)
    if kind == "text" and is_market(content := Text(files[0], for_tables.pop("encoding"))):
        refuse_options(only(files, "Matrix Market"), "Matrix Market", array=array, **for_tables)
        return open_market(content)
    names_entries = partial(is_header, ENTRY, choices)
    table = open_table(files or given, options, names_entries, headless_ends(choices))
    if options.header is None and table.separator and not any(table.names) and table.sample(0):
        corner = table.sample(0)[0].lower()  # of a header such as `id,0,1` or `,2023,2024`
        if corner in ("id", "index") or not (corner or table.has_numbers(0)):
            table = open_table(files, replace(options, header=True), names_entries)
    refuse_options(table, "a table", array=array)
    if layout not in (None, *_LAYOUTS):
        raise table.error(f"the layout option must be one of {', '.join(_LAYOUTS)}")
    if base not in (None, 0, 1):
        raise table.error("the base option must be 0 or 1")
    if table.width == 1 and table.separator and table.rows and not table.has_numbers(0):
        raise table.error("there is one column, and no number in it; set the separator option")
    if table.width == 1 and layout != "dense":
        refuse_options(table, "a single column", layout=layout, **for_entries)
    asked = layout is not None or choices != (None, None, None)
    if layout != "dense" and (asked or not _is_dense(table, base is not None)):
        return _entries(table, choices, layout == "labels", base)
    refuse_options(table, "a dense table", base=base, **for_entries)
    file = _dense(table, options.header)
    if layout is None and kind == "text":
        _refuse_totals(table, file)
    return file


def _is_dense(table: Table, has_base: bool) -> bool:
    """A base settles only what could be either."""
    names, data = table.names, table.data
    if len(data) > 20:
        return True
    lettered = {"h", "k"} & set(map(key, names))  # beside which i and j are no indices
    if usual_pairs(names, ENTRY.pairs, affixed=len(data) == 3) and not lettered:
        return False
    three = len(data) == 3 and _label_index(table) is None
    if three and not table.unplaced and table.sample(data[1]) and not table.has_numbers(data[1]):
        return False
    keyed = sum(is_id(names[k]) for k in data) > 1 or usual_pairs(names, [_RATED], affixed=False)
    numbered = any(names) and not table.headed  # as an array's columns are
    if not keyed and (numbered or not (three and _may_be_entries(table, has_base))):
        return True
    if has_base:
        return False
    raise table.question(
        "this may be a dense matrix or (row, column, value) entries",
        "set the layout option to dense or entries, or to labels"
        + ", in ws.matrix" * (table.name == FRAME),
    )


def _may_be_entries(table: Table, has_base: bool) -> bool:
    """Whether three columns start with indices. Up to three rows of integers are a small matrix."""
    if table.unplaced:
        return True
    first, second, third = table.data
    for k in [second] + [first] * table.has_numbers(first):
        whole = table.is_text(k) or pa.types.is_integer(table.type(k))
        if not (whole and all(is_plain(cell) and cell[0] != "-" for cell in table.sample(k))):
            return False
    small = max(table.rows, len(table.sample(third))) <= 3 and all(
        map(is_plain, table.sample(third))
    )
    return key(table.names[first]) not in _LABELS and (has_base or not small)


def _label_index(table: Table) -> int | None:
    """An index of one level labels the rows if it is text, or numbers with a name."""
    if len(index := table.index) != 1:
        return None
    k = index[0]
    if (kind := table.type(k)) is None:
        return None if table.has_numbers(k) else k
    return k if table.is_text(k) or (table.names[k] and pa.types.is_integer(kind)) else None


def _label_column(table: Table) -> int | None:
    def is_words(k: int) -> bool:
        return table.is_text(k) and not table.has_numbers(k)

    names, data = table.names, table.data
    if len(data) > 1 and _label_index(table) is None:
        ids = [k for k in data if is_id(names[k])]
        if key(names[data[0]]) in _LABELS or ids == data[:1] or is_words(data[0]):
            return data[0]
        for k in data:
            if names[k].lower() in _LABELS and is_words(k):
                return k
    return table.index[0] if table.separator and len(table.index) == 1 else _label_index(table)


def _refuse_totals(table: Table, file: MatrixFile) -> None:
    """A spreadsheet's sums would pass for one more row or column."""
    for side, labels in (("row", file.row_labels), ("column", file.column_labels)):
        if labels and key(last := labels[-1].as_py()) in _TOTALS:
            raise table.error(
                f"the last {side} is named {last!r}; remove it or, if it belongs to the matrix, "
                "set the layout option to dense"
            )


def _dense(table: Table, header: bool | int | None) -> MatrixFile:
    if table.separator and not table.sample(0):
        raise table.error("the file holds no rows of numbers")
    label = _label_column(table)
    places = [
        k for k in table.data if k != label and (k not in table.unplaced or table.has_numbers(k))
    ]
    table.require_numbers(places)
    labels, counts = None, []
    if label is not None:
        table.require_ids([label])
        found = [piece.read() for piece in table.pieces([label], partial(_labels, table, label))]
        labels, counts = pa.concat_arrays(found), list(map(len, found))
        repeats = labels.null_count or len(pc.unique(labels)) < len(labels)
        if repeats and label in table.data:
            raise table.question(
                f"{table.heading(label)} would label the rows, but holds a label that repeats",
                "drop or rename it or, for (row, column, value) entries, set the layout option",
            )
        counting = any(labels.equals(text(np.arange(len(labels)) + first)) for first in (0, 1))
        if repeats or (counting and table.separator and not table.names[label]):
            labels = None  # the row numbers of pandas or R
    elif table.separator:
        counts = [piece.read() for piece in table.pieces([0], len)]
    height = sum(counts) if table.separator else table.rows
    if header is None and table.separator and not any(table.names):
        _refuse_numbered_columns(table, places, height)
    shape = (height,) if len(places) == 1 else (height, len(places))

    def pieces() -> Iterator[Piece]:
        start = 0
        for number, piece in enumerate(table.cells(places)):
            yield piece.then(partial(_slabs, places, start))
            start += counts[number] if table.separator else len(piece.part)

    named = labels is not None and any(table.names) and len(places) > 1
    note = "" if label is None or labels is None else f", rows labelled by {table.heading(label)}"
    return MatrixFile(
        pieces=pieces,
        summary=f"{table.summary}; dense, {describe(shape)}{note}",
        entries=height * len(places),
        shape=shape,
        sparse=False,
        dtype=None,
        row_labels=labels,
        column_labels=strings([table.label(k) for k in places]) if named else None,
        columns=places,
    )


def _labels(table: Table, k: int, cells: Cells) -> pa.Array:
    """An index with a gap is no error, since it can be left out."""
    gaps = k not in table.data and cells.columns[k].null_count
    return text(cells.columns[k]) if gaps else cells.labels(k)


def _refuse_numbered_columns(table: Table, places: list[int], height: int) -> None:
    """A header may be years, whole numbers that rise above reals, or pandas' 0,1,2."""
    top, *rest = zip(*map(table.sample, places), strict=True)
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


def _entries(table: Table, choices: Sequence[Any], labelled: bool, base: int | None) -> MatrixFile:
    rated = [] if usual_pairs(table.names, ENTRY.pairs) else [_RATED]
    places, question = assign(table, replace(ENTRY, pairs=[*ENTRY.pairs, *rated]), choices)
    if question:
        raise InputError(question)
    row, column, *rest = places
    table.require_numbers(rest)
    table.require_ids(places[:2])
    labelled = labelled or any(
        table.type(k) in (pa.large_string(), pa.large_binary()) for k in places[:2]
    )
    labelled = labelled or any(_is_label(cell) for k in places[:2] for cell in table.sample(k))
    if labelled:
        refuse_options(table, "labelled entries", base=base)
    elif base is None:
        base = _zero_base(table, places[:2])
    how = "labels" if labelled else f"indices from {base}"
    values = f"values in {table.heading(rest[0])}" if rest else "every value 1"
    return MatrixFile(
        pieces=partial(table.pieces, places, partial(_read_entries, places, base, table.rows)),
        summary=f"{table.summary}; entries at {table.heading(row)} and {table.heading(column)} "
        f"({how}), {values}",
        entries=table.rows,
        shape=None,
        sparse=True,
        dtype=None,
        labelled=labelled,
    )


def _is_label(cell: str) -> bool:
    return bool(cell) and (not is_number(cell) or (cell[0] == "0" and cell[1:2].isdigit()))


def _zero_base(table: Table, places: list[int]) -> int:
    """Indices count from 0 if one of them is 0. Otherwise only the user knows."""
    if any("0" in table.sample(k) for k in places):
        return 0
    for piece in table.pieces(places, partial(_read_entries, places, 0, table.rows)):
        entries = piece.read()
        if not (entries.rows.all() and entries.columns.all()):
            return 0
    if not table.sample(places[0]):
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
