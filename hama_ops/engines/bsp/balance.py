"""Where a loop's partitions should run, from what the last epochs took.

A worker's pace is the processor time that its partitions got for each second that they ran. A
superstep takes as long as its slowest worker, and a starved worker also delays every message, so
one that would add little is left out altogether, and tried again later.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from hama_ops.engines.bsp.epochs import EpochReport
from hama_ops.engines.bsp.member import TRIAL_SECONDS
from hama_ops.engines.placement import placer
from hama_ops.engines.vertex import place_of
from hama_ops.runtime.cluster import WorkerInfo

GAIN = 0.8  # partitions move only if a superstep should then take at most this share of its time
RETRY_SECONDS = 30.0  # doubled each time that a worker is found slow


class Balance:
    def __init__(self, partitions: int) -> None:
        self._work = [1.0] * partitions
        self._pace: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._patience: dict[str, float] = defaultdict(lambda: RETRY_SECONDS)

    def first(self, workers: Sequence[WorkerInfo]) -> list[str]:
        """The worker of each partition, before anything is measured."""
        return self._dealt(workers, [worker.threads for worker in workers])

    def better(
        self, homes: Sequence[str], reports: Sequence[EpochReport], workers: Sequence[WorkerInfo]
    ) -> list[str] | None:
        """A clearly better worker for each partition, if there is such a choice."""
        members = list(dict.fromkeys(homes))
        if not {worker.address for worker in workers} >= {*members}:
            return self.first(workers)  # one is retiring
        if max(report.busy_seconds for report in reports) < TRIAL_SECONDS:
            return None  # such a loop is waiting for messages
        now = time.monotonic()
        self._pace = {a: p for a, p in self._pace.items() if now < self._retry_at.get(a, 0)}
        for address, report in zip(members, reports, strict=True):
            self._pace[address] = (sum(report.cpu_seconds) + 0.01) / (report.busy_seconds + 0.01)
            mine = [index for index, home in enumerate(homes) if home == address]
            for index, seconds in zip(mine, report.cpu_seconds, strict=True):
                self._work[index] = seconds
        fastest = max(self._pace[address] for address in members)
        pace = {worker.address: self._pace.get(worker.address, fastest) for worker in workers}

        def seconds_for(homes: Sequence[str]) -> float:
            loads: dict[str, list[float]] = defaultdict(list)
            for home, work in zip(homes, self._work, strict=True):
                loads[home].append(work)
            return max(
                max(sum(loads[w.address]) / w.threads, *loads[w.address]) / pace[w.address]
                for w in workers
                if w.address in loads
            )

        everyone = self._dealt(workers, [w.threads * pace[w.address] for w in workers])
        quick = [worker for worker in workers if pace[worker.address] > fastest / 2]
        best = self._dealt(quick, [w.threads * pace[w.address] for w in quick])
        if seconds_for(everyone) < GAIN * seconds_for(best):
            best = everyone
        if seconds_for(best) > GAIN * seconds_for(homes):
            return None
        for address in set(members) - set(best):
            self._retry_at[address] = now + self._patience[address]
            self._patience[address] *= 2
        return best

    def _dealt(self, workers: Sequence[WorkerInfo], shares: Sequence[float]) -> list[str]:
        worker_at, count = placer(workers, shares), len(self._work)
        return [worker_at(place_of(index, count)) for index in range(count)]
