"""From an Airflow connection to a workspace, or to the catalog alone."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from hama_ops.errors import HamaError, InputError
from hama_ops.jobs.inputs import SCHEME
from hama_ops.settings import credentials_in, resolve, resolve_store

if TYPE_CHECKING:
    from hama_ops.storage import Catalog, Version
    from hama_ops.workspace import Workspace


class HamaHook(BaseHook):
    """With no `hama_conn_id` it takes the connection hama_default, if there is one.

    What the connection leaves empty is chosen as by `hama.connect()`.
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
        try:
            found = self.get_connection(self.hama_conn_id or self.default_conn_name)
        except AirflowNotFoundException:
            if self.hama_conn_id:
                raise
            return {}
        if found.conn_type != self.conn_type:
            raise InputError(f"the connection {found.conn_id!r} is not of the type hama")
        scheduler = f"{found.host}:{found.port}" if found.host and found.port else found.host
        given = {**found.extra_dejson, "scheduler": scheduler}
        texts = {name: str(value).strip() for name, value in given.items() if value is not None}
        return {name: text for name, text in texts.items() if text}

    def get_conn(self) -> Workspace:
        """A workspace, to be closed by the caller."""
        from hama_ops.engines.context import Context
        from hama_ops.workspace import Workspace

        get = self.fields.get
        workers = int(get("workers", "")) if get("workers", "").isdecimal() else get("workers")
        settings = resolve(get("store"), get("scheduler"), get("locks"), workers)
        if settings.scheduler and "tls_folder" in self.fields:
            folder = credentials_in(self.fields["tls_folder"], "the TLS folder")
            settings = replace(settings, credentials=folder)
        return Workspace(Context(settings, dashboard=True))

    def catalog(self) -> Catalog:
        """The stored names, with no cluster. To be closed by the caller."""
        from hama_ops.storage import open_catalog

        return open_catalog(*resolve_store(self.fields.get("store"), self.fields.get("locks")))

    def stored(self, name: str) -> Version | None:
        """The version that NAME or NAME@N stands for, if there is one."""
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
        """Whether `result` came, by these parameters, from the same bytes as `source` holds."""
        if not parameters.items() <= result.lineage.parameters.items():
            return False
        inputs = result.lineage.inputs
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
