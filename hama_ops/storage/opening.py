"""From settings to a catalog."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hama_ops.errors import InputError
from hama_ops.storage.catalog import Catalog
from hama_ops.storage.interfaces import Locks, Store
from hama_ops.storage.local import LocalStore

HOST = r"([a-z0-9_.-]+)(?::([0-9]{1,5}))?"


def open_catalog(store: str, locks: str | None = None) -> Catalog:
    """Open a store's catalog, with no cluster. Nothing is touched until the first use.

    Parameters
    ----------
    store : str
        A folder, or "hbase://HOST:PORT".
    locks : str, optional
        "zookeeper://HOST:PORT,...", which HBase needs. A folder has file locks by default.

    Returns
    -------
    Catalog
        As a context manager, it closes at the end of the block.

    Raises
    ------
    InputError
        For a malformed address, or HBase without `locks`.

    Examples
    --------
    >>> from hama_ops.storage import open_catalog
    >>> with open_catalog("results") as catalog:
    ...     print(catalog.names())
    []
    """
    if re.match(r"hbase:|\w+://", store.strip(), re.IGNORECASE):
        hbase = _hbase(store)
        if not locks:
            raise InputError(
                f"{hbase.url} needs locks that all its users see; "
                "set --locks or HAMA_LOCKS to zookeeper://HOST:PORT"
            )
        return Catalog(hbase, _zookeeper(locks))
    folder = Path(store).expanduser().absolute()
    if not store or folder.is_file():
        raise _no_store(store)
    local = LocalStore(folder)
    # Readers always lock in the folder, where a collector sees them whatever its own settings.
    return Catalog(local, _zookeeper(locks) if locks else local.locks, pins=local.locks)


def _hbase(url: str) -> Store:
    found = re.fullmatch(f"hbase://{HOST}/?", url.strip(), re.IGNORECASE)
    if not found or not _is_port(found[2]):
        raise _no_store(url)
    with hbase_extra():
        from hama_ops.storage.hbase import HBaseStore
    return HBaseStore(found[1], int(found[2] or 9090))


def _zookeeper(url: str) -> Locks:
    found = re.fullmatch(r"zookeeper://([^/]+)((?:/\w[\w.-]*)*)/?", url.strip(), re.IGNORECASE)
    hosts = [host.strip() for host in found[1].split(",")] if found else []
    parsed = [re.fullmatch(HOST, host, re.IGNORECASE) for host in hosts]
    if not found or not all(host and _is_port(host[2]) for host in parsed):
        raise InputError(f"the locks {url!r} are not of the form zookeeper://HOST:PORT,...")
    with hbase_extra():
        from hama_ops.storage.zookeeper import ZooKeeperLocks
    return ZooKeeperLocks(",".join(hosts), found[2])


def _is_port(digits: str | None) -> bool:
    return digits is None or 0 < int(digits) < 65536


def _no_store(store: str) -> InputError:
    return InputError(f"the store {store!r} is neither a folder nor hbase://HOST:PORT")


@contextmanager
def hbase_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"HBase and ZooKeeper need {error.name}; "
            'run `pip install ".[hbase]"` in the hama-ops folder'
        ) from error
