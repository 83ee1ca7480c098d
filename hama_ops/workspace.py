"""`connect()`: a cluster, a store and locks, and the ways to bring data into them."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import Any, Self

from hama_ops.engines.context import Context
from hama_ops.engines.job import Job, job_on
from hama_ops.graph.graph import Graph
from hama_ops.graph.sources import GraphSources
from hama_ops.graph.stored import load_graph
from hama_ops.graph.values import load_values
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.sources import MatrixSources
from hama_ops.linalg.matrix.stored import load_grid
from hama_ops.programs.pairs import load_pairs
from hama_ops.settings import resolve
from hama_ops.storage import Catalog, Lineage


class Workspace(MatrixSources, GraphSources):
    """Its matrices, graphs and results live until it is closed; what is saved lives on."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Workspace on {self.context.cluster.address}, store {self.catalog.url}>"

    def close(self) -> None:
        """Stop a private cluster, or leave a shared one. A Client that was passed in stays open."""
        self.context.close()

    @property
    def catalog(self) -> Catalog:
        """The stored names, with their versions."""
        return self.context.catalog

    @property
    def client(self) -> Any:
        """The Dask client."""
        return self.context.cluster.client

    @property
    def dashboard(self) -> str | None:
        """The address of Dask's dashboard, if there is one."""
        return self.context.cluster.dashboard

    def job(self, name: str) -> AbstractContextManager[Job]:
        """Count all that runs in a `with` block as one job: one entry in `hama jobs`, and one
        `report` of its time by stage, bytes, retries and backups."""
        return job_on(self.context.cluster, name, reported=True)

    def load(self, name: str) -> Any:
        """The Matrix, Graph, VertexValues or Pairs stored as NAME, NAME@VERSION or hama://NAME.

        Workers read the blocks when they are needed, and the version is kept while it is in use.
        """
        reading = self.context.read(name)
        version = reading.version
        lineage = Lineage("load", {}, [version.uri])
        if version.kind == "matrix":
            return Matrix(
                self.context,
                load_grid(self.context.cluster, reading),
                version.meta["dimensions"],
                lineage,
            )
        if version.kind == "graph":
            return Graph(self.context, *load_graph(reading), lineage)
        if version.kind == "pairs":
            return load_pairs(self.context, reading, lineage)
        return load_values(self.context, reading, lineage)


def connect(
    *,
    store: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    locks: str | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    dashboard: bool = False,
    worker_timeout: float | str | None = None,
) -> Workspace:
    """Open a workspace. With no arguments it needs no service.

    store      a folder or hbase://HOST:PORT; else HAMA_STORE, else a folder under HAMA_HOME
    scheduler  a Dask address or Client; else HAMA_SCHEDULER, else a private cluster on all cores
    locks      zookeeper://HOST:PORT,...; else HAMA_LOCKS, else file locks in the store's folder
    workers    start this many worker processes, instead of threads in this process
    memory     the limit of each of those, such as "4GB"; else an equal share of the machine's
    dashboard  serve a private cluster's dashboard on loopback
    worker_timeout
               how long a job waits for workers, such as "2h"; else HAMA_WORKER_TIMEOUT, else "10m"
    """
    settings = resolve(store, scheduler, locks, workers, memory, worker_timeout)
    return Workspace(Context(settings, dashboard))
