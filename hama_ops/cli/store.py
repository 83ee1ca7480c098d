"""Commands on the catalog. They start no cluster."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hama_ops.cli.options import Json, Locks, Store
from hama_ops.cli.output import add_commands, listing, show, table
from hama_ops.errors import HamaError, InputError
from hama_ops.settings import resolve_store

if TYPE_CHECKING:
    from hama_ops.storage import Catalog, Version

SHOWN = 8  # items of a list; --json gives them all


def stored_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """For the shell's completion, which would act on any name that is not plain."""
    logging.disable(logging.WARNING)
    try:
        with _catalog(ctx.params.get("store"), ctx.params.get("locks")) as catalog:
            names = catalog.names()
    except HamaError:
        return []
    return [n for n in names if n.startswith(incomplete) and re.fullmatch(r"\w[\w./+-]*", n)]


Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="A stored name, or NAME@VERSION.", autocompletion=stored_names
    ),
]


def register(app: typer.Typer) -> None:
    add_commands(app, ls, info, get, rm, gc, copy, relock)


def ls(store: Store = None, locks: Locks = None, as_json: Json = False) -> None:
    """List what is stored."""
    with _catalog(store, locks) as catalog:
        objects = [_summary(version) for version in catalog.list()]
    if as_json:
        show({"store": catalog.url, "objects": objects}, as_json)
    elif objects:
        listing(objects, "name", "version", "kind", "size", "bytes", "created", "purpose")
    else:
        table([[f"nothing is stored in {catalog.url}"]])


def info(name: Name, store: Store = None, locks: Locks = None, as_json: Json = False) -> None:
    """Describe a stored object, with its lineage and its history."""
    with _catalog(store, locks) as catalog, catalog.read(name) as reading:
        version = reading.version
        annotations = catalog.annotations(version.uri)
        history = [{**_summary(v), **vars(v.lineage)} for v in catalog.history(version.uri)]
    meta = {key: value for key, value in version.meta.items() if not key.endswith("splits")}
    about = {**meta, **_summary(version), "store": catalog.url, "lineage": vars(version.lineage)}
    if as_json:
        show({**about, "annotations": annotations, "history": history}, as_json)
        return
    brief = {key: note for key, note in annotations.items() if key != "details"}  # pictures
    table([*_rows({**_summary(version), **about}), *_rows(brief)])
    print()
    listing(history, "version", "created", "owner", "size", "operation", "inputs")


def get(
    name: Name,
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Put -- before one that starts with -.")
    ],
    store: Store = None,
    locks: Locks = None,
    as_json: Json = False,
) -> None:
    """Look ids up in a stored table, rows in a matrix, or keys in a MapReduce result."""
    from hama_ops.jobs.lookup import look_up

    with _catalog(store, locks) as catalog:
        found = look_up(catalog, name, ids)
    if as_json:
        show({"input": found.version.uri, "rows": found.rows(), "missing": found.missing}, as_json)
    elif len(found.table):
        rows = [[repr(v) if isinstance(v, float) else v for v in row] for row in found.cells()]
        table([found.table.column_names, *rows])
    if found.missing:
        more = f", nor are {len(found.missing) - 1:,} more of the ids" * (len(found.missing) > 1)
        raise InputError(f"{found.missing[0]!r} is not in {found.version.uri}{more}")


def rm(name: Name, store: Store = None, locks: Locks = None, as_json: Json = False) -> None:
    """Remove a stored name with all its versions, or one version."""
    with _catalog(store, locks) as catalog:
        catalog.remove(name)
    show({"removed": name, "store": catalog.url}, as_json)


def gc(
    days: Annotated[float, typer.Option(help="Keep a version this long after it is replaced.")] = 7,
    keep: Annotated[int, typer.Option(help="Keep this many newest versions of a name.")] = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    store: Store = None,
    locks: Locks = None,
    as_json: Json = False,
) -> None:
    """Remove old versions, and what failed jobs left behind. Nothing in use is removed."""
    with _catalog(store, locks) as catalog:
        report = catalog.collect(keep=keep, days=days, dry_run=dry_run)
    if as_json:
        found = {key: list(map(vars, getattr(report, key))) for key in ("removed", "in_use")}
        given = {"store": catalog.url, "dry_run": dry_run, "keep": keep, "days": days}
        show({**given, **found, "bytes": report.nbytes}, as_json)
        return
    verb = "would remove" if dry_run else "removed"
    groups = {verb: report.removed, "in use": report.in_use}
    table([[action, g.reason, g.what] for action, group in groups.items() for g in group])
    table([[f"{verb} {len(report.removed)} ({report.nbytes:,} bytes) from {catalog.url}"]])
    print(f"kept: the newest {keep} of each name, and whatever was replaced within {days:g} days")


def copy(
    name: Name,
    to: Annotated[str | None, typer.Option(help="The store to copy to.")] = None,
    store: Annotated[
        str | None, typer.Option("--from", "--store", help="The store to copy from.")
    ] = None,
    new_name: Annotated[str | None, typer.Option("--as", help="Another name for the copy.")] = None,
    locks: Locks = None,
    to_locks: Annotated[str | None, typer.Option(help="Default: as --locks.")] = None,
    as_json: Json = False,
) -> None:
    """Copy a version between stores. A store that is left out is the current one."""
    with _catalog(store, locks) as source, _catalog(to, to_locks or locks) as target:
        if source.url == target.url and new_name is None:
            raise InputError(f"that would copy {source.url} to itself; give --to, --from or --as")
        version = source.copy(name, target, new_name)
    show({"output": version.uri, "store": target.url, "bytes": version.nbytes}, as_json)


def relock(
    force: Annotated[bool, typer.Option("--force", help="Even with unfinished drafts.")] = False,
    store: Store = None,
    locks: Locks = None,
    as_json: Json = False,
) -> None:
    """Move a store to the locks that are set now. Stop the jobs that use it first."""
    with _catalog(store, locks) as catalog:
        show({"store": catalog.url, "locks": catalog.relock(force)}, as_json)


def _catalog(store: str | None, locks: str | None) -> "Catalog":
    from hama_ops.storage import open_catalog

    return open_catalog(*resolve_store(store, locks))


def _rows(facts: Mapping[str, Any], indent: str = "") -> Iterator[list[Any]]:
    """A line for each fact. What is nested is indented, and what is long is cut."""
    for key, value in facts.items():
        label = indent + key.replace("_", " ")
        if isinstance(value, Mapping) and value:
            yield [label, ""]
            yield from _rows(value, indent + "  ")
        elif isinstance(value, list) and len(value) > SHOWN:
            yield [label, [*value[:SHOWN], f"... ({len(value)} in all)"]]
        elif value not in ("", [], {}, None):
            yield [label, value]


def _summary(version: "Version") -> dict[str, Any]:
    meta, size = version.meta, ""
    if "rows" in meta:
        size = f"{meta['rows']} x {meta['columns']} {meta['type']}"
    elif counted := next((unit for unit in ("vertices", "pairs") if unit in meta), None):
        size = f"{meta[counted]} {counted}"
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
