"""From a path, glob, folder or URL to files, and from a file to its bytes."""

from __future__ import annotations

import atexit
import bz2
import functools
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from hama_ops.errors import HamaError, InputError, without_secrets

PathLike = str | os.PathLike[str]

COMPRESSED_ENDINGS = {".gz": "gzip", ".bz2": "bzip2", ".zst": "zstd", ".xz": "xz"}
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
}
_DAMAGE = (EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def shown(path: PathLike) -> str:
    """A path for a message: one printable line, without a URL's password or signature."""
    name = without_secrets(os.fspath(path))
    return name if name.isprintable() else repr(name)


def quoted(value: str) -> str:
    """Text from a file, for a message."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def is_url(path: str) -> bool:
    return "://" in path


def ending(path: str) -> tuple[str, str | None]:
    """A name's ending in lower case, and the compression that a further ending asks for."""
    stem, last = os.path.splitext(path.lower())
    if last in COMPRESSED_ENDINGS:
        return os.path.splitext(stem)[1], COMPRESSED_ENDINGS[last]
    return last, None


@contextmanager
def reported(path: str, verb: str = "read") -> Iterator[None]:
    """Turn what the system and the decoders raise into one line that names the file."""
    try:
        yield
    except (HamaError, MemoryError):
        raise
    except Exception as error:
        # Each fsspec back end has errors of its own.
        if not isinstance(error, (OSError, *_DAMAGE)) and not is_url(path):
            raise
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            cause = "no such file or folder"
        elif verb == "read" and isinstance(error, _DAMAGE) and not is_url(path):
            cause = f"it is damaged or cut off ({cause})"
        cause = " ".join(shown(word) for word in cause.split())
        raise InputError(f"cannot {verb} {shown(path)}: {cause}") from error


def compressed(raw: Any, compression: str, mode: str) -> IO[bytes]:
    """The stream that packs into, or unpacks from, an open file."""
    stream: Any
    if compression == "gzip":
        stream = gzip.GzipFile("", mode, 6, raw, mtime=0)
    elif compression != "zstd":
        stream = {"bzip2": bz2.BZ2File, "xz": lzma.LZMAFile}[compression](raw, mode)
    elif mode == "rb":
        stream = io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
    else:
        stream = pa.CompressedOutputStream(raw, "zstd")
    return stream


def file_system(url: str) -> tuple[Any, str]:
    import fsspec  # slow to import, and local files do without it

    return fsspec.core.url_to_fs(url)


@dataclass(frozen=True)
class Source:
    """One file, as it was when it was opened."""

    location: str  # an absolute path or a URL
    name: str  # for messages
    size: int
    stamp: tuple[str, int]  # when it was written, and a checksum of its first bytes
    compression: str | None

    @classmethod
    def at(cls, location: str, name: str) -> Source:
        with reported(name):
            if is_url(location):
                system, path = file_system(location)
                info = system.info(path)
                keys = ("ETag", "etag", "mtime", "LastModified", "created", "CRC")
                size, written = info["size"], str([info.get(key) for key in keys])
            else:
                status = os.stat(location)
                if not stat.S_ISREG(status.st_mode):
                    raise InputError(f"{shown(name)} is a pipe or a device; save it to a file")
                size, written = status.st_size, str(status.st_mtime_ns)
            with _open(location) as raw:
                start = raw.read(4096)
        packed = next((kind for kind, magic in _MAGIC.items() if re.match(magic, start)), None)
        return cls(location, shown(name), size, (written, zlib.crc32(start)), packed)

    @property
    def ending(self) -> str:
        return ending(self.name.rstrip("'\""))[0]  # an unprintable name is in quotes

    def error(self, message: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}{f', line {line}' if line else ''}: {message}")

    def visible(self) -> bool:
        try:
            now = Source.at(self.location, self.name)
        except InputError:
            return False
        return (now.size, now.stamp) == (self.size, self.stamp)

    def _require_unchanged(self) -> None:
        if not self.visible():
            raise self.error("the file changed or went away while it was being read")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unpacked. It can seek only if the file is not compressed."""
        self._require_unchanged()
        with reported(self.name), ExitStack() as stack:
            stream = stack.enter_context(_open(self.location))
            if self.compression:
                stream = stack.enter_context(compressed(stream, self.compression, "rb"))
            yield stream
        self._require_unchanged()

    def read(self, start: int, stop: int) -> bytes:
        with self.open() as stream:
            if start:
                stream.seek(start)
            return stream.read(stop - start)

    @functools.cached_property
    def kind(self) -> str:
        """The format that the first bytes show: npy, zip, parquet, or else text."""
        start = self.read(0, 6)
        magic = {b"\x93NUMPY": "npy", b"PK\3\4": "zip", b"PK\5\6": "zip", b"PAR1\x15": "parquet"}
        kind = next((kind for mark, kind in magic.items() if start.startswith(mark)), "text")
        if kind == "text" and self.ending in (".npy", ".npz", ".parquet"):
            raise self.error(f"the content is not that of a {self.ending} file")
        if kind in ("zip", "parquet") and self.compression:
            raise self.error(f"a {kind} file cannot be read through {self.compression}; unpack it")
        return kind


@contextmanager
def _open(location: str) -> Iterator[IO[bytes]]:
    # An archive's file system must outlive the stream.
    system, path = file_system(location) if is_url(location) else (io, location)
    with system.open(path, "rb") as stream:
        yield stream


def resolve(path: PathLike) -> list[Source]:
    """The files that a path, glob, folder or URL stands for: part-2 comes before part-10."""
    given = os.fspath(path).removeprefix("file://")
    with reported(given):
        if given.startswith(("http://", "https://")):
            return [Source.at(_download(given), given)]
        names = _remote_files(given) if is_url(given) else _local_files(os.path.expanduser(given))
    if not names:
        raise InputError(f"cannot read {shown(given)}: there is no data file in it or matching it")
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    sources = [Source.at(name if is_url(name) else os.path.abspath(name), name) for name in names]
    return [source for source in sources if source.size] or sources[:1]


def _is_data(relative: str) -> bool:
    """Spark and Hadoop leave _SUCCESS, _temporary/ and .crc files beside their parts."""
    return not any(part.startswith((".", "_")) for part in Path(relative).parts)


def _local_files(path: str) -> list[str]:
    if os.path.isdir(path):
        files = (file for file in Path(path).rglob("*") if not file.is_dir())
        return [str(file) for file in files if _is_data(os.path.relpath(file, path))]
    if os.path.lexists(path) or not glob.has_magic(path):
        return [path]
    matches = glob.glob(path, recursive=True)
    return [name for name in matches if os.path.isfile(name) and _is_data(os.path.basename(name))]


def _remote_files(url: str) -> list[str]:
    system, path = file_system(url)
    if system.isdir(path):
        found = [name for name in system.find(path) if _is_data(os.path.relpath(name, path))]
    elif glob.has_magic(path) and not system.exists(path):
        matches = system.glob(path, detail=True).items()
        found = [
            name
            for name, info in matches
            if info["type"] == "file" and _is_data(os.path.basename(name))
        ]
    else:
        return [url]
    # Keep the URL's host and the rest of a chain, which the file system's own names leave out.
    first, chained, rest = url.partition("::")
    prefix = first[: first.rindex(path.strip("/"))]
    return [prefix + name.lstrip("/") + chained + rest for name in found]


@functools.cache
def _downloads(_process: int) -> str:
    folder = tempfile.mkdtemp(prefix="hama-downloads-")
    # A forked Airflow task runs only the exit handlers that it registered itself.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _download(url: str) -> str:
    """Many web servers give neither sizes nor ranges, so fetch the file once."""
    system, path = file_system(url)
    handle, local = tempfile.mkstemp(dir=_downloads(os.getpid()))
    os.close(handle)
    system.get_file(path, local)
    return local


def only(sources: list[Source], what: str) -> Source:
    if len(sources) > 1:
        raise sources[0].error(f"{what} cannot be one of {len(sources)} parts; name one file")
    return sources[0]


def title(sources: list[Source]) -> str:
    """How a summary names its files."""
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return sources[0].name + more


class UnusedOption(InputError):
    option = ""


def refuse_options(source: Source, what: str, /, **options: object) -> None:
    """An option that cannot take effect must not look as if it did."""
    for name, value in options.items():
        if value is not None:
            error = UnusedOption(f"{source.name}: the {name} option does not apply to {what}")
            error.option = name
            raise error
