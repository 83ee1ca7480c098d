"""A worker process of a private cluster. It lives as long as the pipe from its driver."""

from __future__ import annotations

import asyncio
import logging
import os
import pickle
import shutil
import sys
from contextlib import suppress
from typing import Any

import dask
from distributed import Worker

from hama_ops.runtime.internals import unix
from hama_ops.runtime.processes import LEFT

# How Dask's reasons end when a worker closes itself, though nobody asked it to leave.
FAULTS = "fail-hard", "heartbeat-error", "connection-broken"


async def serve(options: dict[str, Any], pipe: int) -> None:
    loop = asyncio.get_running_loop()
    reasons: list[str] = []

    class Telling(Worker):
        async def close(self, *arguments: Any, **named: Any) -> Any:
            reasons.append(named.get("reason", ""))
            return await super().close(*arguments, **named)

    async def work() -> None:
        worker = await Telling(**options)
        await worker.finished()

    try:
        driver: asyncio.Future[Any] = loop.run_in_executor(None, os.read, pipe, 1)
        either = [asyncio.ensure_future(work()), driver]
        ended, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if error := ended.pop().exception():
            print(f"a worker process failed: {error}", file=sys.stderr)
        if driver.done():  # it may have been killed, with no time to clean up
            shutil.rmtree(options["local_directory"], ignore_errors=True)
    finally:
        sys.stdout.flush()
        failed = reasons and reasons[0].endswith(FAULTS)
        os._exit(1 if failed else LEFT)  # a running kernel would hold up an orderly exit


if __name__ == "__main__":
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with suppress(EOFError):  # the driver gave up before the scheduler was ready
        config, options = pickle.load(sys.stdin.buffer)
        dask.config.set(config)
        unix.register()
        pipe = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a user's input() would wait for ever
        asyncio.run(serve(options, pipe))
