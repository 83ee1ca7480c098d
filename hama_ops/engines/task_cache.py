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
from typing import TYPE_CHECKING, Any

from hama_ops.engines.fingerprint import digest, release
from hama_ops.errors import HamaError
from hama_ops.runtime.interrupts import interrupted
from hama_ops.settings import log
from hama_ops.storage import Arrays, BlockRef
from hama_ops.storage.interfaces import StoreDown
from hama_ops.storage.journal import Checkpoint, Journal
from hama_ops.storage.task_cache_store import TaskCacheStore

if TYPE_CHECKING:
    from hama_ops.engines.job import Job

WORK_PER_COST = 50  # a job's work, over what its checkpoints may take; loops keep to it too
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
class _Shelves:
    """What a vertex knows of its job's checkpoints."""

    name: str  # of its own shelf, for the workers' caches
    own: TaskCacheStore = field(compare=False)
    earlier: tuple[TaskCacheStore, ...] = field(compare=False)
    work_per_cost: float

    def run(self, function: Callable[..., Any], *inputs: Any) -> Any:
        token = _shelves.set(self)
        try:
            return function(*inputs)
        finally:
            _shelves.reset(token)


_shelves: ContextVar[_Shelves | None] = ContextVar("hama_shelves", default=None)


class _Budget(threading.local):
    """The seconds that a worker's thread may still spend on checkpoints."""

    seconds = 0.0


@lru_cache(8)
def _budget(shelves: _Shelves) -> _Budget:
    return _Budget()


@lru_cache(8)
def _stock(shelves: _Shelves) -> dict[str, tuple[TaskCacheStore, BlockRef]]:
    with suppress(HamaError):
        return {k: (shelf, ref) for shelf in shelves.earlier for k, ref in shelf.results().items()}
    return {}


def recalled(form: Form, identify: Callable[[], str], compute: Callable[[], Any]) -> Any:
    """`compute()`, or what an earlier run stored under the digest that `identify()` gives."""
    if not (shelves := _shelves.get()):
        return compute()
    stock, key = _stock(shelves), ""
    try:
        if stock and (found := stock.get(key := identify())):
            shelf, ref = found
            result = form.decode(shelf.blocks.get(ref))
            shelves.own.note_taken(ref)
            return result
    except StoreDown:
        stock.clear()  # or every vertex would wait for it
    except HamaError:
        pass  # a store that fails costs a checkpoint, never a result
    started = time.monotonic()
    result = compute()
    ended, budget = time.monotonic(), _budget(shelves)
    budget.seconds += (ended - started) / shelves.work_per_cost
    if budget.seconds >= RESULT_SECONDS + form.seconds(result) and not interrupted():
        with suppress(HamaError):
            if shelves.own.blocks.visible():
                arrays = form.encode(result)
                if arrays is not None and (key := key or identify()):
                    shelves.own.put(key, arrays)
        budget.seconds -= time.monotonic() - ended
    return result


class TaskCache:
    """The driver's side: a job's own shelf, and those of earlier jobs of the same `kind`."""

    def __init__(self, journal: Journal, job: Job, kind: str) -> None:
        self._journal = journal
        self._job = job
        self._key = digest((release(), kind))
        self._open_at = time.monotonic() + OPEN_AFTER_SECONDS
        self._own: Checkpoint | None = None
        self._earlier: list[Checkpoint] = []
        with suppress(HamaError):
            self._earlier = list(filter(None, map(journal.use, journal.checkpoints(self._key))))
        name, earlier = uuid.uuid4().hex, tuple(TaskCacheStore(c.blocks) for c in self._earlier)
        self._shelves = _Shelves(name, journal.task_cache_store(name), earlier, WORK_PER_COST)
        if earlier:  # workers note on the job's own shelf what they take
            self._open_at = 0.0
        self.poll()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A vertex's function, inside which `recalled` uses the shelves."""
        return partial(self._shelves.run, function)

    def poll(self) -> None:
        if time.monotonic() < self._open_at:
            return
        self._open_at = float("inf")
        try:
            meta = {"job": self._job.describe()}
            self._own = self._journal.save(self._key, meta, lambda _: [], self._shelves.name)
        except HamaError as error:
            log.warning("%s goes on without checkpoints: %s", self._job.name, error)

    def close(self, succeeded: bool) -> None:
        """Success removes what the job stored or took. Empty shelves go in any case."""
        held = [*self._earlier, *filter(None, [self._own])]
        for checkpoint in held:
            checkpoint.pin.release()
        with suppress(HamaError):
            own, report = self._shelves.own, self._job.report
            if taken := own.taken() if self._own else []:
                report.resumed = {**(report.resumed or {}), "vertices": len(taken)}
            for checkpoint in held:
                stored = len(TaskCacheStore(checkpoint.blocks).results())
                if checkpoint is self._own:
                    report.checkpoints += stored
                spent = checkpoint is self._own or checkpoint.version.object_id in taken
                if not stored or (succeeded and spent):
                    removed = self._journal.remove(checkpoint.version)
                    if not removed and checkpoint is self._own:  # a job like it holds the shelf
                        own.note_spent()
