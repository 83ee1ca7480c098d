"""Plain Dask's cost for a round of tasks.

`python -m benchmarks.peers.rounds WORKERS` starts a cluster for a single round, as a command must.
With 0 workers it has one in this process.
"""

from __future__ import annotations

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from typing import Any

ROUNDS = 50


def round_seconds(client: Any) -> float:
    """Submit an empty task for each of two cores, and gather them."""
    workers, start = list(client.nthreads()), time.perf_counter()
    for number in range(ROUNDS):
        pair = [client.submit(abs, number, workers=workers[i], pure=False) for i in (0, -1)]
        assert client.gather(pair) == [number, number]
    return (time.perf_counter() - start) / ROUNDS


async def _one_round(workers: int) -> None:
    from distributed import Client, Nanny, Scheduler, Worker

    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    async with AsyncExitStack() as stack:
        address = (await stack.enter_async_context(Scheduler(port=0, **local))).address
        team = [Nanny(address, **local) for _ in range(workers)] or [Worker(address, **local)]
        await asyncio.gather(*team)
        async with Client(address, asynchronous=True) as client:
            assert await client.gather(client.map(abs, [1, 2])) == [1, 2]
        await asyncio.gather(*(worker.close() for worker in team))


if __name__ == "__main__":
    asyncio.run(_one_round(int(sys.argv[1])))
