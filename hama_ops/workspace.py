"""`connect()`: a cluster, a store and locks, and the ways to bring data into them."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Self

from hama_ops.engines.context import Context
from hama_ops.engines.job import Job, job_on
from hama_ops.graph.graph import Graph
from hama_ops.graph.sources import GraphSources
from hama_ops.graph.stored import load_graph
from hama_ops.graph.values import VertexValues, load_values
from hama_ops.linalg.eigen.singular import SingularTriplets, load_triplets
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.sources import MatrixSources
from hama_ops.linalg.matrix.stored import load_grid
from hama_ops.linalg.mining.kmeans import Clusters, load_clusters
from hama_ops.programs.pairs import Pairs, load_pairs
from hama_ops.settings import resolve
from hama_ops.storage import Catalog, Lineage

if TYPE_CHECKING:
    from distributed import Client

Stored = Matrix | Graph | VertexValues | Pairs | SingularTriplets | Clusters


class Workspace(MatrixSources, GraphSources):
    """A cluster and a store, and the ways to bring matrices and graphs into them.

    `connect` opens one. Its matrices, graphs and results stay on the workers until it is closed.
    What you save lives on in the store. As a context manager, it closes at the end of the block.

    Examples
    --------
    >>> A = ws.poisson((30, 30))
    >>> (A @ A).save("squared").uri
    'hama://squared@1'
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Workspace on {self.context.cluster.address}, store {self.catalog.url}>"

    def close(self) -> None:
        """Free the workspace's data, and stop a private cluster or leave a shared one.

        A `Client` that was passed to `connect` stays open.

        Examples
        --------
        >>> other = hama.connect(store="elsewhere")
        >>> other.close()
        """
        self.context.close()

    @property
    def catalog(self) -> Catalog:
        """The stored names, with their versions."""
        return self.context.catalog

    @property
    def client(self) -> Client:
        """The Dask client."""
        return self.context.cluster.client

    @property
    def dashboard(self) -> str | None:
        """The address of Dask's dashboard, if there is one."""
        return self.context.cluster.dashboard

    def job(self, name: str) -> AbstractContextManager[Job]:
        """Count all that runs in a `with` block as one job, with one report.

        Parameters
        ----------
        name : str
            What `hama jobs` lists it as.

        Returns
        -------
        context manager
            It gives a `Job`, whose `report` is complete when the block has ended.

        Examples
        --------
        >>> A = ws.poisson((30, 30))
        >>> with ws.job("square") as job:
        ...     B = (A @ A).persist()
        >>> job.report.retries
        0
        """
        return job_on(self.context.cluster, name, reported=True)

    def load(self, name: str, *, missing_ok: bool = False) -> Stored | None:
        """Open a version in the store. The workers read its blocks when they need them.

        The version is safe from `hama gc` and `hama rm` for as long as it is in use.

        Parameters
        ----------
        name : str
            "NAME" for the current version, or "NAME@VERSION". It may start with "hama://".
        missing_ok : bool
            Give None if nothing is stored under the name, as on a nightly job's first run.

        Returns
        -------
        Matrix, Graph, VertexValues, Pairs, SingularTriplets or Clusters
            Whichever was saved.

        Raises
        ------
        InputError
            If there is no such name or version, or some workers cannot see the store.
        Unavailable
            If the store does not answer.

        Examples
        --------
        >>> version = ws.matrix([1.0, 2.0]).save("pair")
        >>> ws.load("pair").to_numpy()
        array([1., 2.])
        """
        if missing_ok and not self.context.holds(name):
            return None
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
        if version.kind == "svd":
            return load_triplets(self.context, reading, lineage)
        if version.kind == "kmeans":
            return load_clusters(self.context, reading, lineage)
        return load_values(self.context, reading, lineage)


def connect(
    *,
    store: str | os.PathLike[str] | None = None,
    scheduler: str | Client | None = None,
    locks: str | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    dashboard: bool = False,
    worker_timeout: float | str | None = None,
) -> Workspace:
    """Open a workspace. With no arguments it runs on all cores, and needs no service.

    A scheduler, store or locks that you leave out come from the environment, else from the stack
    of `hama up` if that is running, else from the defaults below.

    Parameters
    ----------
    store : str or path, optional
        A folder, or "hbase://HOST:PORT". By default `HAMA_STORE`, else a folder under `HAMA_HOME`.
    scheduler : str or distributed.Client, optional
        The Dask cluster to run on. By default `HAMA_SCHEDULER`, else a private cluster.
    locks : str, optional
        "zookeeper://HOST:PORT,...". By default `HAMA_LOCKS`, else file locks in the store's folder.
    workers : int, optional
        Start a private cluster of this many processes, instead of threads in this process.
    memory : str or int, optional
        The limit of each of those processes, such as "4GB". By default they share the machine's.
    dashboard : bool
        Serve a private cluster's dashboard on loopback, at the address `ws.dashboard`.
    worker_timeout : str or float, optional
        How long a job waits for workers, in seconds or as "2h" or "inf". By default
        `HAMA_WORKER_TIMEOUT`, else 10 minutes.

    Returns
    -------
    Workspace

    Raises
    ------
    InputError
        For `workers` together with `scheduler`, `memory` without `workers`, or a bad address.
    Unavailable
        If the scheduler or the store does not answer.

    Examples
    --------
    >>> with hama.connect(store="results") as ws:
    ...     print(ws.identity(5).trace())
    5.0
    """
    settings = resolve(store, scheduler, locks, workers, memory, worker_timeout)
    return Workspace(Context(settings, dashboard))
