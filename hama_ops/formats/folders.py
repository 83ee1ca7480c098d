"""A table as a folder of parts, which many processes write at once."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.output import local_path, moved
from hama_ops.formats.sources import file_system, reported, shown
from hama_ops.formats.writers import check_output, write_table

SUCCESS = "_SUCCESS"
SIGNATURE = b"hama-ops\n"  # in our SUCCESS: others name their parts as we do
# No data, under a name that readers do not skip: so none reads a folder that holds it.
INCOMPLETE = "INCOMPLETE"
_DRAFT = re.compile(r"\.hama-[0-9a-f]{16}")
_OURS = re.compile(rf"part-\d{{5,}}\.[a-z0-9.]+|{SUCCESS}|{INCOMPLETE}|{_DRAFT.pattern}")
_ENDING = re.compile(r"(?i)\.(csv|tsv|txt|parquet|npz)(\.(gz|bz2|zst|xz))?$")


def is_folder(path: str) -> bool:
    """A name that ends in a slash, or a folder that exists and is not named like a file."""
    named = "." in os.path.basename(path)
    return path.endswith("/") or (not named and os.path.isdir(local_path(path) or ""))


def part_name(folder: str, index: int) -> str:
    """Parts have the ending of their folder's name, or else are Parquet."""
    ending = _ENDING.search(folder.rstrip("/"))
    return f"part-{index:05}{ending[0].lower() if ending else '.parquet'}"


def check_table_output(path: str) -> None:
    """Refuse what could not be written, and a folder with anything but an earlier result."""
    if not is_folder(path):
        return check_output(path, "table")
    fault = None
    with reported(path, "write"):
        system, folder = _open(path)
        nearest = folder if system.isdir(folder) else os.path.dirname(folder)
        if system.isfile(folder):
            fault = "it is a file"
        elif others := _foreign(system, folder):
            fault = (
                f"it holds {shown(min(others))}, which is no part of a result: name a new folder"
            )
        elif local_path(path) and not os.path.isdir(nearest):
            fault = f"there is no folder {shown(nearest)}"
        elif local_path(path) and not os.access(nearest, os.W_OK | os.X_OK):
            fault = f"the folder {shown(nearest)} is not writable"
    if fault:
        raise InputError(f"cannot write {shown(path)}: {fault}")


def _foreign(system: Any, folder: str) -> list[str]:
    """What the folder holds that we did not write."""
    names = _names(system, folder)
    signed = SUCCESS in names and system.cat_file(f"{folder}/{SUCCESS}") == SIGNATURE
    ours = _OURS if signed or INCOMPLETE in names else _DRAFT
    return [name for name in names if not ours.fullmatch(name)]


def is_draft(path: str) -> bool:
    """Whether this process sees the folder that `replacing_parts` made."""
    try:
        with reported(path):
            system, folder = _open(path)
            return system.isfile(f"{folder}/{INCOMPLETE}")
    except (InputError, ImportError):
        return False


@contextmanager
def replacing_parts(path: str) -> Iterator[str]:
    """A hidden folder to write parts in. Once all are complete, they replace the old ones."""
    hidden = f".hama-{secrets.token_hex(8)}"
    with reported(path, "write"):
        system, folder = _open(path)
        draft, is_new = f"{folder}/{hidden}", not system.exists(folder)
    try:
        with reported(path, "write"):
            if local_path(path):
                os.makedirs(draft)
            system.pipe_file(f"{draft}/{INCOMPLETE}", b"\0Writing this folder was interrupted.\n")
        yield draft if local_path(path) else f"{path.rstrip('/')}/{hidden}"
        with reported(path, "write"):
            _publish(system, draft, folder)
    except BaseException:
        with suppress(OSError):
            _remove(system, draft)
            if is_new and local_path(path):
                os.rmdir(folder)
        raise


def write_in_turn(path: str, tables: Iterable[pa.Table]) -> None:
    """From this process: one file of all the tables, or a folder with a part for each."""
    if not is_folder(path):
        return write_table(path, tables)
    with replacing_parts(path) as draft:
        for index, table in enumerate(tables):
            write_table(f"{draft}/{part_name(path, index)}", table)


def _publish(system: Any, draft: str, folder: str) -> None:
    parts = [name for name in _names(system, draft) if name.startswith("part-")]
    system.cp_file(f"{draft}/{INCOMPLETE}", f"{folder}/{INCOMPLETE}")
    for name in _names(system, folder):
        if _OURS.fullmatch(name) and name not in (INCOMPLETE, os.path.basename(draft)):
            _remove(system, f"{folder}/{name}")
    for name in parts:
        if not moved(system, f"{draft}/{name}", f"{folder}/{name}"):
            raise OSError("the server refused to put a part in its place")
    _remove(system, draft)
    system.pipe_file(f"{folder}/{SUCCESS}", SIGNATURE)
    system.rm_file(f"{folder}/{INCOMPLETE}")


def _open(path: str) -> tuple[Any, str]:
    system, folder = file_system(local_path(path) or path)
    system.invalidate_cache()
    return system, folder.rstrip("/") or "/"


def _names(system: Any, folder: str) -> list[str]:
    system.invalidate_cache()
    listed = system.ls(folder, detail=False) if system.isdir(folder) else []
    return [os.path.basename(name) for name in (n.rstrip("/") for n in listed) if name != folder]


def _remove(system: Any, path: str) -> None:
    """A file or a flat folder. fsspec's `rm` would take a * or [ in the path for a pattern."""
    if not system.isdir(path):
        return system.rm_file(path)
    for name in _names(system, path):
        system.rm_file(f"{path}/{name}")
    with suppress(OSError):  # an object store has no folders to remove
        system.rmdir(path)
