"""Text and Parquet files as the input of a MapReduce job. Workers read them where they can."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from hama_ops.engines.origin import input_name
from hama_ops.engines.user_errors import brief
from hama_ops.errors import InputError
from hama_ops.formats.cells import is_plain
from hama_ops.formats.listing import resolve
from hama_ops.formats.sources import PathLike, Source, title
from hama_ops.formats.spans import Lines, Text
from hama_ops.programs.batches import (
    BATCH_ROWS,
    SPLIT_RANGE,
    SPLITS,
    deserialized,
    no_rows,
    records_in,
    serialized,
    without_index,
)
from hama_ops.programs.runner import Runner
from hama_ops.storage import Lineage

BLOCK_BYTES = 1 << 18  # of text, decoded at once


@dataclass(frozen=True)
class Files:
    """A source of `mapreduce`, from `files`.

    Attributes
    ----------
    paths, encoding, named
        As given to `files`.

    Examples
    --------
    >>> hama.files("monday.txt", "tuesday.txt").paths
    ('monday.txt', 'tuesday.txt')
    """

    paths: tuple[str, ...]
    encoding: str | None = None
    named: bool = False


def files(
    *paths: PathLike | Sequence[PathLike], encoding: str | None = None, named: bool = False
) -> Files:
    """Name text or Parquet files as the source of `mapreduce`.

    Parameters
    ----------
    *paths : str, path, or a list of those
        Files, folders, globs or URLs.
    encoding : str, optional
        Of text that is not UTF-8.
    named : bool
        Make each record (file name, record).

    Returns
    -------
    Files

    Raises
    ------
    InputError
        If no path is given. The files are opened by `mapreduce`.

    Examples
    --------
    >>> hama.files(["monday.parquet", "tuesday.parquet"]).paths
    ('monday.parquet', 'tuesday.parquet')
    """
    listed: list[Any] = [
        path for some in paths for path in (some if isinstance(some, list | tuple) else [some])
    ]
    if not listed or not all(isinstance(path, str | os.PathLike) for path in listed):
        raise InputError(f"files takes one or more paths, not {brief(paths)}")
    return Files(tuple(map(os.fspath, listed)), encoding, named)


@dataclass(frozen=True)
class _RowGroup:
    source: Source
    number: int | None  # None gives a batch without rows
    nbytes: int
    partition: list[tuple[str, pa.Scalar]]  # the columns that the file's folders name
    columns: list[str] | None

    def batches(self) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet  # slow to import

        with self.source.open() as stream:
            file = parquet.ParquetFile(stream)
            names = self.columns and [n for n in self.columns if n in file.schema_arrow.names]
            for batch in (
                no_rows(file.schema_arrow.empty_table())
                if self.number is None
                else file.iter_batches(BATCH_ROWS, [self.number], names, use_threads=False)
            ):
                for name, value in self.partition:
                    if name not in batch.schema.names:
                        batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch.select(self.columns) if self.columns else without_index(batch)

    def loaded(self) -> _LoadedRows:
        table = pa.Table.from_batches(self.batches())
        return _LoadedRows(self.source, serialized(table).to_pybytes())


@dataclass(frozen=True)
class _LoadedRows:
    source: Source
    data: bytes

    def loaded(self) -> _LoadedRows:
        return self

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(deserialized(self.data).to_batches())


class _FileSplit:
    """The records of some pieces of files."""

    def __init__(self, pieces: list[Any], named: bool, batches: bool) -> None:
        self.pieces = pieces
        self.named = named
        self.batches = batches

    def __sizeof__(self) -> int:
        return sum(len(getattr(piece, "data", None) or b"") for piece in self.pieces)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._records, self.pieces))

    def content(self) -> Iterator[Any]:
        for piece in self.pieces:
            lined = isinstance(piece, Lines)
            yield self.named and piece.source.name, self.batches, lined, lined and not piece.start
            yield piece.read() if lined else piece.loaded().data

    def _records(self, piece: Any) -> Iterator[Any]:
        if not isinstance(piece, Lines):
            records = records_in(piece.batches(), self.batches)
        else:
            records = _blocks(piece) if self.batches else chain.from_iterable(_blocks(piece))
        return ((piece.source.name, record) for record in records) if self.named else records

    def locate(self, number: int) -> str:
        """Where a record lies. It reads again, since only an error asks."""
        for piece in self.pieces:
            count = sum(1 for _ in islice(self._records(piece), number + 1))
            if number < count:
                lined = isinstance(piece, Lines) and not self.batches
                return piece.source.name + (
                    f", line {piece.first_line() + number}" if lined else ""
                )
            number -= count
        return "the end"


def _blocks(span: Lines) -> Iterator[list[str]]:
    """The span's lines, without their ends, some at a time."""
    data = span.read()
    start = 3 if span.start == 0 and data.startswith(b"\xef\xbb\xbf") else 0
    while start < len(data):
        stop = data.find(b"\n", start + BLOCK_BYTES) + 1 or len(data)
        try:
            text = data[start:stop].decode()
        except UnicodeDecodeError as error:
            line = span.first_line() + data.count(b"\n", 0, start + error.start)
            message = "the text is not UTF-8; name its encoding with hama.files(..., encoding=)"
            raise span.source.error(message, line) from None
        yield text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        start = stop


def file_splits(
    runner: Runner, given: Files, batches: bool, columns: list[str] | None, blank: bool
) -> tuple[list[Any], Lineage]:
    sources = [source for path in given.paths for source in resolve(path)]
    least, most = SPLIT_RANGE
    size = min(most, max(least, -(-sum(source.size for source in sources) // SPLITS)))
    seen = runner.sees(partial(_all_visible, sources))
    splits: list[Any] = []
    named = (pair for source in sources for pair in source.partition)
    text_keys = {key for key, value in named if value and not (is_plain(value) and len(value) < 19)}
    pieces = chain.from_iterable(
        _pieces(source, given, size, text_keys, columns) for source in sources
    )
    for group in _grouped(pieces, size):
        split = _FileSplit(group if seen else [p.loaded() for p in group], given.named, batches)
        loaded = split.__sizeof__()
        splits.append(runner.hold_streamed(split, len(splits)) if loaded else split)
    if blank and not splits:
        first = list(_pieces(sources[0], given, size, text_keys, columns, blank=True))
        splits = [list(_FileSplit(first, given.named, batches))]
    inputs = list(map(input_name, given.paths))
    return splits, Lineage("import", {"read": title(sources)}, inputs)


def _all_visible(sources: list[Source]) -> bool:
    return all(source.visible() for source in sources)


def _grouped(pieces: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Small files share a split."""
    group, filled = [], 0
    for piece in pieces:
        group.append(piece)
        filled += piece.stop - piece.start if isinstance(piece, Lines) else piece.nbytes
        if filled >= size * 3 // 4:
            yield group
            group, filled = [], 0
    if group:
        yield group


def _pieces(
    source: Source,
    given: Files,
    size: int,
    text_keys: set[str],
    columns: list[str] | None,
    blank: bool = False,
) -> Iterator[Any]:
    if source.kind == "parquet":
        from pyarrow import parquet

        with source.open() as stream:
            about = parquet.ParquetFile(stream).metadata
        partition = [
            (key, pa.scalar(value, pa.string()).cast("string" if key in text_keys else "int64"))
            for key, value in source.partition
            if not columns or key in columns
        ]
        names = [*about.schema.to_arrow_schema().names, *dict(source.partition)]
        if absent := [name for name in columns or () if name not in names]:
            raise source.error(f"there is no column {absent[0]!r}, only {', '.join(names)}")
        if blank:
            yield _RowGroup(source, None, 0, partition, columns)
        for number in range(about.num_row_groups):
            if (group := about.row_group(number)).num_rows:
                yield _RowGroup(source, number, group.total_byte_size, partition, columns)
    elif source.kind != "text":
        raise source.error("MapReduce reads text and Parquet files: unpack it, or read it first")
    elif columns:
        raise source.error("MapReduce reads text as lines, which have no columns")
    else:
        for span in Text(source, given.encoding).spans(0):
            yield from _cut(span, size)


def _cut(span: Lines, size: int) -> Iterator[Lines]:
    """The span as even parts of at most about `size` bytes, cut after line ends."""
    length = span.stop - span.start
    count = -(-length // size)
    start, line = span.start, span.line
    for part in range(1, count + 1):
        stop = _line_end(span, span.start + length * part // count - 1)
        if stop > start:
            data = span.data and span.data[start - span.start : stop - span.start]
            yield replace(span, start=start, stop=stop, data=data, line=line)
            start, line = stop, (line + data.count(b"\n") if line and data else None)


def _line_end(span: Lines, position: int) -> int:
    if span.data is not None:
        return span.start + (span.data.find(b"\n", position - span.start) + 1 or len(span.data))
    with span.source.open() as stream:
        stream.seek(position)
        return min(span.stop, position + len(stream.readline()))
