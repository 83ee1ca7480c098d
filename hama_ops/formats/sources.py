"""A local or remote file, its bytes, and the errors of reading it."""

from __future__ import annotations

import bz2
import errno
import functools
import gzip
import io
import lzma
import os
import re
import socket
import stat
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from hama_ops.errors import HamaError, InputError, Unavailable, without_secrets

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

SILENT_SECONDS = 300  # after which a web server counts as gone
COMPRESSED_ENDINGS = {".gz": "gzip", ".bz2": "bzip2", ".zst": "zstd", ".xz": "xz"}
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
}
_KINDS = {
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "parquet": rb"PAR1\x15",
    "mat": rb"MATLAB \d\.\d MAT-file",
}
_DAMAGE = (EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def shown(path: PathLike) -> str:
    """A path for a message: one printable line, without a URL's password or signature."""
    name = without_secrets(os.fspath(path))
    return name if name.isprintable() else repr(name)


def quoted(value: str) -> str:
    """Text from a file, for a message."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def is_paths(value: Any) -> bool:
    """Whether this is a path, or a list of some."""
    items = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


def as_paths(value: Any) -> list[str]:
    if isinstance(value, list | tuple) and not value:
        raise InputError("the list of paths is empty")
    if not is_paths(value):
        raise InputError(
            f"expected a path, not a {type(value).__name__}: use ws.graph or ws.matrix"
        )
    return list(map(os.fspath, value if isinstance(value, list | tuple) else [value]))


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
        kind = Unavailable if is_url(path) and _is_transient(error) else InputError
        raise kind(f"cannot {verb} {shown(path)}: {cause}") from error


def _is_transient(error: BaseException | None) -> bool:
    """Whether trying again may help. Back ends wrap the network's errors in their own."""
    if error is None:
        return False
    response = getattr(error, "response", None)  # of botocore or requests; aiohttp has `status`
    status = getattr(error, "status", None) or getattr(response, "status_code", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(status, int):
        return status in (408, 429, 500, 502, 503, 504)
    dropped = type(error).__name__ in ("ServerDisconnectedError", "ClientPayloadError")
    unreachable = getattr(error, "errno", None) in (errno.ENETUNREACH, errno.EHOSTUNREACH)
    failed = isinstance(error, ConnectionError | TimeoutError | socket.gaierror)
    return dropped or unreachable or failed or _is_transient(error.__cause__ or error.__context__)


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

    web = re.findall(r"(?:^|::)(https?)://", url)
    system, path = fsspec.core.url_to_fs(url, **{name: {"get_client": _session} for name in web})
    system.invalidate_cache()  # fsspec keeps listings for the life of the process
    return system, path


async def _session(**options: Any) -> Any:
    """By default aiohttp ignores proxy variables, and ends any request after 300 seconds."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=SILENT_SECONDS)
    return aiohttp.ClientSession(**{"trust_env": True, "timeout": timeout, **options})


@dataclass(frozen=True)
class Source:
    """One file, as it was when it was opened."""

    location: str  # an absolute path or a URL
    name: str  # for messages
    size: int
    stamp: tuple[str, int]  # when it was written, and a checksum of its first bytes
    compression: str | None
    partition: tuple[tuple[str, str | None], ...] = ()  # the columns that its hive folders name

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
        with suppress(Unavailable):  # a worker may have no way to a server that the driver reaches
            return self._is_unchanged()
        return False

    def _is_unchanged(self) -> bool:
        with suppress(InputError):
            now = Source.at(self.location, self.name)
            return (now.size, now.stamp) == (self.size, self.stamp)
        return False

    def _require_unchanged(self) -> None:
        if not self._is_unchanged():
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
        """The format that the first bytes show: npy, zip, parquet, mat, or else text."""
        start = self.read(0, 20)
        kind = next((kind for kind, magic in _KINDS.items() if re.match(magic, start)), "text")
        if kind == "text" and self.ending in (".npy", ".npz", ".parquet"):
            raise self.error(f"the content is not that of a {self.ending} file")
        if kind in ("zip", "parquet", "mat") and self.compression:
            raise self.error(f"a {kind} file cannot be read through {self.compression}; unpack it")
        return kind


@contextmanager
def _open(location: str) -> Iterator[IO[bytes]]:
    # An archive's file system must outlive the stream.
    system, path = file_system(location) if is_url(location) else (io, location)
    with system.open(path, "rb") as stream:
        yield stream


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


def refuse_options(source: Any, what: str, /, **options: object) -> None:
    """An option that cannot take effect must not look as if it did. `source` has a `name`."""
    for name, value in options.items():
        if value is not None:
            error = UnusedOption(f"{source.name}: the {name} option does not apply to {what}")
            error.option = name
            raise error
