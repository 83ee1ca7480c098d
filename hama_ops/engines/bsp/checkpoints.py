"""A loop's checkpoints: when to take one, and which one to go on from.

They lie in the store under a digest of the program and its settings, and carry a digest of the
inputs. Iteration limits are in neither, so a job can go on with higher ones.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hama_ops.engines import task_cache
from hama_ops.engines.dag import compute, persist, scatter, stream
from hama_ops.engines.fingerprint import digest, release
from hama_ops.engines.job import Job
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Persisted, Vertex, place_of
from hama_ops.errors import Cancelled, HamaError, WorkerLost
from hama_ops.runtime.cluster import Cluster
from hama_ops.settings import log
from hama_ops.storage import BlockRef, Blocks, Version
from hama_ops.storage.journal import Checkpoint

FIXED_SECONDS = 0.05  # a guess at the first checkpoint's cost, besides its bytes


class Checkpoints:
    """A store that fails costs a loop its checkpoints, never its result."""

    def __init__(self, cluster: Cluster, job: Job, stage: str, settings: Sequence[Any]) -> None:
        self._cluster = cluster
        self._journal = cluster.journal
        self._job = job
        self._stage = stage
        self._limits: list[Any] = []
        # Every loop pays for the key, so the other partitions' settings count among the inputs.
        self._key = digest((release(), stage, len(settings), settings[0]), self._limits)
        self._settings = settings
        self._inputs: str | None = None
        self._latest: Checkpoint | None = None
        self._since = time.monotonic()
        self._cost: float | None = None
        self._looked = self._final = self._warned = False

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (Cancelled, WorkerLost):
            raise
        except HamaError as error:
            if self._cluster.client.status != "running":
                raise
            if not self._warned:
                log.warning("%s goes on without checkpoints for now: %s", self._stage, error)
            self._warned = True

    def _digest(self, inputs: Sequence[Persisted]) -> str:
        if self._inputs is None:
            digests = pointwise("fingerprint", digest, inputs)
            self._inputs = digest(
                (self._settings, compute(self._cluster, digests, self._stage)), []
            )
        return self._inputs

    def find(self, inputs: Sequence[Persisted]) -> None:
        """Take up the newest checkpoint that an earlier run of the same job left."""
        if self._looked or not self._journal:
            return
        with self._optional():
            for version in reversed(self._journal.checkpoints(self._key)):
                if self._allows(version) and version.meta["inputs"] == self._digest(inputs):
                    self._latest = self._journal.use(version)
                    if self._latest:
                        self._job.report.resumed = version.meta["job"]["figures"]
                        break
        self._looked = True

    def _allows(self, version: Version) -> bool:
        """With a lower limit, this run might have stopped before the checkpoint."""
        raised = [new - old for old, new in zip(version.meta["limits"], self._limits, strict=True)]
        return min(raised, default=0) >= 0 and (any(raised) or not version.meta["final"])

    def states(self) -> list[Persisted] | None:
        """Each partition's state in the latest checkpoint, if there is one that can be read."""
        if self._latest:
            with self._optional():
                return self._read(self._latest)
            self._job.report.resumed = None
            self.discard()
        return None

    def _read(self, checkpoint: Checkpoint) -> list[Persisted]:
        blocks, refs = checkpoint.blocks, list(checkpoint.version.blocks.values())
        places = [place_of(index, len(refs)) for index in range(len(refs))]
        if self._cluster.sees(blocks.visible):
            readers = [
                Vertex("restore", blocks.get, ref, place=place, reads=ref.nbytes)
                for ref, place in zip(refs, places, strict=True)
            ]
            return persist(self._cluster, readers, self._stage)
        return [
            scatter(self._cluster, "restore", [blocks.get(ref)], [place])[0]
            for ref, place in zip(refs, places, strict=True)
        ]

    @property
    def mark(self) -> str | None:
        """Changes whenever progress is made safe."""
        return self._latest.version.object_id if self._latest else None

    def due(self, nbytes: int) -> bool:
        cost = self._cost or FIXED_SECONDS + nbytes / task_cache.BYTES_PER_SECOND
        worked = time.monotonic() - self._since
        return bool(self._journal) and worked >= task_cache.WORK_PER_COST * cost

    def save(
        self, inputs: Sequence[Persisted], park: Callable[[], list[Persisted] | None], final: bool
    ) -> None:
        """`park()` gives the partitions' states. A `final` checkpoint outlives the loop's end."""
        if not self._journal:
            return
        started = time.monotonic()
        meta = {"job": self._job.describe(), "limits": self._limits, "final": final}
        with self._optional():
            if states := park():
                digesting = time.monotonic()
                meta["inputs"] = self._digest(inputs)
                started += time.monotonic() - digesting  # later checkpoints reuse the digest
                saved = self._journal.save(self._key, meta, lambda into: self._write(into, states))
                self.discard()
                self._latest, self._final = saved, final
                self._job.report.checkpoints += 1
        self._since = time.monotonic()
        self._cost = self._since - started
        report = self._job.report
        report.checkpoint_seconds = round(report.checkpoint_seconds + self._cost, 4)

    def _write(self, blocks: Blocks, states: list[Persisted]) -> list[BlockRef]:
        if self._cluster.sees(blocks.visible):
            writers = [
                Vertex("checkpoint", blocks.put, str(index), state, place=state.place)
                for index, state in enumerate(states)
            ]
            return compute(self._cluster, writers, self._stage)
        fetched = stream(self._cluster, states, self._stage, 1)
        return [blocks.put(str(index), arrays) for index, arrays in enumerate(fetched)]

    def discard(self) -> None:
        """Remove the latest checkpoint, and those of the same job that it supersedes."""
        latest, self._latest = self._latest, None
        if latest and (journal := self._cluster.journal):
            latest.pin.release()
            with self._optional():
                for version in journal.checkpoints(self._key):
                    same = version.meta["inputs"] == latest.version.meta["inputs"]
                    if same and version.number <= latest.version.number:
                        journal.remove(version)

    def close(self, succeeded: bool) -> None:
        if succeeded and not self._final:
            self.discard()
        elif self._latest:
            self._latest.pin.release()
