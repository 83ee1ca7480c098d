"""The driver's side of a gang: one Dask task for each member, epoch after epoch."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from hama_ops.errors import HamaError, WorkerLost
from hama_ops.runtime.cluster import Call, Cluster, Future, Key, release
from hama_ops.runtime.seat import Ticket, run_epoch

# What a member does for an epoch: an async function of its Seat and the results that it needs.
Work = tuple[Callable[..., Coroutine[Any, Any, Any]], Sequence[Any]]


class Gang:
    """One attempt at a job, on a fixed set of workers. Leaving the block ends it everywhere."""

    def __init__(
        self, cluster: Cluster, stage: str, job: str, attempt: int, workers: Sequence[str]
    ) -> None:
        self._cluster = cluster
        self._stage = stage
        self._name = f"{job}.{attempt}"
        self._token = f"{job}{attempt:04x}"
        self._workers = list(workers)
        self._epoch = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(HamaError):  # a scheduler that is gone has no gang left to end
            self._cluster.ask("hama_end", gang=self._name)

    def results(self, count: int) -> list[Future]:
        """Futures for the values that members will hand over with `Seat.keep`."""
        client = self._cluster.client
        return [Future((f"{self._stage}-result-{self._token}", i), client) for i in range(count)]

    def epoch(self, work: Sequence[Work]) -> list[Any]:
        """Run one epoch on every member, and return what each reports."""
        calls: dict[Key, Call] = {}
        for rank, (worker, (function, needs)) in enumerate(zip(self._workers, work, strict=True)):
            key = (f"{self._stage}-epoch-{self._token}", self._epoch * len(work) + rank)
            ticket = Ticket(self._name, rank, self._epoch)
            calls[key] = Call(partial(run_epoch, ticket, function), needs, worker)
        if not self._cluster.ask(
            "hama_admit",
            gang=self._name,
            client=self._cluster.client.id,
            workers=self._workers,
            keys=list(calls),
            first=self._epoch == 0,
        ):
            raise self._lost()
        self._epoch += 1
        futures = self._cluster.submit(calls, list(calls), pinned=True)
        try:
            return self._reports(futures)
        finally:
            release(futures)

    def _reports(self, futures: list[Future]) -> list[Any]:
        polls = 0

        def check(done: int) -> None:
            # A task pinned to a worker that has gone would wait for ever.
            nonlocal polls
            polls += 1
            if polls % 5 == 0 and not self._cluster.ask("hama_alive", gang=self._name):
                raise self._lost()

        self._cluster.wait(futures, check)
        reports = self._cluster.gather(futures)
        # A member whose partner failed returns that as a report, so the cause is raised above.
        if any(isinstance(report, WorkerLost) for report in reports):
            raise self._lost()
        return reports

    def _lost(self) -> WorkerLost:
        return WorkerLost(f"a worker was lost during {self._stage}")
