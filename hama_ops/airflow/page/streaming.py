"""A response that sends a file while a thread writes it, and so holds little of it at a time."""

from __future__ import annotations

import asyncio
import io
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from fastapi.responses import Response

CHUNK_BYTES = 1 << 20
STALL_SECONDS = 600  # for one chunk. A paused download would keep its thread and its version
# Threads of their own, so that slow downloads leave Airflow's to its API. Further downloads wait.
_writers = ThreadPoolExecutor(8, "hama-download")


class _Gone(ConnectionError):
    """The browser has closed the connection."""


class _Sink(io.RawIOBase):
    def __init__(self, put: Callable[[bytes], None]) -> None:
        self._put = put
        self._held = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        whole = memoryview(data)
        view = whole.cast("B") if whole.nbytes else b""
        for start in range(0, len(view), CHUNK_BYTES):
            self._held += view[start : start + CHUNK_BYTES]
            if len(self._held) >= CHUNK_BYTES:
                self._put(self.rest())
        return len(view)

    def rest(self) -> bytes:
        held, self._held = self._held, bytearray()
        return bytes(held)


class WrittenResponse(Response):
    """The headers leave with the first chunk, so an early error still gets its page."""

    def __init__(self, write: Callable[[IO[bytes]], None], headers: Mapping[str, str]) -> None:
        super().__init__(headers=headers)
        del self.headers["content-length"]
        self._write = write

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        loop, started = asyncio.get_running_loop(), False

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def put(chunk: Any, more: bool = True) -> None:
            nonlocal started
            if gone.done():
                raise _Gone
            if not started:
                started = True
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": chunk, "more_body": more})

        def hand_over(chunk: bytes) -> None:
            asyncio.run_coroutine_threadsafe(put(chunk), loop).result(STALL_SECONDS)

        gone, headers = asyncio.ensure_future(disconnect()), self.raw_headers
        sink: Any = _Sink(hand_over)
        try:
            await loop.run_in_executor(_writers, self._write, sink)
            await put(sink.rest(), more=False)
        except Exception as error:
            if gone.done():
                return
            if started:
                # After a raised error Airflow's middleware ends the body in good order, and half a
                # file would pass for all of it. A chunk that is not bytes makes the server hang up.
                await put(error)
            raise
        finally:
            gone.cancel()
