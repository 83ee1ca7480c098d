"""Opening a graph: edge lists (SNAP, KONECT, LDBC, tables), DIMACS, and sparse matrices."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.arrays import from_numpy, join, to_numpy
from hama_ops.formats.arrays import text as as_text
from hama_ops.formats.bad_rows import skips
from hama_ops.formats.binary import holds_columns, open_binary
from hama_ops.formats.cells import NO_WEIGHT, Cells, counted, without_bad_rows
from hama_ops.formats.columns import EDGE, assign, find, headless_ends, is_header
from hama_ops.formats.headers import Options
from hama_ops.formats.listing import resolve
from hama_ops.formats.market import Header, is_market, read_header, require_room
from hama_ops.formats.pieces import (
    Edges,
    Entries,
    GraphFile,
    Piece,
    Promise,
    describe,
    require_size,
)
from hama_ops.formats.sources import PathLike, Source, only, quoted, refuse_options
from hama_ops.formats.spans import Lines, Text, decode
from hama_ops.formats.table import Column, Table
from hama_ops.formats.tables import files_of, open_table
from hama_ops.formats.tokens import BLANKS, Dialect, byte_offset, head_records
from hama_ops.kernels.repeats import require_rule

ID_NAMES = ("id", "vertex", "node", "name")


def open_graph(
    given: Any,
    /,
    *,
    directed: bool | None = None,
    weight: Column | bool | None = None,
    vertices: PathLike | None = None,
    source: Column | None = None,
    target: Column | None = None,
    bipartite: bool | Sequence[str] | None = None,
    repeats: str | None = None,
    on_bad_rows: str | None = None,
    **text_options: Any,
) -> GraphFile:
    """Open paths or a `FrameReader` as a graph. docs/formats.md describes the options."""
    options = Options.among(text_options, open_graph, "a graph")
    require_rule(repeats)
    files, choices, skip = files_of(given), (source, target, weight), skips(on_bad_rows)
    ids, separator = headless_ends(choices), options.separator
    if any(file.ending == ".e" for file in files):
        files, ids = [file for file in files if file.ending not in (".v", ".properties")], []
        vertices = vertices or _beside(files[0], ".v")
        directed = _ldbc_direction(files[0]) if directed is None else directed
    if files and files[0].ending == ".v":
        raise files[0].error("this file lists vertices; name the .e file of edges beside it")
    if files and (opener := _sized_format(files[0], options.encoding)):
        what = "a graph of this format"
        unused = vars(options) | {"source": source, "target": target, "encoding": None}
        unused |= {"bipartite": bipartite or None, "on_bad_rows": skip or None}
        named = None if isinstance(weight, bool) or str(weight) == "3" else weight
        refuse_options(only(files, what), what, weight=named, **unused)
        graph = opener(directed, weight is not False)
    elif files and vertices is not None and not files[0].size:
        graph = GraphFile(
            pieces=lambda: iter(()),
            summary=f"{files[0].name}: no edges",
            entries=0,
            directed=directed is not False,
            weighted=False,
        )
    else:
        table = open_table(files or given, options, partial(is_header, EDGE, choices), ids, skip)
        graph = _edge_list(table, directed, choices, len(files) == 1, bipartite, skip)
        separator = table.separator
    if weight is not None and weight is not False and not graph.weighted:
        absent = f"weights were asked for, and {files[0].name if files else 'the frame'} holds none"
        raise InputError(graph.weight_question or absent)
    if repeats == "sum" and graph.weight_question:  # the sums would count the copies instead
        raise InputError(graph.weight_question)
    notes = ["directed" if graph.directed else "undirected"]
    notes += ["unweighted"] * (not graph.weighted and repeats != "sum")
    notes += [f"the {repeats} of repeats"] * bool(repeats)
    if vertices is not None:
        listed = resolve(vertices)
        shared = Options(encoding=options.encoding, comment=options.comment)
        graph = _with_vertices(graph, listed, shared, separator, skip)
        notes.append(f"vertices from {listed[0].name}")
    return replace(graph, repeats=repeats, summary=", ".join([graph.summary, *notes]))


def _sized_format(file: Source, encoding: str | None) -> Callable[..., GraphFile] | None:
    """The opener of a format whose header numbers the vertices."""
    if file.kind in ("npy", "mat") or (file.kind == "zip" and not holds_columns(file)):
        return partial(_adjacency, file)
    if file.kind != "text":
        return None
    text = Text(file, encoding)
    if is_market(text):
        return partial(_market, text)
    rows = (row.fields for row in head_records(text, BLANKS, "c#%", quotes=False) if row.fields)
    problem = re.fullmatch(r"p [a-z]+ \d+ \d+", " ".join(next(rows, [])))
    return partial(_dimacs, text) if problem or file.ending == ".gr" else None


def _edge_list(
    table: Table,
    directed: bool | None,
    choices: Sequence[Any],
    whole: bool,
    bipartite: bool | Sequence[str] | None,
    skip: bool,
) -> GraphFile:
    """`whole` says that the table is one file, which its comments then describe."""
    places, question = assign(table, EDGE, choices)
    table.require_ids(places[:2])
    table.require_numbers(places[2:])
    comments = "\n".join(table.comments)
    konect = re.match(r"%\s*(sym|asym|bip)\b", comments)
    # Each side of KONECT's bipartite graphs, and each id space of Neo4j, counts for itself.
    spaces = [re.search(r"(?i)_id\((.+)\)|$", table.names[k]) for k in places[:2]]
    marks = [f"{space[1]}:" if space and space[1] else "" for space in spaces]
    marks = ["L", "R"] if konect and konect[1] == "bip" else marks * (marks[0] != marks[1])
    if bipartite and (bipartite is not True or not marks):
        marks = side_marks(bipartite, [table.label(k) if table.headed else "" for k in places[:2]])
    kinds = _direction_column(table) if directed is None else []
    if kinds and "directed" not in map(str.lower, table.sample(kinds[0])):
        table = table.keep(places + kinds) if table.keep else table
        look = partial(without_bad_rows, skip, partial(_all_undirected, kinds[0]))
        if all(piece.read()[0] for piece in table.pieces(kinds, look)):
            directed, kinds = False, []
    if directed is None:
        snap_undirected = re.search(r"(?im)^#\s*undirected graph", comments)
        directed = konect[1] == "asym" if konect else not snap_undirected
    stated = re.search(r"(?m)^#\s*Nodes: \d+\s+Edges: (\d{1,18})\s*$", comments)
    if konect:
        stated = re.match(r".*\bunweighted.*\n%\s*(\d{1,18}) \d+ \d+", comments)
    notes = ["KONECT"] * bool(konect)
    notes += [f"edges from {table.heading(places[0])} to {table.heading(places[1])}"]
    notes += [f"weights in {table.heading(k)}" for k in places[2:]]
    notes += [f"both ways where {table.heading(k)} says so" for k in kinds]
    notes += [f"bipartite with ids marked {' and '.join(marks)}"] * bool(marks)
    read = partial(counted, skip, partial(_read_edges, places, marks, kinds))
    return GraphFile(
        pieces=partial(table.pieces, places + kinds, read),
        summary=f"{table.summary}; {', '.join(notes)}",
        entries=table.rows,
        promise=Promise(table.name, int(stated[1]), "edges", False) if stated and whole else None,
        directed=bool(directed),
        weighted=len(places) > 2,
        weight_question=question,
        marks=marks,
    )


def side_marks(bipartite: bool | Sequence[str], names: Sequence[str]) -> list[str]:
    """What the ids of each side start with: the names that the option gives, or the columns'."""

    def are_apart(names: Sequence[str]) -> bool:
        one, other = (f"{name}:" for name in names)
        return all(names) and not (one.startswith(other) or other.startswith(one))

    if isinstance(bipartite, bool | np.bool_):
        sides = names if are_apart(names) else ["source", "target"]
    else:
        sides = list(bipartite) if isinstance(bipartite, list | tuple) else []
        if list(map(type, sides)) != [str, str] or not are_apart(sides):
            raise InputError(f"bipartite must be True, False or two names, not {bipartite!r}")
    return [f"{side}:" for side in sides]


def lone_vertices(weighted: bool, marks: Sequence[str], ids: Any) -> Edges:
    """Vertices that need no edge. Those of a bipartite graph must name their side."""
    if marks and len(ids):
        placed = pc.or_(*(pc.starts_with(as_text(ids), mark) for mark in marks))
        for stray in as_text(ids).filter(pc.invert(placed))[:1].to_pylist():
            spelled = " or ".join(quoted(mark + stray) for mark in marks)
            raise InputError(
                f"the graph is bipartite, so list the vertex {quoted(stray)} as {spelled}"
            )
    return Edges(ids[:0], ids[:0], np.empty(0) if weighted else None, ids, 0)


def _direction_column(table: Table) -> list[int]:
    """Gephi's `Type`, if there is one. Another column of that name may hold anything."""
    k = find(table.names, ["type"])
    cells = (
        {cell.lower() for cell in table.sample(k)} if k is not None and table.is_text(k) else set()
    )
    return [k] if k is not None and ("undirected" in cells or cells == {"directed"}) else []


def _all_undirected(k: int, cells: Cells) -> bool:
    return bool(_undirected_rows(k, cells).all())


def _undirected_rows(k: int, cells: Cells) -> np.ndarray:
    kinds = pc.ascii_lower(cells.texts(k))
    known = to_numpy(pc.match_substring_regex(kinds, "^((un)?directed|mutual)$"))
    cells.refuse(~known, k, "is neither Directed nor Undirected; set the directed option")
    return ~to_numpy(pc.starts_with(kinds, "d"))


def _read_edges(places: list[int], marks: list[str], kinds: list[int], cells: Cells) -> Edges:
    if marks:
        sources, targets = map(join, marks, map(cells.texts, places))
    else:
        sources, targets = cells.ids(*places[:2])
    weights = cells.weights(places[2]) if places[2:] else None
    if kinds:  # in a directed graph, an undirected edge is an arc each way
        ends = [
            from_numpy(end) if isinstance(end, np.ndarray) else end for end in (sources, targets)
        ]
        back = _undirected_rows(kinds[0], cells) & to_numpy(pc.not_equal(*map(as_text, ends)))
        arcs = np.flatnonzero(np.column_stack([np.ones(len(back), bool), back]))
        rows, turned = np.divmod(arcs, 2)
        listed = pa.concat_arrays(ends)
        both = [listed.take(from_numpy(rows + len(back) * side)) for side in (turned, 1 - turned)]
        sources, targets = map(to_numpy, both) if isinstance(sources, np.ndarray) else both
        weights = None if weights is None else weights[rows]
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


def _listed_columns(table: Table) -> list[int]:
    """The columns of a list of vertices. An index is the first, unless it only counts the rows."""
    lone = table.separator and len(table.data) == 1 and not _names_vertices(table.names)
    index = [k for k in table.index if table.names[k] or lone or not table.has_numbers(k)]
    return index + table.data


def open_vertex_weights(path: PathLike) -> Callable[[], Iterator[Piece]]:
    """Pieces that read as ids and their weights, which are a second column or else 1 each."""
    table = open_table(resolve(path), Options(), _names_vertices)
    places = _listed_columns(table)[:2]
    places.sort(key=lambda k: table.names[k].lower() != "id")
    table.require_ids(places[:1])
    table.require_numbers(places[1:])
    return partial(table.pieces, places, partial(_read_vertex_weights, places))


def _read_vertex_weights(places: list[int], cells: Cells) -> tuple[Any, np.ndarray]:
    return cells.ids(places[0])[0], cells.weights(places[1]) if places[1:] else np.ones(len(cells))


def _with_vertices(
    graph: GraphFile, files: list[Source], options: Options, separator: str | None, skip: bool
) -> GraphFile:
    table = open_table(files, options, _names_vertices, skip=skip)
    if table.separator == BLANKS != separator and not table.has_numbers(0):
        # Names may hold spaces here, as they may among the edges.
        spaced = replace(options, separator=separator or "\t")
        table = open_table(files, spaced, _names_vertices, skip=skip)
    k = find(table.names, ID_NAMES)
    k = _listed_columns(table)[0] if k is None else k
    table.require_ids([k])
    read = partial(_read_vertices, k, graph.weighted, graph.marks, skip)
    return replace(graph, pieces=lambda: chain(table.pieces([k], read), graph.pieces()))


def _read_vertices(k: int, weighted: bool, marks: Sequence[str], skip: bool, cells: Cells) -> Edges:
    [ids], bad = without_bad_rows(skip, methodcaller("ids", k), cells)
    return replace(lone_vertices(weighted, marks, ids), bad=bad)


def _read_range(weighted: bool, ids: range) -> Edges:
    return lone_vertices(weighted, (), np.arange(ids.start, ids.stop, dtype=np.int64))


def _numbered(pieces: Callable, first: int, count: int, weighted: bool, **about: Any) -> GraphFile:
    """The graph of pieces that read as `Entries`, and the `count` vertices of a header."""
    ids, step = range(first, first + count), max(1, spans.PIECE_BYTES // 8)

    def edges() -> Iterator[Piece]:
        yield from (piece.then(partial(_as_edges, first, weighted)) for piece in pieces())
        for start in range(0, count, step):
            yield Piece(ids[start : start + step], partial(_read_range, weighted))

    return GraphFile(pieces=edges, weighted=weighted, **about)


def _as_edges(first: int, weighted: bool, entries: Entries) -> Edges:
    weights = entries.values.astype(np.float64) if weighted else None
    return Edges(entries.rows + first, entries.columns + first, weights, None, entries.count)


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
    return _numbered(
        lambda: (Piece(span, read) for span in text.spans(header.start)),
        1,
        header.shape[0],
        weighted,
        summary=f"{text.source.name}: {header.summary}; vertices from 1",
        entries=header.count,
        promise=Promise(text.source.name, header.count),
        mirrored=not directed and header.symmetry == "general",
        directed=directed,
    )


def _read_market(header: Header, directed: bool, weighted: bool, span: Lines) -> Entries:
    entries = header.listed(cells := header.cells(span))
    if weighted:
        cells.refuse(np.isnan(entries.values), 2, NO_WEIGHT)
    return header.expanded(entries) if directed else entries


def _adjacency(file: Source, directed: bool | None, weighted: bool) -> GraphFile:
    matrix, first = open_binary(file, None), int(file.kind == "mat")  # MATLAB counts from 1
    shape, real = matrix.shape or (), not weighted or np.dtype(matrix.dtype).kind != "c"
    _require_adjacency(file, shape, matrix.sparse, real)
    return _numbered(
        lambda: (piece.then(partial(_without_nan, file, weighted)) for piece in matrix.pieces()),
        first,
        shape[0],
        weighted,
        summary=f"{matrix.summary}; vertices from {first}",
        entries=matrix.entries,
        mirrored=directed is False,
        directed=directed is not False,
    )


def _without_nan(file: Source, weighted: bool, entries: Entries) -> Entries:
    if weighted and np.isnan(entries.values).any():
        k = np.isnan(entries.values).argmax()
        raise file.error(f"the weight at [{entries.rows[k]}, {entries.columns[k]}] is NaN")
    return entries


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
    require_room(text, count, "edges", line)
    require_size((size, size), count, partial(text.source.error, line=line))
    width = 4 if arcs or (first and len(first.fields) == 4) else 3
    weighted = weighted and width == 4
    read = partial(
        _read_dimacs, Dialect(width, comment="c#%"), "a" if arcs else "e", size, weighted
    )
    return _numbered(
        lambda: (Piece(span, read) for span in text.spans(byte_offset(text, first))),
        1,
        size,
        weighted,
        summary=f"{text.source.name}: DIMACS, {size:,} vertices",
        entries=count,
        promise=Promise(text.source.name, count, "edges"),
        directed=arcs if directed is None else directed,
    )


def _read_dimacs(dialect: Dialect, letter: str, size: int, weighted: bool, span: Lines) -> Entries:
    cells = dialect.cells(span, range(dialect.width))
    if set(pc.unique(cells.columns[0]).to_pylist()) - {letter}:
        marked = to_numpy(pc.match_substring_regex(cells.columns[0], f"^{letter}$"))
        cells.refuse(~marked, 0, f"should be {letter!r}, which marks an edge")
    sources, targets = (cells.indices(k, 1, size, "vertex") for k in (1, 2))
    return Entries(sources, targets, cells.weights(3) if weighted else np.empty(0), len(cells))
