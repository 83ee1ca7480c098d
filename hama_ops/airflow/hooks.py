"""From an Airflow connection to a workspace, or to the catalog alone."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from hama_ops.airflow.connections import find_connection, require_lasting, require_one_machine
from hama_ops.errors import HamaError, InputError
from hama_ops.jobs.inputs import SCHEME
from hama_ops.settings import credentials_in, default_store, resolve, resolve_store

if TYPE_CHECKING:
    from hama_ops.storage import Catalog, Version
    from hama_ops.workspace import Workspace


class HamaHook(BaseHook):
    """The workspace or the catalog of an Airflow connection, for tasks of your own.

    What the connection leaves empty is chosen as by `hama.connect()`. A connection that is named
    must exist.

    Parameters
    ----------
    hama_conn_id : str, optional
        The connection. By default hama_default, if there is one.

    Examples
    --------
    >>> from hama_ops.airflow.hooks import HamaHook
    >>> hook = HamaHook("team_cluster")
    """

    conn_name_attr = "hama_conn_id"
    default_conn_name = "hama_default"
    conn_type = "hama"
    hook_name = "hama-ops"

    def __init__(self, hama_conn_id: str | None = None) -> None:
        super().__init__()
        self.hama_conn_id = hama_conn_id

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The connection's fields that are filled in."""
        found = find_connection(self.hama_conn_id or self.default_conn_name)
        if found is None:
            if self.hama_conn_id:
                raise AirflowNotFoundException(f"there is no connection {self.hama_conn_id!r}")
            return {}
        if found.conn_type != self.conn_type:
            raise InputError(f"the connection {found.conn_id!r} is not of the type hama")
        scheduler = f"{found.host}:{found.port}" if found.host and found.port else found.host
        try:  # `extra_dejson` would take a damaged text for an empty one
            given = {**json.loads(found.extra or "{}"), "scheduler": scheduler}
        except (ValueError, TypeError):
            raise InputError(f"the Extra of {found.conn_id!r} is not a JSON object") from None
        texts = {name: str(value).strip() for name, value in given.items() if value is not None}
        return {name: text for name, text in texts.items() if text}

    @cached_property
    def _store_and_locks(self) -> tuple[str, str | None]:
        named = self.fields.get("store") or os.environ.get("HAMA_STORE")
        store, locks = resolve_store(named, self.fields.get("locks"))
        if not named and store == default_store():
            require_one_machine()
        require_lasting(store)
        return store, locks

    @cached_property
    def store(self) -> str:
        """The store's folder or URL, as summaries give it."""
        with self.catalog() as catalog:
            return catalog.url

    @property
    def locks(self) -> str | None:
        """ZooKeeper's URL, or None if the store's own files are its locks."""
        return self._store_and_locks[1]

    def get_conn(self) -> Workspace:
        """Open a workspace on the connection's cluster and store.

        Returns
        -------
        Workspace
            For the caller to close.

        Raises
        ------
        InputError
            If a field of the connection is wrong.
        Unavailable
            If the scheduler or the store does not answer.

        Examples
        --------
        >>> from hama_ops.airflow.hooks import HamaHook
        >>> with HamaHook().get_conn() as ws:
        ...     print(ws.identity(3).trace())
        3.0
        """
        from hama_ops.engines.context import Context
        from hama_ops.workspace import Workspace

        get = self.fields.get
        workers = int(get("workers", "")) if get("workers", "").isdecimal() else get("workers")
        store, locks = self._store_and_locks
        settings = resolve(store, get("scheduler"), locks, workers)
        if settings.scheduler and "tls_folder" in self.fields:
            folder = credentials_in(self.fields["tls_folder"], "the TLS folder")
            settings = replace(settings, credentials=folder)
        return Workspace(Context(settings, dashboard=True))

    def catalog(self) -> Catalog:
        """Open the connection's catalog, with no cluster.

        Returns
        -------
        Catalog
            For the caller to close.

        Examples
        --------
        >>> from hama_ops.airflow.hooks import HamaHook
        >>> with HamaHook().catalog() as catalog:
        ...     names = catalog.names()
        """
        from hama_ops.storage import open_catalog

        return open_catalog(*self._store_and_locks)

    def stored(self, name: str) -> Version | None:
        """Look a name up.

        Parameters
        ----------
        name : str
            "NAME" for the current version, or "NAME@VERSION".

        Returns
        -------
        Version or None
            None if there is no such version.

        Raises
        ------
        InputError
            If the name is not allowed, or its version cannot be read.

        Examples
        --------
        >>> from hama_ops.airflow.hooks import HamaHook
        >>> print(HamaHook().stored("never saved"))
        None
        """
        from hama_ops.storage import parse_name

        plain, number = parse_name(name)  # a name that could never be stored is an error
        with self.catalog() as catalog:
            try:
                return catalog.read(name).version
            except InputError:
                if number is None and plain in catalog.names():
                    raise  # it is there, and cannot be read
                return None

    def made_from(self, result: Version, source: str, **parameters: Any) -> bool:
        """Tell whether a result is up to date, so that a task can skip its work.

        Parameters
        ----------
        result : Version
            A stored result of one input, apart from earlier versions of itself.
        source : str
            The name of what the input is now.
        **parameters
            Settings that the result's lineage must have.

        Returns
        -------
        bool
            Whether it came, by these settings, from the same bytes as `source` holds.

        Examples
        --------
        >>> from hama_ops.airflow.hooks import HamaHook
        >>> with HamaHook().get_conn() as ws:
        ...     first = ws.identity(3).save("input")
        ...     result = (2 * ws.load("input")).save("twice")
        >>> HamaHook().made_from(result, "input")
        True
        """
        if not parameters.items() <= result.lineage.parameters.items():
            return False
        earlier = f"{SCHEME}{result.name}@"  # a warm start does not change the answer
        inputs = [name for name in result.lineage.inputs if not name.startswith(earlier)]
        if len(inputs) != 1 or not inputs[0].startswith(SCHEME):
            return False
        before, now = self.stored(inputs[0]), self.stored(source)
        return before is not None and now is not None and _content(before) == _content(now)

    def test_connection(self) -> tuple[bool, str]:
        try:
            with self.get_conn() as workspace:
                workers, names = workspace.context.cluster.workers(), workspace.catalog.names()
                return True, f"workers: {len(workers)}; stored names: {len(names)}"
        except HamaError as error:
            return False, str(error)


def _content(version: Version) -> tuple[Any, ...]:
    blocks = {key: (ref.checksum, ref.layout) for key, ref in version.blocks.items()}
    return version.kind, version.meta, blocks
