"""Which worker a place means, and whether a plan fits the workers' memory."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from dask.utils import format_bytes

from hama_ops.errors import InputError
from hama_ops.runtime.cluster import Cluster, WorkerInfo

USABLE = 0.6  # of a worker's limit: Python, its libraries and transfers need the rest
ROOMY_BYTES = 512 << 20  # for each thread


def placer(
    workers: Sequence[WorkerInfo], shares: Sequence[float] | None = None
) -> Callable[[float], str]:
    """Maps a place to a worker, giving each its share, by default in proportion to its threads."""
    ends = list(accumulate(shares or [worker.threads for worker in workers]))
    return lambda place: workers[bisect_right(ends, place % 1 * ends[-1])].address


def shrink_for(cluster: Cluster) -> int:
    """How many times smaller than usual blocks must be, for the smallest worker.

    It moves in large steps, so that clusters of about the same size give the same bits.
    """
    room = min(USABLE * (w.memory or math.inf) / w.threads for w in cluster.workers())
    return 1 if room >= ROOMY_BYTES else 4 if room >= ROOMY_BYTES / 4 else 16


def room_in(cluster: Cluster) -> float:
    """The bytes that one vertex may take on the smallest worker."""
    return min(USABLE * (worker.memory or math.inf) for worker in cluster.workers())


def require_fit(stage: str, need: int, workers: Sequence[WorkerInfo]) -> None:
    """Refuse a vertex that is too large for a worker even if it runs there alone."""
    limit = min(worker.memory or need / USABLE + 1 for worker in workers)
    if need > USABLE * limit:
        raise InputError(
            f"one vertex of {stage} needs about {format_bytes(need)}, and a worker can give it "
            f"{format_bytes(int(USABLE * limit))} of its limit of {format_bytes(int(limit))}: "
            f"make blocks at least {need / (USABLE * limit):.1f} times smaller with block_size or "
            "partitions, or give the workers more memory"
        )
