"""Checkpoints of a graph of vertices, so that a job which runs again keeps its finished work.

A costly vertex stores its result under a digest of its function and of its inputs' content, and
looks there before it computes. So a result is never taken for other inputs, on any cluster.
"""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from hama_ops.engines.fingerprint import digest, release
from hama_ops.errors import HamaError
from hama_ops.runtime.interrupts import interrupted
from hama_ops.settings import log
from hama_ops.storage import Arrays, BlockRef
from hama_ops.storage.interfaces import StoreDown
from hama_ops.storage.journal import Checkpoint, Journal
from hama_ops.storage.task_cache_store import TaskCacheStore

WORK_PER_COST = 50  # a job's work, over what its checkpoints may take; loops use this ratio too
OPEN_AFTER_SECONDS = 5.0  # a shorter job writes nothing
# A guess at what storing a result takes.
RESULT_SECONDS = 0.005
BYTES_PER_SECOND = 500e6


@dataclass(frozen=True)
class Form:
    """How one kind of result is stored. `encode` gives None for one that cannot be."""

    encode: Callable[[Any], Arrays | None]
    decode: Callable[[Arrays], Any]
    seconds: Callable[[Any], float]  # a guess at what storing it takes


@dataclass(frozen=True)
class _Stores:
    """What a vertex knows of its job's checkpoints."""

    name: str  # of the job's own store; the workers' caches are keyed by it
    own: TaskCacheStore = field(compare=False)
    earlier: tuple[TaskCacheStore, ...] = field(compare=False)
    work_per_cost: float

    def run(self, function: Callable[..., Any], *inputs: Any) -> Any:
        token = _stores.set(self)
        try:
            return function(*inputs)
        finally:
            _stores.reset(token)


_stores: ContextVar[_Stores | None] = ContextVar("hama_task_cache", default=None)


class _Budget(threading.local):
    """The seconds that a worker's thread may still spend on checkpoints."""

    seconds = 0.0


@lru_cache(8)
def _budget(stores: _Stores) -> _Budget:
    return _Budget()


@lru_cache(8)
def _earlier_results(stores: _Stores) -> dict[str, tuple[TaskCacheStore, BlockRef]]:
    with suppress(HamaError):
        return {k: (store, ref) for store in stores.earlier for k, ref in store.results().items()}
    return {}


def recalled(form: Form, identify: Callable[[], str], compute: Callable[[], Any]) -> Any:
    """`compute()`, or what an earlier run stored under the digest that `identify()` gives."""
    if not (stores := _stores.get()):
        return compute()
    earlier, key = _earlier_results(stores), ""
    try:
        if earlier and (found := earlier.get(key := identify())):
            store, ref = found
            result = form.decode(store.blocks.get(ref))
            stores.own.note_taken(ref)
            return result
    except StoreDown:
        earlier.clear()  # or every vertex would wait for the store
    except HamaError:
        pass  # a store that fails costs a checkpoint, never a result
    started = time.monotonic()
    result = compute()
    ended, budget = time.monotonic(), _budget(stores)
    budget.seconds += (ended - started) / stores.work_per_cost
    if budget.seconds >= RESULT_SECONDS + form.seconds(result) and not interrupted():
        with suppress(HamaError):
            if stores.own.blocks.visible():
                arrays = form.encode(result)
                if arrays is not None and (key := key or identify()):
                    stores.own.put(key, arrays)
        budget.seconds -= time.monotonic() - ended
    return result


class TaskCache:
    """The driver's side: a job's own store, and those of earlier jobs of the same `kind`."""

    def __init__(self, journal: Journal, describe: Callable[[], dict[str, Any]], kind: str) -> None:
        self.stored = self.taken = 0  # results; known after `close`
        self._journal = journal
        self._describe = describe
        self._key = digest((release(), kind))
        self._open_at = time.monotonic() + OPEN_AFTER_SECONDS
        self._own: Checkpoint | None = None
        self._earlier: list[Checkpoint] = []
        with suppress(HamaError):
            self._earlier = list(filter(None, map(journal.use, journal.checkpoints(self._key))))
        name, earlier = uuid.uuid4().hex, tuple(TaskCacheStore(c.blocks) for c in self._earlier)
        self._stores = _Stores(name, journal.task_cache_store(name), earlier, WORK_PER_COST)
        if earlier:  # workers note in the job's own store which results they take
            self._open_at = 0.0
        self.poll()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A vertex's function, inside which `recalled` uses this cache."""
        return partial(self._stores.run, function)

    def poll(self) -> None:
        if time.monotonic() < self._open_at:
            return
        self._open_at, job = float("inf"), self._describe()
        try:
            self._own = self._journal.save(self._key, {"job": job}, lambda _: [], self._stores.name)
        except HamaError as error:
            log.warning("%s goes on without checkpoints: %s", job["name"], error)

    def close(self, succeeded: bool) -> None:
        """Success removes what the job stored or took. Empty stores go in any case."""
        held = [*self._earlier, *filter(None, [self._own])]
        for checkpoint in held:
            checkpoint.pin.release()
        with suppress(HamaError):
            taken = self._stores.own.taken() if self._own else []
            self.taken = len(taken)
            for checkpoint in held:
                stored = len(TaskCacheStore(checkpoint.blocks).results())
                if own := checkpoint is self._own:
                    self.stored = stored
                if not stored or (succeeded and (own or checkpoint.version.object_id in taken)):
                    removed = self._journal.remove(checkpoint.version)
                    if own and not removed:  # another job of this kind has it open
                        self._stores.own.note_spent()
