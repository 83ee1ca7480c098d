"""Opening a matrix, how a table holds one, and tables of entries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.bad_rows import skips
from hama_ops.formats.binary import open_binary
from hama_ops.formats.cells import Cells, counted, is_number, is_plain, without_bad_rows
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
from hama_ops.formats.conversion import is_list
from hama_ops.formats.dense import LABELS, label_index, list_columns, open_columns, open_lists
from hama_ops.formats.headers import Options
from hama_ops.formats.id_kinds import kind_of_type
from hama_ops.formats.market import is_market, open_market
from hama_ops.formats.pieces import MAX_SIDE, Entries, MatrixFile, most_rows
from hama_ops.formats.sources import Source, only, refuse_options
from hama_ops.formats.spans import Text
from hama_ops.formats.table import Column, Table, is_numeric
from hama_ops.formats.tables import files_of, open_table
from hama_ops.kernels.repeats import require_rule

_LAYOUTS = ("dense", "entries", "labels")
# These place an entry, but also head two features, so they do not settle the layout.
_RATED = (["user"], ["item", "movie", "product"])
_THINGS = [*_RATED[0], *_RATED[1], "customer", "account", "device"]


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
    repeats: str | None = None,
    on_bad_rows: str | None = None,
    **text_options: Any,
) -> MatrixFile:
    """Open paths or a `FrameReader` as a matrix. docs/formats.md describes the options."""
    options = Options.among(text_options, open_matrix, "a matrix")
    require_rule(repeats)
    files, choices, skip = files_of(given), (row, column, value), skips(on_bad_rows)
    for_entries = {"row": row, "column": column, "value": value}
    for_tables = {"layout": layout, "base": base, "on_bad_rows": skip or None, **for_entries}
    if files and (file := _open_array(files, array, for_tables | vars(options))):
        if not file.sparse:
            refuse_options(files[0], "a dense array", repeats=repeats)
        return replace(file, repeats=repeats)
    names_entries = partial(is_header, ENTRY, choices)
    table = open_table(files or given, options, names_entries, headless_ends(choices), skip)
    if options.header is None and table.separator and not any(table.names) and table.sample(0):
        corner = table.sample(0)[0].lower()  # of a header such as `id,0,1` or `,2023,2024`
        if corner in ("id", "index") or not (corner or table.has_numbers(0)):
            table = open_table(files, replace(options, header=True), names_entries, skip=skip)
    refuse_options(table, "a table", array=array)
    if layout not in (None, *_LAYOUTS):
        raise table.error(f"the layout option must be one of {', '.join(_LAYOUTS)}")
    if base not in (None, 0, 1):
        raise table.error("the base option must be 0 or 1")
    if not isinstance(value, bool) and _holds_lists(table, layout, column, value):
        refuse_options(table, "a column of lists", base=base, column=column, repeats=repeats)
        return open_lists(table, row, value, skip)
    if table.width == 1 and table.separator and table.rows and not table.has_numbers(0):
        raise table.error("there is one column, and no number in it; set the separator option")
    if table.width == 1 and layout != "dense":
        refuse_options(table, "a single column", layout=layout, **for_entries)
    asked = layout is not None or choices != (None, None, None)
    if layout != "dense" and (asked or not _is_dense(table, (base, repeats) != (None, None))):
        return replace(_entries(table, choices, layout, base, skip), repeats=repeats)
    refuse_options(table, "a dense table", base=base, repeats=repeats, **for_entries)
    return open_columns(table, options.header is not None, layout is not None, skip)


def _open_array(
    files: list[Source], array: str | None, unused: dict[str, Any]
) -> MatrixFile | None:
    """A file that is no table."""
    if files[0].kind in ("npy", "zip", "mat"):
        refuse_options(only(files, "a file of arrays"), "a file of arrays", **unused)
        return open_binary(files[0], array)
    if files[0].kind == "text" and is_market(content := Text(files[0], unused.pop("encoding"))):
        refuse_options(only(files, "Matrix Market"), "Matrix Market", array=array, **unused)
        return open_market(content)
    return None


def _holds_lists(
    table: Table, layout: str | None, column: Column | None, value: Column | None
) -> bool:
    """Whether its rows are a column's lists. Entries may have such a column beside them."""
    if layout not in (None, "dense") or table.separator:
        return False
    if value is not None:
        return is_list(table.type(table.column(value, "value")) or pa.null())
    return (
        column is None and bool(list_columns(table)) and not usual_pairs(table.names, ENTRY.pairs)
    )


def _is_dense(table: Table, has_base: bool) -> bool:
    """An option of entries, such as a base, settles only what could be either."""
    names, data = table.names, table.data
    if len(data) > 20:
        return True
    lettered = {"h", "k"} & set(map(key, names))  # beside which i and j are no indices
    if usual_pairs(names, ENTRY.pairs, affixed=len(data) == 3) and not lettered:
        return False
    three = len(data) == 3 and label_index(table) is None
    if three and not table.unplaced and _holds_words(table, data[1]):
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


def _holds_words(table: Table, k: int) -> bool:
    if table.is_text(k):
        return bool(table.sample(k)) and not table.has_numbers(k)
    return bool(kind_of_type(table.type(k))) and not table.has_numbers(k)


def _may_be_entries(table: Table, has_base: bool) -> bool:
    """Whether three columns start with indices. Up to three rows of integers are a small matrix."""
    if table.unplaced:
        return True
    first, second, third = table.data
    for k in [second] + [first] * table.has_numbers(first):
        whole = table.is_text(k) or pa.types.is_integer(table.type(k))
        cells = filter(None, table.sample(k))
        if not (whole and all(is_plain(cell) and cell[0] != "-" for cell in cells)):
            return False
    small = max(table.rows, len(table.sample(third))) <= 3 and all(
        map(is_plain, table.sample(third))
    )
    return key(table.names[first]) not in LABELS and (has_base or not small)


def _entries(
    table: Table, choices: Sequence[Any], layout: str | None, base: int | None, skip: bool
) -> MatrixFile:
    usual = usual_pairs(table.names, ENTRY.pairs)
    places, question = assign(
        table, replace(ENTRY, pairs=[*ENTRY.pairs, *[_RATED] * (not usual)]), choices
    )
    if question:
        raise InputError(question)
    row, column, *rest = places
    table.require_numbers(rest)
    table.require_ids(places[:2])
    labelled = layout == "labels" or any(_holds_labels(table, k) for k in places[:2])
    if labelled:
        refuse_options(table, "labelled entries", base=base)
    else:
        table = table.keep(places) if table.keep else table  # the limits depend on its length
        names = [table.names[k] for k in places[:2] if (row, column) not in usual]
        keyed = layout is None and any(is_id(name) or key(name) in _THINGS for name in names)
        base = _zero_base(table, places, keyed, skip) if base is None else base
    how = "labels" if base is None else f"indices from {base}"
    values = f"values in {table.heading(rest[0])}" if rest else "every value 1"
    untyped = [table.type(k) is None for k in places[:2]]
    read = partial(_read_entries, places, untyped, base, table.rows)
    return MatrixFile(
        pieces=partial(table.pieces, places, partial(counted, skip, read)),
        summary=f"{table.summary}; entries at {table.heading(row)} and {table.heading(column)} "
        f"({how}), {values}",
        entries=table.rows,
        shape=None,
        sparse=True,
        dtype=None,
        labelled=base is None,
    )


def _holds_labels(table: Table, k: int) -> bool:
    if (kind := table.type(k)) is not None:
        return not (is_numeric(kind) or pa.types.is_null(kind))
    return any(
        cell and (not is_number(cell) or (cell[0] == "0" and cell[1:2].isdigit()))
        for cell in table.sample(k)
    )


def _zero_base(table: Table, places: list[int], keyed: bool, skip: bool) -> int | None:
    """Indices count from 0 if one of them is 0. If none is, columns that are named as ids hold
    labels, and of others only the user knows."""
    if table.separator and any("0" in table.sample(k) for k in places[:2]):
        return 0
    look = partial(without_bad_rows, skip, partial(_has_zero, places[:2], table.rows))
    try:
        if any(piece.read()[0] for piece in table.pieces(places[:2], look)):
            return 0
    except InputError:
        if not keyed:  # else they are no indices, and reading them as labels finds any other fault
            raise
    if keyed:
        return None
    if not table.sample(places[0]):
        raise table.error("the file holds no entries, so the matrix has no size")
    raise table.error(
        "no index is 0, so they may count from 1 or from 0; set the base option to 1 or 0, or "
        "the layout option to labels"
    )


def _has_zero(places: list[int], entries: int, cells: Cells) -> bool:
    return not all(indices.all() for indices in _indices(places, 0, entries, cells))


def _indices(places: list[int], base: int, entries: int, cells: Cells) -> list[np.ndarray]:
    hint = "; if these are names and not indices, set the layout option to labels"
    sides = (places[0], "row", most_rows(entries)), (places[1], "column", MAX_SIDE)
    return [cells.indices(k, base, limit, what, hint) for k, what, limit in sides]


def _read_entries(
    places: list[int], untyped: list[bool], base: int | None, entries: int, cells: Cells
) -> Entries:
    if base is None:
        rows, columns = map(cells.labels, places, untyped)
    else:
        rows, columns = _indices(places, base, entries, cells)
    values = cells.numbers(places[2]) if places[2:] else np.ones(len(cells))
    return Entries(rows, columns, values, len(cells))
