"""A worker process of a private cluster. It lives as long as the pipe from its driver."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import sys
import traceback
from typing import Any, NoReturn

import dask
import numpy as np
from distributed import Worker

from hama_ops.runtime.internals import unix

FAILED, LEFT, NEVER_JOINED = 1, 75, 76  # exit statuses; one that has left is not replaced
# How Dask's reasons end when a worker closes itself, though nobody asked it to leave.
FAULTS = "fail-hard", "heartbeat-error", "connection-broken"


def run(config: dict[str, Any], options: dict[str, Any], pipe: int) -> NoReturn:
    """In a process that has just been forked."""
    try:
        np.random.seed()  # or all workers would draw the same numbers
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        dask.config.set(config)
        unix.register()
        asyncio.run(_serve(options, pipe))
    except BaseException:
        traceback.print_exc()
    os._exit(NEVER_JOINED)


async def _serve(options: dict[str, Any], pipe: int) -> None:
    loop, status = asyncio.get_running_loop(), NEVER_JOINED
    reasons: list[str] = []

    class Telling(Worker):
        async def close(self, *arguments: Any, **named: Any) -> Any:
            reasons.append(named.get("reason", ""))
            return await super().close(*arguments, **named)

    async def work() -> None:
        nonlocal status
        worker = await Telling(**options)
        status = LEFT
        await worker.finished()

    try:
        driver: asyncio.Future[Any] = loop.run_in_executor(None, os.read, pipe, 1)
        either = [asyncio.ensure_future(work()), driver]
        ended, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if error := ended.pop().exception():
            print(f"a worker process failed: {error}", file=sys.stderr)
        if driver.done():  # it may have been killed, with no time to clean up
            status = LEFT
            shutil.rmtree(options["local_directory"], ignore_errors=True)
    finally:
        sys.stdout.flush()
        failed = reasons and reasons[0].endswith(FAULTS)
        os._exit(FAILED if failed else status)  # a running kernel would hold up an orderly exit
