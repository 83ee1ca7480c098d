"""Plain Dask's cost for a round of tasks."""

from __future__ import annotations

import time
from typing import Any

ROUNDS = 100


def round_seconds(client: Any) -> float:
    """Submit an empty task for each of two cores, and gather them."""
    workers, start = list(client.nthreads()), time.perf_counter()
    for number in range(ROUNDS):
        pair = [client.submit(abs, number, workers=workers[i], pure=False) for i in (0, -1)]
        assert client.gather(pair) == [number, number]
    return (time.perf_counter() - start) / ROUNDS
