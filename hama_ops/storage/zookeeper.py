"""Locks in ZooKeeper: its read-write lock recipe, with a deadline on every step.

A contender adds an ephemeral, numbered node under the key, and has the lock once no conflicting
node has a lower number. kazoo's own recipe is not used, because it waits for ever on a server
that is down, and can leave a node behind that blocks everyone.
"""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import (
    ConnectionLoss,
    KazooException,
    NoNodeError,
    NotEmptyError,
    SessionExpiredError,
    SessionMovedError,
)
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.retry import KazooRetry

from hama_ops.errors import HamaError, Unavailable
from hama_ops.storage.interfaces import Waiting

# kazoo warns at each attempt to reconnect. We say so once, if it comes to nothing.
_quiet = logging.getLogger("hama_ops.storage.kazoo")
_quiet.setLevel(logging.CRITICAL)


class ZooKeeperLocks:
    """Fills `Locks`, on one session that starts with the first lock."""

    def __init__(self, hosts: str, root: str = "", session_timeout: float = 20) -> None:
        self.url = f"zookeeper://{hosts}{root}"
        self.root = root or "/hama"
        self.patience = 15.0  # seconds that one request may wait for a server
        self.client = KazooClient(
            hosts,
            timeout=session_timeout,
            connection_retry=KazooRetry(max_tries=-1, delay=0.05, max_delay=1),
            logger=_quiet,
        )
        self.closed = False
        self.readers: set[ZooKeeperLease] = set()
        self.abandoned: set[ZooKeeperLease] = set()
        self.untidy = threading.Event()
        self._starting = threading.Lock()
        self._janitor: threading.Thread | None = None
        self._id = ""

    def identity(self) -> tuple[str, str]:
        """The root node's creation, since one ensemble goes by many addresses."""
        self._start()
        while not self._id:
            if root := self.ask(lambda: self.client.exists_async(self.root)):
                self._id = f"zookeeper {root.czxid} {root.ctime}"
            else:
                self.ask(lambda: self.client.ensure_path_async(self.root))
        return self._id, f"locks in {self.url}"

    def acquire(
        self, key: str, *, shared: bool, timeout: float, waiting: Waiting = tuple
    ) -> ZooKeeperLease | None:
        self._start()
        lease = ZooKeeperLease(self, f"{self.root}/{key}", shared)
        granted = False
        try:
            granted = lease.wait(time.monotonic() + timeout, waiting)
        finally:
            if not granted:
                lease.release()
        if granted and shared:
            self.readers.add(lease)
        return lease if granted else None

    def close(self) -> None:
        """End the session, and so every lease."""
        for lease in self.readers.copy():
            lease.release()
        self.closed = True
        self.untidy.set()
        self.client.stop()
        self.client.close()

    def ask(self, request: Callable[[], Any], patience: float | None = None) -> Any:
        """The reply to a request, which is repeated if the connection breaks."""
        deadline = time.monotonic() + (patience or self.patience)
        while not self.closed and (left := deadline - time.monotonic()) > 0:
            try:
                if self.client.connected:
                    return request().get(timeout=left)
            except (ConnectionLoss, SessionExpiredError, SessionMovedError, KazooTimeoutError):
                pass
            except (NoNodeError, NotEmptyError):
                raise
            except KazooException as error:
                raise HamaError(
                    f"{self.url} refused a lock ({type(error).__name__}); "
                    f"check the access rights on {self.root}"
                ) from None
            time.sleep(0.01)
        raise Unavailable(
            f"ZooKeeper at {self.url} does not answer; check that it is running, then try again"
        )

    def _start(self) -> None:
        with self._starting:
            if self.closed:
                raise ValueError("the catalog is closed")
            if self._janitor is None:
                self.client.add_listener(lambda _: self.untidy.set())
                self.client.start_async()
                self._janitor = threading.Thread(target=self._tidy, name="hama-locks", daemon=True)
                self._janitor.start()

    def _tidy(self) -> None:
        """After a break: drop nodes whose release failed, and protect open readings again."""
        while self.untidy.wait() and not self.closed:
            self.untidy.clear()
            try:
                for lease in self.readers.copy():
                    if not lease.held():
                        lease.enter()
                        if lease not in self.readers:  # released meanwhile
                            self.abandoned.add(lease)
                while self.abandoned:
                    lease = next(iter(self.abandoned))
                    lease.leave(self.patience)
                    self.abandoned.discard(lease)
            except HamaError:
                time.sleep(1)
                self.untidy.set()


class ZooKeeperLease:
    def __init__(self, locks: ZooKeeperLocks, folder: str, shared: bool) -> None:
        self.locks = locks
        self.folder = folder
        self.shared = shared
        # By this prefix we know our node even if the reply to its creation was lost.
        self.prefix = f"{'read' if shared else 'write'}-{uuid.uuid4().hex}-"
        self.released = False

    def wait(self, deadline: float, waiting: Waiting) -> bool:
        client = self.locks.client
        changed = threading.Event()
        self.enter()
        while True:
            queue = self._queue()
            mine = [node for node in queue if node.startswith(self.prefix)]
            if not mine:  # the session expired while we waited
                self.enter()
                continue
            ahead = queue[: queue.index(mine[0])]
            blockers = [node for node in ahead if not (self.shared and node.startswith("read-"))]
            if not blockers:
                return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            waiting()
            changed.clear()
            path = f"{self.folder}/{blockers[-1]}"
            if self.locks.ask(partial(client.exists_async, path, lambda _: changed.set())):
                changed.wait(min(left, 1))  # a broken connection loses the watch

    def held(self) -> bool:
        if self.released or self.locks.closed:
            return False
        return any(node.startswith(self.prefix) for node in self._queue())

    def release(self) -> None:
        if self.released:
            return
        self.released = True
        self.locks.readers.discard(self)
        with suppress(HamaError):
            if self.locks.client.connected:
                self.leave(patience=2)
                return
        self.locks.abandoned.add(self)
        self.locks.untidy.set()

    def enter(self) -> None:
        path = f"{self.folder}/{self.prefix}"
        create = self.locks.client.create_async
        while True:
            with suppress(NoNodeError):  # the last one out removed the folder just now
                self.locks.ask(lambda: create(path, ephemeral=True, sequence=True, makepath=True))
                return

    def leave(self, patience: float) -> None:
        delete = self.locks.client.delete_async
        mine = [f"{self.folder}/{n}" for n in self._queue(patience) if n.startswith(self.prefix)]
        for path in [*mine, self.folder]:
            with suppress(NoNodeError, NotEmptyError):
                self.locks.ask(partial(delete, path), patience)

    def _queue(self, patience: float | None = None) -> list[str]:
        try:
            nodes = self.locks.ask(
                lambda: self.locks.client.get_children_async(self.folder), patience
            )
        except NoNodeError:
            return []
        return sorted(nodes, key=lambda node: node[-10:])
