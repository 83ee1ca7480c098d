"""On the scheduler: finds workers that cannot reach each other, and does without one of each pair.

Dask's own transfers would be tried for ever on a cut link, so a way round for loops alone would
not bring a job to its end.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

from distributed import Worker

from hama_ops.runtime import internals, ports
from hama_ops.runtime.membership import Membership

PROBES = 32  # at once, from one worker
PROBE_SECONDS = 2 * (ports.QUIET_SECONDS + ports.REACH_SECONDS)
CUT_OFF = "has no link to another worker"

Cut = tuple[str, str]  # a worker, and one that it cannot reach


class CutLinks:
    def __init__(self, members: Membership, leave_out: Callable[[str, str], None]) -> None:
        self._members = members
        self._leave_out = leave_out
        self._one_at_a_time = asyncio.Lock()  # or two gangs might each give up one end of a link

    async def cuts(self) -> list[Cut]:
        """Between any two workers, also those that are left out."""
        return await self._probe(self._members.fit, self._members.fit)

    async def avoid_cuts(self, suspects: Collection[str]) -> list[str]:
        """Leave workers out until the suspects' links are whole. Returns those workers."""
        async with self._one_at_a_time:
            workers = self._members.fit - self._members.unreachable
            for worker in (chosen := fewest_ends(await self._probe(workers, suspects))):
                self._leave_out(worker, CUT_OFF)
        return chosen

    async def _probe(self, workers: set[str], suspects: Collection[str]) -> list[Cut]:
        async def probe_from(worker: str) -> list[Cut]:
            others = sorted((workers if worker in suspects else workers & {*suspects}) - {worker})
            # A worker that does not answer is the watchdog's business.
            with suppress(OSError, RuntimeError):
                async with asyncio.timeout(PROBE_SECONDS * (1 + len(others) // PROBES)):
                    ends = await internals.run_at(
                        self._members.scheduler, worker, _unreached, others
                    )
                    return [(worker, end) for end in ends]
            return []

        found = await asyncio.gather(*map(probe_from, sorted(workers)))
        return [cut for cuts in found for cut in cuts]


async def _unreached(others: list[str], dask_worker: Worker) -> list[str]:
    room = asyncio.Semaphore(PROBES)

    async def probe(other: str) -> bool:
        async with room:
            return await ports.reaches(dask_worker, other)

    reached = await asyncio.gather(*map(probe, others))
    return [other for other, found in zip(others, reached, strict=True) if not found]


def fewest_ends(cuts: Collection[Cut]) -> list[str]:
    """Workers without which the others all reach each other: a greedy vertex cover."""
    chosen = []
    while cuts:
        ends = Counter(worker for cut in cuts for worker in reversed(cut))
        chosen.append(max(ends, key=ends.__getitem__))
        cuts = [cut for cut in cuts if chosen[-1] not in cut]
    return chosen
