"""A worker process of a private cluster. It lives as long as the pipe from its driver."""

from __future__ import annotations

import asyncio
import logging
import os
import pickle
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any

import dask
from distributed import Worker


async def serve(options: dict[str, Any]) -> None:
    folder = tempfile.mkdtemp(prefix="hama-worker-")
    loop = asyncio.get_running_loop()

    async def work() -> None:
        worker = await Worker(local_directory=folder, **options)
        await worker.finished()

    try:
        driver: asyncio.Future[Any] = loop.run_in_executor(None, os.read, 0, 1)
        either = [asyncio.ensure_future(work()), driver]
        ended, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if error := ended.pop().exception():
            print(f"a worker process failed: {error}", file=sys.stderr)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        sys.stdout.flush()
        os._exit(0)  # a running kernel would hold up an orderly exit


if __name__ == "__main__":
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with suppress(EOFError):  # the driver gave up before the scheduler was ready
        config, options = pickle.load(sys.stdin.buffer)
        dask.config.set(config)
        asyncio.run(serve(options))
