"""The driver's side of a gang: one Dask task for each member, epoch after epoch."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, Self

from hama_ops.errors import WorkerLost
from hama_ops.runtime.cluster import Call, Cluster, Future, Key, new_token, release
from hama_ops.runtime.gang_worker import Ticket, run_epoch
from hama_ops.runtime.links import LinkCut
from hama_ops.runtime.progress import Progress
from hama_ops.settings import log

GRACE_SECONDS = 2  # for the error of the member that failed first to arrive

# What a member does for an epoch: an async function of its GangWorker, and the results it needs.
Work = tuple[Callable[..., Coroutine[Any, Any, Any]], Sequence[Any]]


class Gang:
    """One attempt at a loop, on a fixed set of workers. Leaving the block ends it everywhere.

    `poll` is called while the driver waits, and may raise to stop.
    """

    def __init__(
        self,
        cluster: Cluster,
        stage: str,
        job: str,
        attempt: int,
        workers: Sequence[str],
        poll: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self._stage = stage
        self._token = new_token(job)
        self._name = f"{self._token}.{attempt}"
        self._workers = list(workers)
        self._poll = poll
        self._epoch = 0
        self._bar: tuple[str, int, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.end_gang(self._name)

    def form(self) -> bool:
        """False if one of the workers has gone since it was chosen, or is about to retire."""
        client = self._cluster.client.id
        return self._cluster.ask("form", gang=self._name, client=client, workers=self._workers)

    def results(self, count: int) -> list[Future]:
        """Futures for values that members will hand over with `GangWorker.keep`."""
        name = f"{self._stage}-result-{new_token()}"
        return [self._cluster.expect((name, index)) for index in range(count)]

    def show(self, progress: Progress, supersteps: int) -> None:
        """Set the loop's bar in the dashboard. It travels with the next epoch's request."""
        if progress.fraction is not None and math.isfinite(progress.fraction):
            self._bar = f"{self._stage} %", min(99, max(0, int(100 * progress.fraction))), 100
        else:
            steps = int(progress.figures.get("iteration", supersteps))
            self._bar = f"{self._stage} steps", steps, steps + 1

    def epoch(self, work: Sequence[Work], label: str = "epoch") -> list[Any]:
        """Run one epoch on every member, and return what each reports."""
        calls: dict[Key, Call] = {}
        for rank, (worker, (function, needs)) in enumerate(zip(self._workers, work, strict=True)):
            key = (f"{self._stage}-{label}-{self._token}", self._epoch * len(work) + rank)
            ticket = Ticket(self._name, len(work), rank, self._epoch)
            calls[key] = Call(partial(run_epoch, ticket, function), needs, worker)
        needs = [key for _, keys in work for key in keys]
        if not self._cluster.ask(
            "admit", self._check, gang=self._name, keys=list(calls), needs=needs, bar=self._bar
        ):
            raise self._lost()
        self._epoch += 1
        futures = self._cluster.submit(calls, list(calls), pinned=True)
        try:
            self._wait(futures)
            reports = self._cluster.gather(futures)
        finally:
            release(futures)
        # A member whose partner failed returns that as a report, so the cause is raised above.
        if lost := [report for report in reports if isinstance(report, WorkerLost)]:
            self._leave_out_cut(lost)
            raise self._lost() from lost[0]
        return reports

    def _wait(self, futures: list[Future]) -> None:
        running, give_up = futures, math.inf
        lost: list[WorkerLost] = []
        while True:
            self._cluster.pause(running)
            ended = [future for future in running if self._cluster.finished(future)]
            if not (running := [future for future in running if future not in ended]):
                return
            self._check()
            # Its partners may wait for ever for a member that could not reach them.
            if ended:
                lost += (r for r in self._cluster.gather(ended) if isinstance(r, WorkerLost))
            if lost:
                give_up = min(give_up, time.monotonic() + GRACE_SECONDS)
            if time.monotonic() > give_up:
                self._leave_out_cut(lost)
                raise self._lost()

    def _leave_out_cut(self, lost: list[WorkerLost]) -> None:
        """Dask's own transfers would hang on a cut link too, so we do without one of its ends."""
        if suspects := {end for error in lost if isinstance(error, LinkCut) for end in error.args}:
            self._cluster.end_gang(self._name)
            for worker in self._cluster.ask("avoid_cuts", self._poll, suspects=list(suspects)):
                log.warning("going on without worker %s, which cannot reach another", worker)

    def _check(self) -> None:
        self._poll()
        # A task pinned to a worker that has gone would wait for ever.
        if not self._cluster.ask("alive", gang=self._name):
            raise self._lost()

    def _lost(self) -> WorkerLost:
        return WorkerLost(f"a worker was lost during {self._stage}")
