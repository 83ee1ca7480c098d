"""The partitions of a user's Dask DataFrame as futures, on the cluster that holds its data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask
from dask.base import is_dask_collection
from dask.optimization import cull
from distributed import Client, futures_of

from hama_ops.runtime import internals
from hama_ops.runtime.cluster import Cluster, Future, new_token


class PartitionGraph:
    """The tasks behind a frame, fixed once so that a lost partition is made the same way again.

    `elsewhere` is true of a frame whose data another scheduler holds. It is computed there.
    """

    def __init__(self, cluster: Cluster, frame: Any) -> None:
        clients = {future.client for future in _futures_behind(frame)}
        others = [client for client in clients if _scheduler(client) != _scheduler(cluster.client)]
        self._client: Client = others[0] if others else cluster.client
        self.elsewhere = bool(others)
        # Without a default client Dask shuffles through one machine's disk, and so loses rows.
        method = dask.config.get("dataframe.shuffle.method", None)
        method = method or ("tasks" if cluster.embedded and not others else "p2p")
        with dask.config.set({"dataframe.shuffle.method": method}), self._client.as_current():
            lowered = frame.optimize()
            self.tasks = dict(lowered.__dask_graph__())
        self._keys = lowered.__dask_keys__()

    def __len__(self) -> int:
        return len(self._keys)

    def submit(self, numbers: Sequence[int]) -> list[Future]:
        keys = [self._keys[number] for number in numbers]
        graph = internals.unhashed_graph(cull(self.tasks, keys)[0], new_token())
        return self._client.get(graph, keys, sync=False)


def _scheduler(client: Client) -> str:
    """One scheduler may be reached at several addresses."""
    return client.scheduler_info(n_workers=0)["id"]


def _futures_behind(frame: Any) -> list[Future]:
    """From the operands: asking for the frame's graph could start to compute it."""
    steps = list(frame.expr.walk())
    known = set(map(id, steps))
    operands = [item for step in steps for item in step.operands if id(item) not in known]
    holders = dict, list, tuple, Future
    return futures_of([o for o in operands if isinstance(o, holders) or is_dask_collection(o)])
