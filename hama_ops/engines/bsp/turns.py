"""Which of a worker's threads runs which partition's next turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress


class Turns:
    """A thread keeps to its own run of partitions, whose data its core has cached. When it is done
    with those, it takes others' from their far end."""

    def __init__(self, partitions: int, threads: int) -> None:
        ends = [partitions * thread // threads for thread in range(threads + 1)]
        self._runs = [range(*ends[thread : thread + 2]) for thread in range(threads)]
        self._waiting: list[deque[int]] = []

    def __len__(self) -> int:
        return sum(map(len, self._waiting))

    def deal(self) -> None:
        """Start a round. It goes backwards, since the partition that ran last is in the cache."""
        self._waiting = list(map(deque, self._runs))
        self._runs = [run[::-1] for run in self._runs]

    def of(self, thread: int) -> Iterator[int]:
        takers: list[Callable[[], int]] = [self._waiting[thread].popleft]
        for take in takers + [waiting.pop for waiting in self._waiting]:
            with suppress(IndexError):
                while True:
                    yield take()
