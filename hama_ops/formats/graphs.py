"""Opening a graph: edge lists (SNAP, KONECT, LDBC, tables), DIMACS, and sparse matrices."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.arrays import join, to_numpy
from hama_ops.formats.binary import holds_columns, open_npy, open_npz
from hama_ops.formats.cells import Cells
from hama_ops.formats.columns import SOURCES, TARGETS, edge_places, end_pairs, find, is_id
from hama_ops.formats.headers import Options
from hama_ops.formats.market import Header, is_market, read_header, require_room
from hama_ops.formats.pieces import (
    MAX_SIDE,
    Edges,
    GraphFile,
    Held,
    Part,
    Piece,
    Promise,
    describe,
    require_filled,
)
from hama_ops.formats.sources import PathLike, Source, only, quoted, refuse_options, resolve
from hama_ops.formats.spans import Lines, Text, decode
from hama_ops.formats.table import Column, Table
from hama_ops.formats.tables import open_table
from hama_ops.formats.tokens import BLANKS, Dialect, byte_offset, head_records

ID_NAMES = ("id", "vertex", "node", "name")


def open_graph(
    path: PathLike,
    *,
    directed: bool | None = None,
    weight: Column | bool | None = None,
    vertices: PathLike | None = None,
    source: Column | None = None,
    target: Column | None = None,
    header: bool | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    comment: str | None = None,
) -> GraphFile:
    """Open a file, glob, folder or URL as a graph. docs/formats.md describes the options."""
    sources = resolve(path)
    if any(file.ending == ".e" for file in sources):
        sources = [file for file in sources if file.ending not in (".v", ".properties")]
    first = sources[0]
    if first.ending == ".v":
        raise first.error("this file lists vertices; name the .e file of edges beside it")
    if first.ending == ".e":
        vertices = vertices or _beside(first, ".v")
        directed = _ldbc_direction(first) if directed is None else directed
    options = Options(header, separator, encoding, decimal, comment)
    opener = _sized_format(first, encoding)
    if opener:
        what = "a graph of this format"
        unused = vars(options) | {"source": source, "target": target, "encoding": None}
        named = None if isinstance(weight, bool) or str(weight) == "3" else weight
        refuse_options(only(sources, what), what, weight=named, **unused)
        graph = opener(directed, weight is not False)
    elif vertices is not None and not first.size:
        graph = GraphFile(
            pieces=lambda: iter(()),
            summary=f"{first.name}: no edges",
            entries=0,
            directed=directed is not False,
            weighted=False,
        )
    else:
        table = open_table(sources, options, partial(_names_edges, source, target))
        graph, separator = _edge_list(table, directed, source, target, weight), table.separator
    if weight is not None and weight is not False and not graph.weighted:
        raise first.error("weights were asked for, and the file holds none")
    notes = ["directed" if graph.directed else "undirected"] + ["unweighted"] * (not graph.weighted)
    if vertices is not None:
        listed = resolve(vertices)
        graph = _with_vertices(
            graph, listed, Options(encoding=encoding, comment=comment), separator
        )
        notes.append(f"vertices from {listed[0].name}")
    return replace(graph, summary=", ".join([graph.summary, *notes]))


def _sized_format(file: Source, encoding: str | None) -> Callable[..., GraphFile] | None:
    """The opener of a format whose header numbers the vertices."""
    if file.kind == "npy" or (file.kind == "zip" and not holds_columns(file)):
        return partial(_adjacency, file)
    if file.kind != "text":
        return None
    text = Text(file, encoding)
    if is_market(text):
        return partial(_market, text)
    rows = (row.fields for row in head_records(text, BLANKS, "c#%", quotes=False) if row.fields)
    problem = re.fullmatch(r"p [a-z]+ \d+ \d+", " ".join(next(rows, [])))
    return partial(_dimacs, text) if problem or file.ending == ".gr" else None


def _names_edges(source: Column | None, target: Column | None, names: Sequence[str]) -> bool:
    chosen = [name.casefold() for name in (source, target) if isinstance(name, str)]
    if any(not name.isdecimal() and name in map(str.casefold, names) for name in chosen):
        return True
    if len(names) > 1 and (all(map(is_id, names[:2])) or any(end_pairs(names))):
        return True
    return find(names, SOURCES) is not None and find(names, TARGETS) is not None


def _edge_columns(
    table: Table, source: Column | None, target: Column | None, weight: Column | bool | None
) -> list[int]:
    """The places of the source, the target and, if there is one, the weight."""
    if table.width < 2:
        raise table.error("an edge needs two columns and there is one; set the separator option")
    chosen = {
        role: table.column(choice, role)
        for role, choice in {"source": source, "target": target, "weight": weight}.items()
        if choice is not None and not isinstance(choice, bool)
    }
    weighted = weight is not False
    places = edge_places(
        table.names, table.width, chosen, weighted, table.has_numbers, table.error, table.ordered
    )
    third = (cell for row in table.sample for cell in row[2:3])
    if weighted and len(places) == 2 and any(cell.startswith("{'") for cell in third):
        raise table.error(
            "the edges carry NetworkX dictionaries; save them with write_weighted_edgelist, or "
            "turn weights off"
        )
    return places


def _edge_list(
    table: Table,
    directed: bool | None,
    source: Column | None,
    target: Column | None,
    weight: Column | bool | None,
) -> GraphFile:
    places = _edge_columns(table, source, target, weight)
    table.require_ids(places[:2])
    table.require_numbers(places[2:])
    comments = "\n".join(table.comments)
    konect = re.match(r"%\s*(sym|asym|bip)\b", comments)
    bipartite = bool(konect and konect[1] == "bip")
    if directed is None:
        snap_undirected = re.search(r"(?im)^#\s*undirected graph", comments)
        directed = konect[1] == "asym" if konect else not snap_undirected
    stated = re.search(r"(?m)^#\s*Nodes: \d+\s+Edges: (\d{1,18})\s*$", comments)
    if konect:
        stated = re.match(r".*\bunweighted.*\n%\s*(\d{1,18}) \d+ \d+", comments)
    promise = None
    if stated and len(table.sources) == 1:
        promise = Promise(table.sources[0].name, int(stated[1]), "edges", exact=False)
    notes = ["KONECT"] * bool(konect)
    notes += [f"edges from {table.name(places[0])} to {table.name(places[1])}"]
    notes += [f"weights in {table.name(k)}" for k in places[2:]]
    notes += ["bipartite with ids marked L and R"] * bipartite
    return GraphFile(
        pieces=partial(table.pieces, places, partial(_read_edges, places, bipartite)),
        summary=f"{table.summary}; {', '.join(notes)}",
        entries=table.rows,
        promise=promise,
        directed=directed,
        weighted=len(places) > 2,
    )


def _read_edges(places: list[int], bipartite: bool, cells: Cells) -> Edges:
    if bipartite:  # KONECT numbers each side from 1
        sources, targets = join("L", cells.labels(places[0])), join("R", cells.labels(places[1]))
    else:
        sources, targets = cells.ids(*places[:2])
    weights = cells.weights(places[2]) if places[2:] else None
    return Edges(sources, targets, weights, None, len(cells))


def _beside(edges: Source, ending: str) -> str | None:
    """The LDBC file of the same name, compressed like the edges or not at all."""
    if match := re.fullmatch(r"(?is)(.*)\.e(\.\w+)?", edges.location):
        for name in (match[1] + ending + (match[2] or ""), match[1] + ending):
            with suppress(InputError):
                return Source.at(name, name).location
    return None


def _ldbc_direction(edges: Source) -> bool | None:
    if path := _beside(edges, ".properties"):
        settings = decode(Text(resolve(path)[0]).head)
        if match := re.search(r"(?im)^[^#\n]*\.directed\s*=\s*(true|false)", settings):
            return match[1].lower() == "true"
    return None


def _names_vertices(names: Sequence[str]) -> bool:
    return find(names, ID_NAMES) is not None


def id_column(table: Table) -> int:
    k = find(table.names, ID_NAMES)
    if k is None and table.width > 1 and not table.ordered:
        raise table.error("it is not clear which array holds the ids; name it 'id'")
    return k or 0


def _with_vertices(
    graph: GraphFile, files: list[Source], options: Options, separator: str | None
) -> GraphFile:
    table = open_table(files, options, _names_vertices)
    if table.separator == BLANKS != separator and not table.has_numbers(0):
        # Names may hold spaces here, as they may among the edges.
        table = open_table(files, replace(options, separator=separator or "\t"), _names_vertices)
    k = id_column(table)
    table.require_ids([k])
    read = partial(_read_vertices, k, graph.weighted)
    return replace(graph, pieces=lambda: chain(table.pieces([k], read), graph.pieces()))


def _no_edges(ids: np.ndarray | pa.Array, weighted: bool) -> Edges:
    return Edges(ids[:0], ids[:0], np.empty(0) if weighted else None, ids, 0)


def _read_vertices(k: int, weighted: bool, cells: Cells) -> Edges:
    return _no_edges(cells.ids(k)[0], weighted)


def _read_range(weighted: bool, held: Held) -> Edges:
    return _no_edges(np.arange(*held.content, dtype=np.int64), weighted)


def _numbered(first: int, count: int, weighted: bool) -> Iterator[Piece]:
    """The vertices that a header declares."""
    step, stop = max(1, spans.PIECE_BYTES // 8), first + count
    for start in range(first, stop, step):
        yield Piece(Held((start, min(start + step, stop))), partial(_read_range, weighted))


def _require_adjacency(file: Source, shape: tuple[int, ...], sparse: bool, real: bool) -> None:
    if not sparse:
        raise file.error("a dense array is not a graph; save its edges, or a sparse matrix")
    if len(shape) != 2 or shape[0] != shape[1]:
        raise file.error(f"the matrix of a graph must be square, not {describe(shape)}")
    if not real:
        raise file.error("complex values cannot be weights; turn weights off")


def _market(text: Text, directed: bool | None, weighted: bool) -> GraphFile:
    header = read_header(text)
    weighted = weighted and header.field != "pattern"
    real = not weighted or header.field != "complex"
    _require_adjacency(text.source, header.shape, header.sparse, real)
    if directed is None:
        directed = header.symmetry in ("general", "skew-symmetric")
    read = partial(_read_market, header, directed, weighted)
    return GraphFile(
        pieces=lambda: chain(
            (Piece(span, read) for span in text.spans(header.start)),
            _numbered(1, header.shape[0], weighted),
        ),
        summary=f"{text.source.name}: {header.summary}; vertices from 1",
        entries=header.count,
        promise=Promise(text.source.name, header.count),
        directed=directed,
        weighted=weighted,
    )


def _read_market(header: Header, directed: bool, weighted: bool, span: Lines) -> Edges:
    cells = header.cells(span)
    entries = header.listed(cells)
    if weighted:
        cells.refuse(
            np.isnan(entries.values), 2, "is not a weight; correct it, or turn weights off"
        )
    if directed:
        entries = header.expanded(entries)
    weights = entries.values.astype(np.float64) if weighted else None
    return Edges(entries.rows + 1, entries.columns + 1, weights, None, entries.count)


def _adjacency(file: Source, directed: bool | None, weighted: bool) -> GraphFile:
    matrix = open_npy(file) if file.kind == "npy" else open_npz(file, None)
    shape = matrix.shape or ()
    _require_adjacency(
        file, shape, matrix.sparse, not weighted or np.dtype(matrix.dtype).kind != "c"
    )
    return GraphFile(
        pieces=lambda: chain(
            (
                Piece(piece.part, partial(_read_adjacency, file, weighted, piece.decode))
                for piece in matrix.pieces()
            ),
            _numbered(0, shape[0], weighted),
        ),
        summary=f"{matrix.summary}; vertices from 0",
        entries=matrix.entries,
        directed=directed is not False,
        weighted=weighted,
    )


def _read_adjacency(file: Source, weighted: bool, read: Callable, part: Part) -> Edges:
    entries = read(part)
    weights = entries.values.astype(np.float64) if weighted else None
    if weights is not None and np.isnan(weights).any():
        k = np.isnan(weights).argmax()
        raise file.error(f"the weight at [{entries.rows[k]}, {entries.columns[k]}] is NaN")
    return Edges(entries.rows, entries.columns, weights, None, entries.count)


def _dimacs(text: Text, directed: bool | None, weighted: bool) -> GraphFile:
    """`p sp n m` and arcs `a u v w`, or `p edge n m` and undirected edges `e u v`."""
    rows = (row for row in head_records(text, BLANKS, "c#%", quotes=False) if row.fields)
    problem, first = next(rows, None), next(rows, None)
    line, found = (problem.line + 1, " ".join(problem.fields)) if problem else (1, "")
    match = re.fullmatch(r"p (sp|edge|col) ([0-9]{1,30}) ([0-9]{1,30})", found)
    if not match:
        message = f"expected the DIMACS line 'p sp VERTICES ARCS', not {quoted(found)}"
        raise text.source.error(message, line)
    arcs, size, count = match[1] == "sp", int(match[2]), int(match[3])
    if size > MAX_SIDE:
        raise text.source.error(f"{size:,} vertices are past the limit of {MAX_SIDE:,}", line)
    require_room(text, count, "edges", line)
    require_filled(size, count, partial(text.source.error, line=line))
    width = 4 if arcs or (first and len(first.fields) == 4) else 3
    weighted = weighted and width == 4
    read = partial(
        _read_dimacs, Dialect(width, comment="c#%"), "a" if arcs else "e", size, weighted
    )
    return GraphFile(
        pieces=lambda: chain(
            (Piece(span, read) for span in text.spans(byte_offset(text, first))),
            _numbered(1, size, weighted),
        ),
        summary=f"{text.source.name}: DIMACS, {size:,} vertices",
        entries=count,
        promise=Promise(text.source.name, count, "edges"),
        directed=arcs if directed is None else directed,
        weighted=weighted,
    )


def _read_dimacs(dialect: Dialect, letter: str, size: int, weighted: bool, span: Lines) -> Edges:
    cells = dialect.cells(span, range(dialect.width))
    if set(pc.unique(cells.columns[0]).to_pylist()) - {letter}:
        marked = to_numpy(pc.match_substring_regex(cells.columns[0], f"^{letter}$"))
        cells.refuse(~marked, 0, f"should be {letter!r}, which marks an edge")
    sources, targets = (cells.indices(k, 1, size, "vertex") + 1 for k in (1, 2))
    return Edges(sources, targets, cells.weights(3) if weighted else None, None, len(cells))
