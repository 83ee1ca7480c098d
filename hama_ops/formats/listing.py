"""From a path, glob, folder or URL to the files that Spark would read there."""

from __future__ import annotations

import atexit
import functools
import glob
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

from hama_ops.engines.origin import on_open
from hama_ops.errors import InputError
from hama_ops.formats.sources import Paths, Source, as_paths, file_system, is_url, reported, shown
from hama_ops.storage.scratch import scratch_folder

# Spark and Hadoop leave _SUCCESS, _temporary/ and .crc files, but _day=1/ is a partition.
HIDDEN = re.compile(r"(^|/)(\.|_[^/=]*(/|$))|\._COPYING_$")
# These keep deleted rows in their folders. Each has a path that marks it, and a call that reads it.
_TABLE_FORMATS = {
    "a Delta": ("_delta_log", "deltalake.DeltaTable(PATH).to_pyarrow_table()"),
    "a Hudi": (".hoodie", "daft.read_hudi(PATH).to_arrow()"),
    "an Iceberg": (
        "metadata/*.metadata.json",
        "pyiceberg.table.StaticTable.from_metadata(NEWEST_METADATA_FILE).scan().to_arrow()",
    ),
    "a Paimon": ("manifest/manifest-list-*", "spark.read.format('paimon').load(PATH).toArrow()"),
}


def resolve(paths: Paths) -> list[Source]:
    """The files that each path, glob, folder or URL stands for: part-2 comes before part-10."""
    sources = [
        source for path in as_paths(paths) for source in _listed(path.removeprefix("file://"))
    ]
    [(location, count)] = Counter(source.location for source in sources).most_common(1)
    if count > 1:
        raise InputError(f"{shown(location)} is named twice, and its rows would count twice")
    return [source for source in sources if source.size] or sources[:1]


def _listed(given: str) -> list[Source]:
    with reported(given):
        web = given.startswith(("http://", "https://"))
        files = {} if web else _files(given if is_url(given) else os.path.expanduser(given))
        if tell := on_open.get():
            tell(given, list(files))
        if web:
            return [Source.at(_download(given), given)]
    if not files:
        raise InputError(f"cannot read {shown(given)}: there is no data file in it or matching it")
    return [
        replace(
            Source.at(name if is_url(name) else os.path.abspath(name), name),
            partition=partition(files[name], hive_keys(files[name])),
        )
        for name in sorted(files, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    ]


def _walk(folder: str) -> Iterator[str]:
    """Arrow's listing would pass over a part whose link is broken, and fsspec's follows no link."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        hidden = list(filter(HIDDEN.search, folders))  # not entered, but they may mark a table
        folders[:] = [name for name in folders if name not in hidden]
        yield from (os.path.join(parent, name) for name in names + hidden)


def _files(given: str) -> dict[str, str]:
    """Each file, with its path below the folder that was named or in which a glob starts."""
    path, isdir, exists, find = given, os.path.isdir, os.path.lexists, _walk
    matches = functools.partial(glob.glob, recursive=True)
    if is_url(given):
        system, path = file_system(given)
        isdir, exists, matches = system.isdir, system.exists, system.glob
        # Object stores list a prefix at once. Other back ends walk, and would skip what fails.
        find = (
            system.find if system.async_impl else functools.partial(system.find, on_error="raise")
        )
    if isdir(path):
        base, found = path.rstrip("/"), list(find(path))
    elif glob.has_magic(path) and not exists(path):
        base, found = os.path.dirname(re.split(r"[*?[]", path)[0]), []
        for match in matches(path):
            inside = isdir(match) and not HIDDEN.search(os.path.basename(match))
            found += find(match) if inside else [match]
    else:
        return {given: ""}
    below = {name: name[len(base) :].lstrip("/") for name in found}
    # A path may lead into a table: to its data/, or to one of its partitions.
    root = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", base if is_url(given) else os.path.abspath(base))
    for kind, (mark, call) in _TABLE_FORMATS.items():
        nested = re.compile("(^|/)" + re.escape(mark).replace(r"\*", "[^/]*") + "(/|$)")
        with suppress(PermissionError):  # the folder above may be someone else's
            if any(map(nested.search, below.values())) or (
                root and matches(f"{glob.escape(root)}/{mark}")
            ):
                raise InputError(
                    f"{shown(given)} holds files of {kind} table, which keeps deleted rows; "
                    f"read it as a frame with {call}, and give that to ws.graph or ws.matrix"
                )
    below = {name: rest for name, rest in below.items() if not HIDDEN.search(rest)}
    if not is_url(given):
        return below
    # Keep the URL's host and the rest of a chain, which the file system's own names leave out.
    first, chained, outer = given.partition("::")
    prefix = first[: first.rindex(path.strip("/"))]
    return {prefix + name.lstrip("/") + chained + outer: rest for name, rest in below.items()}


def hive_keys(path: str) -> list[str]:
    return re.findall(r"([^/=]+)=[^/]*/", path)


def partition(path: str, keys: list[str]) -> tuple[tuple[str, str | None], ...]:
    """The values of folders such as day=1. They stay text, since Arrow would make 7 of 007."""
    if not keys:
        return ()
    import pyarrow as pa
    from pyarrow import dataset  # imports pandas, which is slow

    hive = dataset.partitioning(pa.schema(dict.fromkeys(keys, pa.string())), flavor="hive")
    with reported(path):
        values = dataset.get_partition_keys(hive.parse(path))
    return tuple((key, values.get(key)) for key in keys)


@functools.cache
def _downloads(_process: int) -> str:
    cleanup = ExitStack()
    folder = cleanup.enter_context(scratch_folder())
    # A forked Airflow task runs only the exit handlers that it registered itself.
    atexit.register(cleanup.close)
    return folder


def _download(url: str) -> str:
    """Many web servers give neither sizes nor ranges, so fetch the file once."""
    system, path = file_system(url)
    handle, local = tempfile.mkstemp(dir=_downloads(os.getpid()))
    os.close(handle)
    system.get_file(path, local)
    return local
