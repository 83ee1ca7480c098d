"""The cluster and the catalog that a workspace's objects live on."""

from __future__ import annotations

import atexit
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from hama_ops.engines.placement import room_in, shrink_for
from hama_ops.errors import InputError
from hama_ops.runtime.cluster import Cluster
from hama_ops.settings import Settings, resolve
from hama_ops.storage import Reading, open_catalog, parse_name

_open: list[Context] = []
_lock = threading.RLock()


class Context:
    def __init__(self, settings: Settings, dashboard: bool = False) -> None:
        self.settings = settings
        self._processes: Cluster | None = None
        with ExitStack() as cleanup:
            self.catalog = open_catalog(settings.store, settings.locks)
            cleanup.callback(self.catalog.close)
            self._visible: set[str] = set()  # objects that the workers are known to see
            self.cluster = Cluster(settings, dashboard, self.catalog.journal)
            cleanup.callback(self.cluster.close)
            self._cleanup = cleanup.pop_all()
        _open.append(self)
        atexit.register(self.close)

    @staticmethod
    def current() -> Context:
        """For jobs on NumPy or SciPy operands alone: the newest workspace, or a default one."""
        with _lock:
            return _open[-1] if _open else Context(resolve())

    def close(self) -> None:
        with _lock:
            if self not in _open:
                return
            _open.remove(self)
        atexit.unregister(self.close)
        self._cleanup.close()

    @cached_property
    def shrink(self) -> int:
        return shrink_for(self.cluster)

    @cached_property
    def room(self) -> float:
        return room_in(self.cluster)

    def cluster_for_python(self) -> Cluster:
        """Where pure-Python programs run. Threads would share one GIL, so an embedded cluster
        gets a process for each core, started on first use."""
        if not self.cluster.embedded:
            return self.cluster
        with _lock:
            if self._processes is None:
                [worker] = self.cluster.workers()
                self._processes = Cluster(
                    replace(self.settings, workers=worker.threads), journal=self.catalog.journal
                )
                self._cleanup.callback(self._processes.close)
            return self._processes

    def holds(self, name: str) -> bool:
        """Whether any version is stored under the name."""
        return parse_name(name)[0] in self.catalog.names()

    def read(self, name: str) -> Reading:
        """Open a stored version. It stays protected while any vertex may yet load its blocks."""
        reading = self.catalog.read(name)
        if reading.version.object_id not in self._visible:
            self.require_store(reading.blocks)
            self._visible.add(reading.version.object_id)
        return reading

    def require_store(self, blocks: Any) -> None:
        if not self.cluster.sees(blocks.visible):
            raise InputError(
                f"some workers cannot see the store {self.catalog.url}: "
                "choose a folder that all of them share, or HBase"
            )
