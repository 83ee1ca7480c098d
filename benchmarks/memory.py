"""By how much processes grow at their peak. It needs only Python, so that any peer can use it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path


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
