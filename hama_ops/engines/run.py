"""One run of a graph of recipes on Dask, through lost and slow workers.

The whole graph is submitted at once, and the driver holds each result until its consumers have
finished. After a lost worker or a winning backup, the driver drops the stale futures and submits
each recipe that has no future.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence

from hama_ops.engines.job import Job
from hama_ops.engines.placement import placer
from hama_ops.engines.recovery import Gone, Losses
from hama_ops.engines.vertex import Persisted, Recipe, in_order
from hama_ops.errors import WorkerLost
from hama_ops.runtime.cluster import Call, Cluster, Future, Key, new_token, release
from hama_ops.runtime.progress import Progress

CHECK_SECONDS = 0.5  # for stragglers: on a small machine, the driver takes its time from a worker
ALERT_SECONDS = 10.0  # after a backup, more are likely, and the checks come at once
FAILED = "cancelled", "error"


class GraphRun:
    def __init__(self, cluster: Cluster, job: Job, outputs: Sequence[Recipe], label: str) -> None:
        self._cluster = cluster
        self._job = job
        self._outputs = dict.fromkeys(outputs)
        self._label = label
        self._futures: dict[Recipe, Future] = {}
        self._own: set[Recipe] = set()  # recipes whose futures no Persisted shares
        self._pending: dict[Recipe, None] = {}  # submitted and unfinished, inputs first
        self._users: Counter[Recipe] = Counter()  # pending consumers
        self._backups: dict[Recipe, Future] = {}
        self._backed: list[Key] = []
        self._slow: set[str] = set()  # workers that may still be running a task whose backup won
        self._alert_until = 0.0
        self._done: set[Recipe] = set()
        self._rebuilt: list[Persisted] = []  # results of loops that ran again

    def finish(self, doubt: bool) -> list[Future]:
        """The outputs' futures. With `doubt`, resident inputs are checked with the scheduler."""
        losses = Losses(self._job)
        try:
            while True:
                try:
                    self._submit(doubt)
                    self._watch()
                    self._own -= self._outputs.keys()
                    return [self._futures[recipe] for recipe in self._outputs]
                except WorkerLost as error:
                    release(list(self._backups.values()))
                    self._backups.clear()
                    losses.survive(error, len(self._done))
                    doubt = True
        finally:
            release([*self._backups.values(), *(self._futures[recipe] for recipe in self._own)])

    def _drop(self, recipe: Recipe) -> None:
        future = self._futures.pop(recipe)
        if recipe in self._own:
            self._own.remove(recipe)
            future.release()

    def _missing(self, doubt: bool) -> list[Recipe]:
        """What must be submitted for the outputs, inputs first."""
        lost: set[Future] = set()
        sound: set[Future] = set()

        def inputs(recipe: Recipe) -> Sequence[Recipe]:
            held = recipe.holder()
            if held and held.future not in lost and held.future.status not in FAILED:
                self._futures.setdefault(recipe, held.future)
            return () if recipe in self._futures else recipe.inputs or recipe.needs

        while True:  # a lost result may lead to inputs that are lost too
            missing = [r for r in in_order(self._outputs, inputs) if r not in self._futures]
            unchecked = {r: f for r, f in self._futures.items() if doubt and f not in sound}
            if not unchecked:
                return missing
            sizes = self._cluster.sizes(list(unchecked.values()))
            for (recipe, future), size in zip(unchecked.items(), sizes, strict=True):
                if size is None or future.status in FAILED:
                    lost.add(future)
                    self._drop(recipe)
                else:
                    sound.add(future)

    def _submit(self, doubt: bool) -> None:
        missing = self._missing(doubt)
        workers = self._cluster.workers() if missing else []
        if any(recipe.needs for recipe in missing):
            # Oldest first, and with a holder, so that each loop finds its inputs and runs once.
            for recipe in missing:
                if recipe.supply:
                    self._rebuild(recipe)
            missing = self._missing(doubt=False)
        for recipe in missing:
            if recipe.supply:
                self._settle(recipe, recipe.supply())
            elif not recipe.function:
                raise Gone(f"a worker was lost with a result of {recipe.stage}")
        if tasks := [recipe for recipe in missing if recipe.function]:
            worker_at = placer([w for w in workers if w.address not in self._slow] or workers)
            places = [None if r.place is None else worker_at(r.place) for r in tasks]
            for recipe, future in zip(tasks, self._start(tasks, places), strict=True):
                self._settle(recipe, future)
                self._job.report.bytes_read += recipe.reads
        waiting = [*self._pending, *tasks, *self._outputs]
        self._pending = {recipe: None for recipe in waiting if recipe in self._futures}
        self._users = Counter(source for recipe in self._pending for source in recipe.inputs)

    def _rebuild(self, recipe: Recipe) -> None:
        assert recipe.supply
        future = recipe.supply()
        held = recipe.holder() or Persisted(
            recipe.stage, self._cluster, future, recipe.place, 0, recipe
        )
        self._rebuilt.append(held)
        self._settle(recipe, future)

    def _settle(self, recipe: Recipe, future: Future) -> None:
        self._futures[recipe] = future
        if held := recipe.holder():
            held.future = future
        else:
            self._own.add(recipe)

    def _start(self, recipes: list[Recipe], workers: Sequence[str | None]) -> list[Future]:
        token = new_token(self._job.id)
        counts: Counter[str] = Counter()
        keys: dict[Recipe, Key] = {}
        calls: dict[Key, Call] = {}
        for recipe, worker in zip(recipes, workers, strict=True):
            assert recipe.function
            keys[recipe] = key = (f"{recipe.stage}-{token}", counts[recipe.stage])
            counts[recipe.stage] += 1
            needs = [keys.get(source) or self._futures[source].key for source in recipe.inputs]
            function = self._job.with_task_cache(recipe.resumes, recipe.function)
            calls[key] = Call(function, needs, worker, recipe.reads > 0, recipe.cuts)
        return self._cluster.submit(calls, list(calls))

    def _watch(self) -> None:
        checked, first_check = 0, time.monotonic() + CHECK_SECONDS
        check_at, check, waiting = first_check, self._cluster.watch(self._job.id), False
        while True:
            self._collect()
            if not self._pending:
                return
            done = len(self._done)
            if not waiting:  # while it waits for workers, `check` reports the progress
                self._job.advance(Progress(self._label, done / (done + len(self._pending))))
            alert = time.monotonic() < self._alert_until
            due = first_check if alert or done > checked else check_at  # a worker may be idle
            if not self._cluster.embedded and time.monotonic() > due:
                checked, check_at = done, time.monotonic() + CHECK_SECONDS
                waiting = check()
                self._back_up()
            newest = list(self._pending)[-16:]
            awaited = list(self._backups.values()) or [self._futures[r] for r in newest]
            self._cluster.pause(awaited, brief=alert and not self._backups)

    def _collect(self) -> None:
        """Note what has finished, and let go of what nothing waits for."""
        for recipe, backup in list(self._backups.items()):
            if backup.status != "pending" or recipe not in self._pending:
                del self._backups[recipe]
                if backup.status == "finished" and recipe in self._pending:
                    self._commit(recipe, backup)
                else:
                    backup.release()
        for recipe in [r for r in self._pending if self._cluster.finished(self._futures[r])]:
            del self._pending[recipe]
            self._done.add(recipe)
            self._users.subtract(recipe.inputs)
            for source in (recipe, *recipe.inputs):
                unused = self._users[source] <= 0 and source not in self._outputs
                if unused and source in self._futures and source not in self._pending:
                    self._drop(source)

    def _back_up(self) -> None:
        late = self._cluster.ask("stragglers", job=self._job.id, backed=self._backed)
        by_key = {self._futures[recipe].key: recipe for recipe in self._pending} if late else {}
        for key, slow, worker in late:
            self._backed.append(key)
            recipe = by_key.get(key)
            if recipe in self._own and all(source in self._futures for source in recipe.inputs):
                [self._backups[recipe]] = self._start([recipe], [worker])
                self._slow.add(slow)
                self._alert_until = time.monotonic() + ALERT_SECONDS
                self._job.report.backups += 1

    def _commit(self, winner: Recipe, backup: Future) -> None:
        """The backup's result replaces the original's, for all that was waiting for it."""
        stale = {winner}
        for recipe in in_order(
            self._pending, lambda r: [s for s in r.inputs if s in self._pending]
        ):
            if not stale.isdisjoint(recipe.inputs):
                stale.add(recipe)
        if not stale <= self._own:  # a resident result is being rebuilt from the original
            backup.release()
            return
        for recipe in stale:
            self._drop(recipe)
        self._settle(winner, backup)
        self._submit(doubt=False)
