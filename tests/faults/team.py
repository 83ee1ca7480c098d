"""A cluster that hama-ops did not start: Dask's LocalCluster, with a nanny for each worker.

Workers are forked from a process that has imported the package, so they start in a moment.
"""

import os
from contextlib import contextmanager
from multiprocessing import forkserver
from unittest.mock import patch

import dask
from distributed import Client, LocalCluster

from tests.support import eventually


@contextmanager
def team_cluster():
    """Gives a Client, whose `cluster` can be scaled."""
    forkserver.set_forkserver_preload(["distributed", "hama_ops.api", "tests.faults.faults"])
    forkserver.ensure_running()
    with (
        patch.dict(os.environ),  # which a nanny changes
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        # Or Dask closes a nanny for good if its worker happens to be down 15 s after any loss.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit="4GB",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def count(client):
    return len(client.cluster.scheduler.workers)


def resize(client, workers):
    """To a fixed size."""
    client.cluster.adapt(interval=0)  # stops any earlier adapting
    client.cluster.scale(workers)
    eventually(lambda: len(client.cluster.scheduler.running) == count(client) == workers, 60)


def adapt(client, maximum):
    client.cluster.adapt(minimum=0, maximum=maximum, interval="200ms", wait_count=5)
