"""Commands on the catalog. They start no cluster."""

from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hama_ops.cli.options import Json, Locks, Store
from hama_ops.cli.output import show, table
from hama_ops.settings import resolve

if TYPE_CHECKING:
    from hama_ops.storage import Catalog, Version

Name = Annotated[str, typer.Argument(metavar="NAME", help="A stored name, or NAME@VERSION.")]


def register(app: typer.Typer) -> None:
    for command in (ls, info, rm):
        app.command()(command)


def ls(store: Store = None, locks: Locks = None, as_json: Json = False) -> None:
    """List what is stored."""
    with _catalog(store, locks) as catalog:
        objects = [_summary(version) for version in catalog.list()]
    if as_json:
        show({"store": catalog.url, "objects": objects}, as_json)
    elif objects:
        columns = ["name", "version", "kind", "size", "bytes", "created", "purpose"]
        table([columns, *([entry[column] for column in columns] for entry in objects)])
    else:
        table([[f"nothing is stored in {catalog.url}"]])


def info(name: Name, store: Store = None, locks: Locks = None, as_json: Json = False) -> None:
    """Describe a stored object."""
    with _catalog(store, locks) as catalog, catalog.read(name) as reading:
        version = reading.version
    meta = {key: value for key, value in version.meta.items() if not key.endswith("splits")}
    meta.pop("facts", None)
    show({**_summary(version), **meta, "lineage": vars(version.lineage)}, as_json)


def rm(name: Name, store: Store = None, locks: Locks = None, as_json: Json = False) -> None:
    """Remove a stored name with all its versions, or one version."""
    with _catalog(store, locks) as catalog:
        catalog.remove(name)
    show({"removed": name}, as_json)


def _catalog(store: str | None, locks: str | None) -> AbstractContextManager["Catalog"]:
    from hama_ops.storage import open_catalog

    settings = resolve(store=store, locks=locks)
    return closing(open_catalog(settings.store, settings.locks))


def _summary(version: "Version") -> dict[str, Any]:
    meta = version.meta
    size = (
        f"{meta['rows']} x {meta['columns']} {meta['type']}"
        if version.kind == "matrix"
        else f"{meta['vertices']} vertices"
    )
    return {
        "name": version.name,
        "version": version.number,
        "kind": version.kind,
        "size": size,
        "bytes": version.nbytes,
        "created": version.created.isoformat(timespec="seconds"),
        "owner": version.owner,
        "purpose": version.purpose,
    }
