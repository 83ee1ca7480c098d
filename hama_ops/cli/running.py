"""`hama jobs`: what runs on a store, and what can be resumed."""

from typing import Annotated, Any

import typer

from hama_ops.cli.options import Json, Locks, Store
from hama_ops.cli.output import listing, show, table
from hama_ops.settings import resolve_store

Cancel = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Stop a running job, or remove a stopped one's checkpoint."),
]


def jobs(
    cancel: Cancel = None, store: Store = None, locks: Locks = None, as_json: Json = False
) -> None:
    """List running and resumable jobs. To resume one, run it again."""
    from hama_ops.storage import open_catalog

    with open_catalog(*resolve_store(store, locks)) as catalog:
        if cancel is not None:
            show({"id": cancel, "state": catalog.journal.cancel(cancel)}, as_json)
            return
        found = catalog.journal.jobs()
    if as_json:
        show({"store": catalog.url, "jobs": found}, as_json)
    elif found:
        rows = [{**job, "progress": _progress(job)} for job in found]
        listing(rows, "id", "name", "state", "stage", "progress", "checkpoint", "driver")
    else:
        table([[f"no job is running or resumable in {catalog.url}"]])


def _progress(job: dict[str, Any]) -> Any:
    return job["figures"] or (None if job["fraction"] is None else f"{job['fraction']:.0%}")
