"""How often a side runs, and which of its runs count."""

from __future__ import annotations

import gc
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import hama_ops as hama
from benchmarks import memory
from benchmarks.harness import Measured

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 300  # of a row, or of a peer
WARM_BYTES = 1 << 29
SETTLE_SECONDS = 0.1  # BLAS and OpenMP threads spin for a while after their work


class Timed(NamedTuple):
    answer: Any
    seconds: float  # the median, or the lower of two
    cpu: float  # the same of this process's CPU time, which other work on the machine hardly moves
    wall: float  # as `seconds`, but with the start of a peer that times itself


class Effort(NamedTuple):
    """Runs go on until there are `runs`, or there are `least` and they have taken `seconds`."""

    runs: int
    seconds: float
    settle: bool = True
    least: int = 1


ONCE, PROCESS = Effort(1, 0), Effort(1, 0, settle=False)
SMALL_EFFORT, LARGE_EFFORT = Effort(9, 0.4, settle=False, least=3), Effort(5, 0.6)


def timed(
    work: Callable[..., Any],
    effort: Effort,
    prepare: Callable[[], tuple[Any, ...]] = tuple,
    kernels: Callable[[], float] = float,
    hopeless: float = float("inf"),
) -> Timed:
    """Times `work(*prepare())`. A run in which `kernels()` grew by a twentieth of it is done again.

    It stops early once every run has taken over `hopeless` seconds.
    """
    runs: list[tuple[float, float, float]] = []
    if effort.settle:
        gc.collect()
        memory.warm(WARM_BYTES)
        time.sleep(SETTLE_SECONDS)
    while True:
        given, before = prepare(), kernels()
        cpu, start = time.process_time(), time.perf_counter()
        answer = work(*given)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu
        answer, seconds = answer[:2] if isinstance(answer, Measured) else (answer, wall)
        if kernels() - before <= wall / 20:
            runs.append((seconds, cpu, wall))
            spent = sum(run[2] for run in runs)
            enough = spent >= effort.seconds and len(runs) >= effort.least
            if len(runs) == effort.runs or enough or min(runs)[0] > hopeless:
                return Timed(answer, *map(statistics.median_low, zip(*runs, strict=True)))
        del answer, given


def kernel_seconds() -> float:
    """A generous guess at what this process has spent on loading and compiling kernels."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("hama_ops.")]
    values = (value for module in modules for value in list(vars(module).values()))
    kernels = [value for value in values if type(value).__name__ == "CPUDispatcher"]
    return sum(0.01 * len(k.overloads) + 10 * k.stats.cache_misses.total() for k in kernels)


def kernels_on_disk() -> float:
    """When the latest was compiled."""
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(hama.__file__).parent)
    return max((path.stat().st_mtime for path in folder.rglob("*.nbc")), default=0)


def python(*arguments: Any) -> str:
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if ended.returncode:
        raise RuntimeError(ended.stderr.strip().rpartition("\n")[2] or f"status {ended.returncode}")
    return ended.stdout


@contextmanager
def time_limit() -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError(f"it took over {LIMIT_SECONDS} s")

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(LIMIT_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
