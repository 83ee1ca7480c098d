"""Drives a loop epoch by epoch, through as many gangs as it takes.

Between epochs the driver reports progress, takes a checkpoint if one is due, and forms a new gang
if other workers would be faster. After a lost worker, a new gang starts from the last checkpoint.
"""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, zip_longest
from typing import Any

import dask

from hama_ops.engines.bsp import epochs
from hama_ops.engines.bsp.balance import Balance
from hama_ops.engines.bsp.checkpoints import Checkpoints
from hama_ops.engines.bsp.epochs import Arrival, EpochReport, Orders
from hama_ops.engines.dag import Bound, make
from hama_ops.engines.job import Job
from hama_ops.engines.placement import require_fit
from hama_ops.engines.recovery import Losses
from hama_ops.engines.vertex import Persisted, Recipe, place_of
from hama_ops.errors import WorkerLost
from hama_ops.runtime.cluster import Cluster, Future, WorkerInfo
from hama_ops.runtime.gang import Gang, Work
from hama_ops.runtime.progress import Progress, WorkerPace

EPOCH_SECONDS = 1.0
RESIDENT_SHARE = 0.4  # of a worker's memory; if its partitions take more, they stream from disk
# Dask's defaults count a new kind of task as half a second, and want a thread for 5 seconds of
# work. The running epoch counts as well, so seven tasks ask for one thread.
TASK_SECONDS = 0.5
TASKS_PER_THREAD = 7
PAUSE_SHARE = 0.8  # above it, Dask starts no task
PYTHON_BYTES = 260 * 10**6  # with the libraries and compiled kernels

Ended = tuple[list[Future], list[Any]]  # what each partition kept, and what it told


@dataclass(frozen=True)
class Loop:
    """All that it takes to run a loop. It keeps no result alive, so recipes may hold it."""

    cluster: Cluster
    stage: str
    programs: list[Bound]
    inputs: list[list[Recipe]]
    state_bytes: int = 0


class Driver:
    def __init__(self, loop: Loop, job: Job) -> None:
        self._loop = loop
        self._job = job
        self._cluster = loop.cluster
        self._balance = Balance(len(loop.programs))
        settings = [(program.function, program.arguments) for program in loop.programs]
        self._checkpoints = Checkpoints(loop.cluster, job, loop.stage, settings)
        self._cleanup = ExitStack()
        self._ask_for = self._cleanup.enter_context(loop.cluster.demand())
        self._began = time.monotonic()
        self._held: dict[Recipe, Persisted] = {}
        # What the last gang left for the next: the worker and the state of each partition.
        self._homes: list[str] | None = None
        self._states: list[Persisted] | None = None

    def finish(self) -> Ended:
        losses, doubt, ended = Losses(self._job, restarts=True), False, None
        recipes = list(dict.fromkeys(recipe for given in self._loop.inputs for recipe in given))
        attempts = count()
        try:
            while ended is None:
                try:
                    made = make(self._cluster, recipes, self._loop.stage, doubt)
                    self._held = dict(zip(recipes, made, strict=True))
                    self._checkpoints.find(self._inputs())
                    ended = self._attempt(next(attempts))
                except WorkerLost as error:
                    losses.survive(error, self._checkpoints.mark)
                    doubt, self._homes, self._states = True, None, None
        finally:
            self._cleanup.close()
            self._checkpoints.close(succeeded=ended is not None)
        return ended

    def _inputs(self) -> list[Persisted]:
        return [self._held[recipe] for recipes in self._loop.inputs for recipe in recipes]

    def _attempt(self, attempt: int) -> Ended | None:
        """Run one gang until the loop ends, or until it should move."""
        stage = self._loop.stage
        self._states = self._states or self._checkpoints.states()
        workers = self._cluster.workers()
        homes, self._homes = self._homes or self._balance.first(workers), None
        members = list(dict.fromkeys(homes))
        reports: list[EpochReport] = []
        check = self._cluster.watch(self._job.id)

        def poll() -> None:
            self._job.poll()
            check()

        with Gang(self._cluster, stage, self._job.id, attempt, members, poll) as gang:
            if not gang.form():
                return None  # the next is chosen afresh, and takes over the same states
            results = gang.results(len(homes))
            owners = [members.index(home) for home in homes]
            seconds = dask.config.get("hama.epoch-seconds", EPOCH_SECONDS)
            orders = Orders(stage, owners, seconds, [future.key for future in results])
            work = self._bring(gang, orders, members, workers)
            try:
                while not self._homes:
                    before = reports[0].supersteps if reports else 0
                    reports = gang.epoch(work)
                    self._states = None
                    if not (progress := reports[0].progress):
                        told = {i: value for member in reports for i, value in member.told.items()}
                        return results, [told[index] for index in range(len(homes))]
                    self._ask_for(self._demand([w for w in workers if w.address in members]))
                    gang.show(progress, reports[0].supersteps)
                    progress = replace(progress, workers=_paces(members, reports, before))
                    self._between_epochs(gang, homes, progress, reports)
                    work = [(epochs.advance, ())] * len(members)
            finally:
                self._count(reports)
        return None

    def _demand(self, members: list[WorkerInfo]) -> int:
        """The tasks that stand for the rest of the loop, of which Dask sees only one epoch.

        A loop is expected to run as long again. It asks for up to twice the threads that it uses,
        so the cluster stops growing once further workers would not make it faster.
        """
        threads = sum(member.threads for member in members)
        seconds = int(time.monotonic() - self._began) * threads
        wanted = min(2 * threads, len(self._loop.programs))
        return min(int(seconds / TASK_SECONDS), TASKS_PER_THREAD * wanted)

    def _bring(
        self, gang: Gang, orders: Orders, members: list[str], workers: list[WorkerInfo]
    ) -> list[Work]:
        """The first epoch's work. Partitions that go to disk are sent ahead, one at a time."""
        if new := [recipe for recipe in self._held if recipe.nbytes <= 0]:
            found = self._cluster.sizes([self._held[recipe].future for recipe in new])
            for recipe, size in zip(new, found, strict=True):
                recipe.nbytes = size or 0
        largest = max(sum(recipe.nbytes for recipe in given) for given in self._loop.inputs)
        require_fit(orders.stage, largest, workers)
        limits = {worker.address: worker.memory for worker in workers}
        at_once, ahead = [], []
        for rank, member in enumerate(members):
            mine = [index for index, owner in enumerate(orders.owners) if owner == rank]
            need = sum(r.nbytes for r in {r for index in mine for r in self._loop.inputs[index]})
            state = self._loop.state_bytes * len(mine) / len(orders.owners)
            on_disk = _must_stream(need, state, limits.get(member, 0))
            arrivals = [self._arrival(index, on_disk) for index in mine]
            at_once.append([] if on_disk else arrivals)
            ahead.append([[arrival] for arrival in arrivals if on_disk])
        memory = min(limits.get(member) or orders.memory for member in members)
        orders = replace(orders, cramped=any(ahead), memory=memory)
        for batches in zip_longest(*ahead, fillvalue=[]):
            gang.epoch([_work(epochs.receive, orders, batch) for batch in batches], "spool")
        return [_work(epochs.begin, orders, arrivals) for arrivals in at_once]

    def _arrival(self, index: int, on_disk: bool) -> Arrival:
        inputs = [self._held[recipe].future.key for recipe in self._loop.inputs[index]]
        state = [self._states[index].future.key] if self._states else []
        return Arrival(self._loop.programs[index], inputs, state, on_disk)

    def _between_epochs(
        self, gang: Gang, homes: list[str], progress: Progress, reports: list[EpochReport]
    ) -> None:
        self._job.advance(progress)
        if any(report.state_bytes is None for report in reports):
            return
        park = partial(self._park, gang, len(reports))
        final = reports[0].final
        if final or self._checkpoints.due(sum(report.state_bytes or 0 for report in reports)):
            self._checkpoints.save(self._inputs(), park, final)
        if not final:
            moved = self._balance.better(homes, reports, self._cluster.workers())
            if dask.config.get("hama.restart-every-epoch", False):
                moved = homes
            if moved and (states := park()):
                self._homes, self._states = moved, states
                self._job.report.moves += 1

    def _park(self, gang: Gang, members: int) -> list[Persisted] | None:
        futures = gang.results(len(self._loop.programs))
        work: Work = partial(epochs.park, [future.key for future in futures]), ()
        if not all(gang.epoch([work] * members, "park")):
            return None
        return [
            Persisted("state", self._cluster, future, place_of(index, len(futures)))
            for index, future in enumerate(futures)
        ]

    def _count(self, reports: list[EpochReport]) -> None:
        total = self._job.report
        total.supersteps += max((report.supersteps for report in reports), default=0)
        total.messages += sum(report.messages for report in reports)
        total.bytes_moved += sum(report.bytes_sent for report in reports)


def _paces(members: list[str], reports: list[EpochReport], before: int) -> list[WorkerPace]:
    """`before` is the count of supersteps at the start of the epoch."""
    return [
        WorkerPace(
            address,
            len(report.cpu_seconds),
            report.busy_seconds / max(1, report.supersteps - before),
            sum(report.cpu_seconds) / report.busy_seconds if report.busy_seconds else 1.0,
        )
        for address, report in zip(members, reports, strict=True)
    ]


def _must_stream(inputs: int, state: float, limit: int) -> bool:
    """Whether a worker's inputs must stay on disk, so that the programs' state fits."""
    crowded = state > inputs / 10 and PYTHON_BYTES + inputs + state > PAUSE_SHARE * limit
    return limit > 0 and (inputs > RESIDENT_SHARE * limit or crowded)


def _work(function: Any, orders: Orders, arrivals: list[Arrival]) -> Work:
    needs = [key for arrival in arrivals for key in (*arrival.inputs, *arrival.state)]
    return partial(function, orders, arrivals), needs
