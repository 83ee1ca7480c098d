"""Cutting a file into byte ranges, and a text file into ranges of whole lines."""

from __future__ import annotations

import codecs
import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO

from hama_ops.formats.sources import Source, quoted

PIECE_BYTES = 32 << 20
MAX_LINE = 64 << 20
_HEAD_BYTES = 1 << 16
_HEAD_LINES = 12  # that are not comments
_MAX_QUOTED = 1 << 20  # how far a cut moves to leave a quoted field whole


@dataclass(frozen=True)
class Span:
    """A range of a file's content."""

    source: Source
    start: int
    stop: int
    data: bytes | None = field(default=None, repr=False)
    line: int | None = None  # the number of its first line, if that is known

    def visible(self) -> bool:
        return self.data is not None or self.source.visible()

    def loaded(self) -> Span:
        return replace(self, data=self.read())

    def read(self) -> bytes:
        return self.source.read(self.start, self.stop) if self.data is None else self.data


@dataclass(frozen=True)
class Lines(Span):
    """Whole lines of UTF-8. Those before them are counted only when the number is needed."""

    def loaded(self) -> Lines:
        return replace(self, data=self.read(), line=self.first_line())

    def first_line(self) -> int:
        if self.line is not None:
            return self.line
        starts = range(0, self.start, PIECE_BYTES)
        return 1 + sum(_line_ends(self.source, k, min(k + PIECE_BYTES, self.start)) for k in starts)


@functools.lru_cache(maxsize=1 << 16)
def _line_ends(source: Source, start: int, stop: int) -> int:
    return source.read(start, stop).count(b"\n")


class Text:
    """A text file. `head` is its first lines, and `whole` says if that is all of it."""

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        self.source = source
        start = source.read(0, _HEAD_BYTES)
        try:
            self.encoding = codecs.lookup(encoding or "utf-8").name
            "".encode(self.encoding)
        except LookupError:
            raise source.error(f"there is no text encoding {quoted(str(encoding))}") from None
        # Anything but UTF-8 with LF or CRLF is rewritten as it is read.
        self._recoded = self.encoding != "utf-8" or (b"\r" in start and b"\n" not in start)
        self.head, self.whole = self._read_head()
        if b"\0" in self.head[:512]:
            line = self.head.count(b"\n", 0, self.head.index(b"\0")) + 1
            raise source.error(
                "a NUL byte, so this is not UTF-8 text: unpack an archive, save a spreadsheet as "
                "CSV, or set the encoding option, for example to utf-16",
                line,
            )

    @property
    def size(self) -> int:
        """About how many bytes of text there are."""
        if self.whole:
            return len(self.head)
        return self.source.size * (4 if self.source.compression else 1)

    def _read_head(self) -> tuple[bytes, bool]:
        with self._open() as stream:
            head = b""
            while len(head) < 4 * MAX_LINE:
                more = self._block(stream, max(_HEAD_BYTES, len(head)))
                if not more:
                    return head, True
                head += more
                if len(re.findall(rb"(?m)^[ \t]*(?!c\s)[^#%\s]", head)) >= _HEAD_LINES:
                    break
            return head, not stream.read(1)

    @contextmanager
    def _open(self) -> Iterator[IO]:
        with self.source.open() as stream:
            if not self._recoded:
                yield stream
                return
            errors = "surrogateescape" if self.encoding.startswith("utf-8") else "strict"
            try:
                yield io.TextIOWrapper(stream, self.encoding, errors)
            except UnicodeError:
                message = f"the text is not {self.encoding}; set the encoding option"
                raise self.source.error(message) from None

    def _rest_of_line(self, stream: IO) -> bytes:
        rest = _utf8(stream.readline(MAX_LINE) if self._recoded else _read_line(stream))
        if len(rest) >= MAX_LINE:
            raise self.source.error(f"a line is longer than the limit of {MAX_LINE >> 20} MB")
        return rest

    def _block(self, stream: IO, size: int) -> bytes:
        return _utf8(stream.read(size)) + self._rest_of_line(stream)

    def spans(self, start: int, quotes: bool = False) -> Iterator[Lines]:
        """The text from offset `start` of the head on, as at least one span."""
        line = self.head.count(b"\n", 0, start) + 1
        streamed = self._recoded or bool(self.source.compression)
        quotes = quotes and b'"' in self.head[start:]
        first = start
        with self._open() as stream:
            stream.read(len(decode(self.head[:start])) if self._recoded else start)
            while True:
                if streamed or quotes:
                    data = self._block(stream, PIECE_BYTES)
                    data += self._rest_of_field(stream) if quotes and data.count(b'"') % 2 else b""
                    stop = start + len(data)
                else:
                    stream.seek(min(start + PIECE_BYTES, self.source.size))
                    self._rest_of_line(stream)
                    stop = stream.tell()
                if stop == start > first:
                    return
                if streamed:
                    yield Lines(self.source, start, stop, data, line)
                    line += data.count(b"\n")
                else:
                    yield Lines(self.source, start, stop)
                if stop == start:
                    return
                start = stop

    def _rest_of_field(self, stream: IO) -> bytes:
        rest = bytearray()
        while len(rest) < _MAX_QUOTED and (line := self._rest_of_line(stream)):
            rest += line
            if line.count(b'"') % 2:
                break
        return bytes(rest)


def _read_line(stream: IO[bytes]) -> bytes:
    # The buffered files of fsspec take no limit.
    return stream.readline() if hasattr(stream, "readuntil") else stream.readline(MAX_LINE)


def _utf8(data: str | bytes) -> bytes:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8 are kept, so that only a field in use is refused for them."""
    return data.decode(errors="surrogateescape")
