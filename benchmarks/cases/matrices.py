"""A dense product against dask.array's."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import dask.array
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Bench, Measured, case, measured


@case
def dask_array_multiply(bench: Bench) -> None:
    """Both on the same cluster, and dask.array with few, large chunks."""
    left, right = np.random.default_rng(0).random((2, 5000, 5000))
    for workspace in bench.workspaces():
        client = workspace.client

        def peer(client: Any = client) -> Measured:
            A, B = client.persist([dask.array.from_array(m, 2500) for m in (left, right)])
            client.compute([A.sum(), B.sum()], sync=True)
            # A reduction, since waiting on a persisted array may return before the work is done.
            return measured(lambda: client.compute((A @ B).sum(axis=1), sync=True))

        with threadpool_limits(1, "blas"), warnings.catch_warnings(action="ignore"):
            if not workspace.context.cluster.embedded:  # one BLAS thread a task, as Dask advises
                client.run(lambda: bool(threadpool_limits(1, "blas")))
            bench.compare(
                "Dense multiply, n = 5000, and the sums of its rows",
                None,
                ours=lambda A, B: (A @ B).sum(axis=1).to_numpy(),
                peers={"dask.array": peer},
                check=np.testing.assert_allclose,
                prepare=partial(lambda ws: (ws.matrix(left), ws.matrix(right)), workspace),
            )
