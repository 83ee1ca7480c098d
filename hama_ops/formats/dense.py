"""A table as a dense matrix: a column of it for each of the table's, or one column of lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.formats.arrays import strings
from hama_ops.formats.cells import Cells, are_years, counted, is_plain
from hama_ops.formats.columns import is_id, key
from hama_ops.formats.conversion import is_list
from hama_ops.formats.id_kinds import kind_of_type
from hama_ops.formats.pieces import MatrixFile, Piece, Rows, describe
from hama_ops.formats.table import Column, Table, is_numeric

LABELS = ("id", "index", "row", "label", "name")
_TOTALS = ("total", "totals", "grandtotal", "sum")


@dataclass(frozen=True)
class LabelFacts:
    """What reading has shown of the column that may label the rows."""

    distinct: bool  # and none is missing
    counting: bool  # from 0 or 1
    last: Any


@dataclass(frozen=True)
class DenseTable:
    """Its height is known, and its labels are judged, only once all its pieces are read."""

    table: Table
    places: Sequence[int]  # of the values
    label: int | None
    length: int | None = None  # of each list, if the values are lists
    doubts_header: bool = False
    doubts_totals: bool = False
    skip: bool = False

    def pieces(self, values: bool = True) -> Iterator[Piece[Rows]]:
        table, label, places = self.table, self.label, [*self.places] * values
        labels = label, label in table.data, label is not None and table.type(label) is None
        read = partial(counted, self.skip, partial(_read_rows, places, self.length, *labels))
        return table.pieces(places + [label] * (label is not None), read)  # type: ignore[list-item]

    def as_file(self) -> MatrixFile:
        return MatrixFile(
            pieces=self.pieces,
            summary=self.table.summary,
            entries=self.table.rows * (self.length or len(self.places)),
            shape=None,
            sparse=False,
            dtype=None,
            dense=self,
        )

    def settle(self, height: int, labels: LabelFacts | None) -> MatrixFile:
        """The file with its shape and its column labels. It is `labelled` if its rows are."""
        table, places = self.table, self.places
        labelled = labels is not None and self._keeps(labels)
        if self.doubts_header:
            _refuse_numbered_columns(table, places, height)
        shape = (height, self.length or len(places))[: 1 + bool(self.length or len(places) != 1)]
        named = labelled and any(table.names) and len(places) > 1
        names = [table.label(k) for k in places] if named else []
        if labels and labelled and self.doubts_totals:
            _refuse_totals(table, [labels.last] * (height > 0), names)
        note = f", rows labelled by {table.heading(self.label or 0)}" * labelled
        note += f", from the lists in {table.heading(places[0])}" if self.length else ""
        return MatrixFile(
            pieces=self.pieces,
            summary=f"{table.summary}; dense, {describe(shape)}{note}",
            entries=int(np.prod(shape)),
            shape=shape,
            sparse=False,
            dtype=None,
            labelled=labelled,
            column_labels=strings(names) if named else None,
        )

    def _keeps(self, labels: LabelFacts) -> bool:
        table, label = self.table, self.label
        assert label is not None
        if not labels.distinct and label in table.data:
            raise table.question(
                f"{table.heading(label)} would label the rows, but holds a label that repeats",
                "drop or rename it or, for (row, column, value) entries, set the layout option",
            )
        row_numbers = labels.counting and table.separator and not table.names[label]  # pandas, R
        return labels.distinct and not row_numbers


def open_columns(table: Table, header_known: bool, layout_known: bool, skip: bool) -> MatrixFile:
    if table.separator and not table.sample(0):
        raise table.error("the file holds no rows of numbers")
    label = _label_column(table, table.data)
    places = [
        k for k in table.data if k != label and (k not in table.unplaced or table.has_numbers(k))
    ]
    table.require_numbers(places)
    table.require_ids([] if label is None else [label])
    is_text = bool(table.separator)
    doubts = is_text and not (header_known or any(table.names)), is_text and not layout_known
    return DenseTable(table, places, label, None, *doubts, skip).as_file()


def list_columns(table: Table) -> list[int]:
    """Those whose cells are lists of numbers, such as embeddings."""
    kinds = ((k, table.type(k)) for k in table.data)
    return [k for k, kind in kinds if kind and is_list(kind) and is_numeric(kind.value_type)]


def open_lists(table: Table, row: Column | None, value: Column | None, skip: bool) -> MatrixFile:
    """A row for each list. Columns other than the lists and their labels are not read."""
    lists = list_columns(table) if value is None else [table.column(value, "value")]
    if len(lists) > 1:
        raise table.question("several columns hold lists", "set the value option to one")
    [place], others = lists, [k for k in table.data if k not in list_columns(table)]
    label = _label_of_lists(table, others) if row is None else table.column(row, "row")
    table.require_ids([] if label is None else [label])
    lengths = Counter(filter(None, table.sample(place))).most_common(1)
    length = getattr(table.type(place), "list_size", int(lengths[0][0]) if lengths else 0)
    if not length:
        raise table.error(f"the first rows of {table.heading(place)} hold no numbers")
    return DenseTable(table, [place], label, length, skip=skip).as_file()


def _label_of_lists(table: Table, others: list[int]) -> int | None:
    """The index, the one column with the name of an id, or else the only one that could be ids."""
    if (index := label_index(table)) is not None:
        return index
    possible = [k for k in others if (kind := table.type(k)) is None or kind_of_type(kind)]
    for found in (
        [k for k in possible if table.names[k].lower() == "id"],
        [k for k in possible if is_id(table.names[k]) or key(table.names[k]) in LABELS],
        possible,
    ):
        if len(found) == 1:
            return found[0]
        if found:
            raise table.question(
                "it is not clear which column labels the rows", "set the row option"
            )
    return None


def label_index(table: Table) -> int | None:
    """An index of one level labels the rows if it is no numbers, or integers with a name."""
    if len(index := table.index) != 1:
        return None
    k = index[0]
    if (kind := table.type(k)) is None:
        return None if table.has_numbers(k) else k
    return k if kind_of_type(kind) and (table.names[k] or not is_numeric(kind)) else None


def _label_column(table: Table, data: list[int]) -> int | None:
    def is_words(k: int) -> bool:
        kind = table.type(k)
        return (kind is None or bool(kind_of_type(kind))) and not table.has_numbers(k)

    names = table.names
    if len(data) > 1 and label_index(table) is None:
        ids = [k for k in data if is_id(names[k])]
        if key(names[data[0]]) in LABELS or ids == data[:1] or is_words(data[0]):
            return data[0]
        for k in data:
            if names[k].lower() in LABELS and is_words(k):
                return k
    return table.index[0] if table.separator and len(table.index) == 1 else label_index(table)


def _refuse_totals(table: Table, rows: Sequence[Any], columns: Sequence[str]) -> None:
    """A spreadsheet's sums would pass for one more row or column."""
    for side, labels in (("row", rows), ("column", columns)):
        if labels and key(last := str(labels[-1])) in _TOTALS:
            raise table.error(
                f"the last {side} is named {last!r}; remove it or, if it belongs to the matrix, "
                "set the layout option to dense"
            )


def _refuse_numbered_columns(table: Table, places: Sequence[int], height: int) -> None:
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


def _read_rows(
    places: list[int],
    length: int | None,
    label: int | None,
    required: bool,
    untyped: bool,
    cells: Cells,
) -> Rows:
    labels: pa.Array | None = None
    if label is not None and (required or not cells.columns[label].null_count):
        labels = cells.labels(label, untyped)  # an index with a gap is left out, and is no error
    if not places or not len(cells):
        return Rows(np.zeros((len(cells), 0)), labels, len(cells))
    return Rows(
        cells.lists(places[0], length) if length else cells.block(places), labels, len(cells)
    )
