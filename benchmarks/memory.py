"""Memory before and during a run. It needs only Python, so that any peer can use it."""

from __future__ import annotations

import mmap
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

MOST_WARM = 1 << 30


def warm(size: int) -> None:
    """Use and free some memory, so that every side starts with the same kind of free pages.

    A virtual machine gives its host the pages that lie free for some seconds, and touching one of
    those costs several times as much. The side that ran just after a large release would gain.
    Handing pages back slows whatever runs then, so no more are warmed than will be needed.
    """
    count = min(size, MOST_WARM) // mmap.PAGESIZE + 1
    with mmap.mmap(-1, count * mmap.PAGESIZE, mmap.MAP_PRIVATE) as pages:
        with suppress(AttributeError, OSError):  # only Linux has it, and it only saves time
            pages.madvise(mmap.MADV_HUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(count)


def status(pid: int, field: str) -> int:
    """`VmRSS` for the bytes that a process holds, `VmHWM` for its peak; 0 if Linux cannot say."""
    with suppress(OSError):
        if found := re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) << 10
    return 0


def growth(pids: Iterable[int]) -> Callable[[], int]:
    """Starts to watch. The function then gives the sum of each one's peak over its size now."""
    before = {}
    for pid in pids:
        with suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
            before[pid] = status(pid, "VmRSS")
    return lambda: sum(max(0, status(pid, "VmHWM") - size) for pid, size in before.items())
