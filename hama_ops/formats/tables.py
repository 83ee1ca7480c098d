"""Delimited text, Parquet, NumPy columns and frames as one kind of table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from hama_ops.engines.origin import derived, input_name
from hama_ops.formats.cells import Cells
from hama_ops.formats.columnar import frame_table, open_arrays, open_parquet
from hama_ops.formats.delimited import open_delimited
from hama_ops.formats.headers import IsHeader, Options
from hama_ops.formats.listing import hive_keys, partition, resolve
from hama_ops.formats.pieces import Piece
from hama_ops.formats.sources import Source, as_paths, is_paths, only, refuse_options
from hama_ops.formats.table import SAMPLE_ROWS, Table
from hama_ops.storage import Lineage

# The endings of formats that would pass for tables, with each one's name and conversion.
_CONVERSIONS = {
    ".rua .hb": ("Harwell-Boeing", "ws.matrix(scipy.io.hb_read(PATH))"),
    ".rsa .rra .rza .psa .pua .pra .csa .cua .cha .isa .iua .rb": (
        "Harwell-Boeing",
        "R's Matrix::writeMM(Matrix::readHB(PATH), 'a.mtx')",
    ),
    ".graph .metis": (
        "METIS",
        "ws.graph(networkit.nxadapter.nk2nx(networkit.readGraph(PATH, networkit.Format.METIS)))",
    ),
    ".libsvm .svm .svmlight": ("LIBSVM", "ws.matrix(sklearn.datasets.load_svmlight_file(PATH)[0])"),
    ".gml": ("GML", "ws.graph(networkx.read_gml(PATH))"),
    ".gexf": ("GEXF", "ws.graph(networkx.read_gexf(PATH))"),
    ".graphml": ("GraphML", "ws.graph(networkx.read_graphml(PATH))"),
    ".net .paj .pajek": ("Pajek", "ws.graph(networkx.read_pajek(PATH))"),
    ".adjlist": ("adjacency list", "ws.graph(networkx.read_adjlist(PATH))"),
}
_LIBSVM = rb"[-+\d.,e]+( qid:\d+)?( \d+:[-+\d.e]+){3}"  # whose files often have no ending


def files_of(given: Any) -> list[Source]:
    """The files of one or more paths, or none for a `FrameReader`."""
    return resolve(given) if is_paths(given) else []


def lineage_of(given: Any, operation: str, report: dict[str, Any]) -> Lineage:
    """Of what was read from paths or a frame. A table of ours passes on where it came from."""
    if is_paths(given):
        return Lineage("import", report, list(map(input_name, as_paths(given))))
    sources = (
        [given.lineage]
        if hasattr(type(given), "arrow_partitions") and hasattr(given, "lineage")
        else []
    )
    return derived(operation, *sources, **report)


def open_table(
    given: Any, options: Options, is_header: IsHeader, ids: Sequence[int] = (), skip: bool = False
) -> Table:
    """From files or a frame. `ids` are the columns that hold ids if text has no header.

    With `skip`, lines that cannot be split are left out.
    """
    if not isinstance(given, list):
        table = frame_table(given)
        refuse_options(table, "a frame", **vars(options))
        return table
    first = given[0]
    for source in given:
        if source.kind != first.kind:
            raise source.error(f"this part is not of the same format as {first.name}")
        if dict(source.partition).keys() != dict(first.partition).keys():
            raise source.error(f"the partition folders differ from those of {first.name}")
    written: list[str] = []
    if first.kind == "text":
        if options.separator is None:
            _refuse_other_formats(first)
        table = open_delimited(given, options, is_header, ids, skip)
    elif first.kind in ("parquet", "zip"):
        refuse_options(first, "Parquet or NumPy arrays", **vars(options))
        if first.kind == "zip":
            return open_arrays(only(given, "a .npz"))
        table, written = open_parquet(given)
    else:
        raise first.error("expected a text, Parquet or .npz file")
    ends = _ends_in_path(table, first, written, is_header) if ids and table.headed else []
    return _with_partitions(table, given, written, ends)


def _ends_in_path(table: Table, file: Source, written: list[str], is_header: IsHeader) -> list[str]:
    """Of a path into one partition, such as calls/caller=ann/, the keys that may be ends."""
    names = table.names + [key for key, _ in file.partition]
    keys = [key for key in dict.fromkeys(hive_keys(file.location)) if key not in names]
    if is_header(names):  # only an option can still choose one
        return [key for key in keys if is_header([key])]
    return [k for k in keys if k in written[:2] or any(is_header([k, o]) for o in names + keys)]


def _refuse_other_formats(file: Source) -> None:
    ending = ".libsvm" if re.match(_LIBSVM, file.read(0, 256)) else file.ending
    for endings, (name, call) in _CONVERSIONS.items():
        if ending in endings.split():
            raise file.error(
                f"{name} files are not read; use {call.replace('PATH', repr(file.name))} or, if "
                "this is a plain table, set the separator option"
            )


def _with_partitions(
    table: Table, files: list[Source], written: list[str], outer: list[str]
) -> Table:
    """Add the columns that hive folders name. pandas notes the order of all as `written`."""
    keys = [key for key, _ in files[0].partition if key not in table.names]
    if not keys and not outer:
        return table
    stored, names = table.width, [*table.names, *keys, *outer]
    added = list(range(stored, stored + len(keys)))
    data, unplaced = table.data + added, added
    if {*written} >= {names[k] for k in data}:
        data, unplaced = sorted(data, key=lambda k: written.index(names[k])), []

    def value(file: Source, k: int) -> str | None:
        return dict(partition(file.location, outer) + file.partition)[names[k]]

    def sample(k: int) -> list[str]:
        return table.sample(k) if k < stored else [value(f, k) or "" for f in files[:SAMPLE_ROWS]]

    def cells(columns: Sequence[int]) -> Iterator[Piece]:
        for piece in table.cells([k for k in columns if k < stored] or [0]):
            values = {k: value(piece.part.source, k) for k in columns if k >= stored}
            yield piece.then(partial(_fill, values))

    return replace(
        table,
        summary=f"{table.summary}, partitioned by {', '.join(names[stored:])}",
        names=names,
        data=data,
        unplaced=[*table.unplaced, *unplaced],
        outer=range(stored + len(keys), len(names)),
        sample=sample,
        type=lambda k: table.type(k) if k < stored else None,
        cells=cells,
    )


def _fill(values: dict[int, str | None], cells: Cells) -> Cells:
    for k, value in values.items():
        cells.columns[k] = pa.chunked_array([pa.repeat(pa.scalar(value, pa.string()), len(cells))])
    return cells
