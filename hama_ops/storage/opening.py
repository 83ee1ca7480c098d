"""From settings to a catalog."""

from __future__ import annotations

from pathlib import Path

from hama_ops.errors import InputError
from hama_ops.storage.catalog import Catalog
from hama_ops.storage.local import LocalStore


def open_catalog(store: str, locks: str | None = None) -> Catalog:
    """Open a folder. Nothing is touched until the first use."""
    folder = Path(store).expanduser().absolute()
    if "://" in store or folder.is_file():
        raise InputError(f"the store {store!r} is neither a folder nor hbase://HOST:PORT")
    local = LocalStore(folder)
    return Catalog(local, local.locks)
