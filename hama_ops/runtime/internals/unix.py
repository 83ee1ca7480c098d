"""Dask's TCP comms over Unix sockets, as `unix://FOLDER:NUMBER`.

In a folder that only its owner may enter, they are as private as mutual TLS, at a third of its cost
for each byte.
"""

from __future__ import annotations

import functools
import os
import re
import socket
import weakref
from contextlib import suppress
from itertools import count
from typing import Any

from distributed.comm import Comm, parse_host_port, tcp
from distributed.comm.core import Connector
from distributed.comm.registry import backends
from tornado.iostream import IOStream, StreamClosedError
from tornado.tcpserver import TCPServer

BUFFER_BYTES = 4 << 20  # asked for; the system may grant less
LONGEST_FOLDER = 80  # a socket's whole path must fit about 100 bytes

_numbers = count()


def usable(folder: str) -> bool:
    plain = re.fullmatch(r"[\w./-]+", folder, re.ASCII)
    return hasattr(socket, "AF_UNIX") and bool(plain) and len(folder) <= LONGEST_FOLDER


class _StreamComm(tcp.TCP):
    """Dask's TCP comm on any stream socket: as the base class, without the options of TCP."""

    def __init__(
        self, stream: IOStream, local_addr: str, peer_addr: str, deserialize: bool = True
    ) -> None:
        self._closed = False
        Comm.__init__(self, deserialize=deserialize)
        self._local_addr, self._peer_addr = local_addr, peer_addr
        self.stream = stream
        self._extra = {}
        self._finalizer = weakref.finalize(self, self._get_finalizer())
        self._finalizer.atexit = False
        stream.set_close_callback(functools.partial(tcp._close_comm, weakref.ref(self)))


def _comm(stream: IOStream, local: str, peer: str, deserialize: bool) -> Comm:
    with suppress(OSError):
        stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
    return _StreamComm(stream, local, peer, deserialize)


class _Connector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **_: Any) -> Comm:
        folder, number = parse_host_port(address)
        stream = IOStream(socket.socket(socket.AF_UNIX), max_buffer_size=tcp.MAX_BUFFER_SIZE)
        try:
            await stream.connect(f"{folder}/{number}")
        except StreamClosedError as error:
            tcp.convert_stream_closed_error(self, error)
        return _comm(stream, f"unix://{folder}:0", f"unix://{address}", deserialize)


class _Listener(tcp.TCPListener):
    prefix = "unix://"

    async def start(self) -> None:
        self.port = os.getpid() * 10**6 + next(_numbers)  # never that of an earlier listener
        listening = socket.socket(socket.AF_UNIX)
        listening.setblocking(False)
        listening.bind(f"{self.ip}/{self.port}")
        listening.listen(socket.SOMAXCONN)
        self.tcp_server = TCPServer(max_buffer_size=int(tcp.MAX_BUFFER_SIZE))
        self.tcp_server.handle_stream = self._accept
        self.tcp_server.add_socket(listening)

    async def _accept(self, stream: IOStream, _: Any) -> None:
        comm = _comm(stream, self.contact_address, f"unix://{self.ip}:0", self.deserialize)
        comm.allow_offload = self.allow_offload
        with suppress(OSError):
            await self.on_connection(comm)
        if self.tcp_server is None or comm.closed():
            comm.abort()
        else:
            await self.comm_handler(comm)

    def stop(self) -> None:
        super().stop()
        with suppress(FileNotFoundError):
            os.unlink(f"{self.ip}/{self.port}")

    def get_host_port(self) -> tuple[str, int]:
        return self.ip, self.port


class _Backend(tcp.BaseTCPBackend):
    _connector_class = _Connector
    _listener_class = _Listener

    def resolve_address(self, loc: str) -> str:
        return loc

    def get_local_address_for(self, loc: str) -> str:
        return parse_host_port(loc)[0]


def register() -> None:
    """Tell Dask about the scheme."""
    backends["unix"] = _Backend()
