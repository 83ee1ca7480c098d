"""Times us and our peers in turn on the same cores, and checks that the answers agree."""

from __future__ import annotations

import gc
import os
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import psutil

import hama_ops as hama
from benchmarks import memory

SETUPS: dict[str, dict[str, Any]] = {"2 processes": {"workers": 2}, "default": {}}
SETTLE_SECONDS = 0.2  # BLAS and OpenMP threads spin for a while after their work

CASES: dict[str, Callable[[Bench], None]] = {}


class Missing(Exception):
    """A peer or an input that this machine lacks. The case is reported as left out."""


class Measured(NamedTuple):
    """One run. A peer in another process measures itself, and returns this for its answer."""

    answer: Any
    seconds: float
    peak: int  # the bytes by which its processes grew


def case(function: Callable[[Bench], None]) -> Callable[[Bench], None]:
    name = function.__name__.replace("_", "-")
    assert name not in CASES, f"two cases are called {name}"
    CASES[name] = function
    return function


def installed(module: str, package: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise Missing(f"{package} is not installed") from None


def versions(packages: str) -> dict[str, str]:
    """Of Python, and of those of the packages that are installed."""
    found = {"Python": platform.python_version()}
    for package in packages.split():
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def machine() -> str:
    model = platform.machine()
    with suppress(OSError):
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        model = " ".join([*names[:1], model])
    return f"{model}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"


@contextmanager
def empty_home() -> Iterator[None]:
    """Keeps a run off the user's own store and cluster."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["HAMA_HOME"] = home
        for name in ("HAMA_STORE", "HAMA_SCHEDULER", "HAMA_LOCKS"):
            os.environ.pop(name, None)
        yield


@dataclass
class Bench:
    repeat: int
    setups: list[str]
    folder: Path  # for plots
    size: float = 1.0  # of the graph of many vertices, over its usual size
    setup: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    def each_setup(self) -> Iterator[dict[str, Any]]:
        """The settings of each kind of cluster in turn."""
        try:
            for setup in self.setups:
                self.setup = setup
                yield SETUPS[setup]
        finally:
            self.setup = ""

    def workspaces(self, **more: Any) -> Iterator[hama.Workspace]:
        for settings in self.each_setup():
            with hama.connect(**settings, **more) as workspace:
                yield workspace

    def twice_on_processes(self, target: float) -> float:
        return target if self.setup == "default" else 2 * target

    def compare(
        self,
        work: str,
        target: float | None,
        ours: Callable[..., Any],
        peers: Mapping[str, Callable[[], Any]],
        check: Callable[[Any, Any], None],
        prepare: Callable[[], tuple[Any, ...]] = tuple,
    ) -> float:
        """Report our time over the fastest peer's, and return our time.

        `ours(*prepare())` must finish its work. `check(our answer, a peer's)` must assert. Only
        `ours` and the peers are timed. A first run of ours warms the compiled code.
        """
        ours(*prepare())
        runs: dict[str, list[Measured]] = {name: [] for name in ("ours", *peers)}

        def timed(function: Callable[..., Any], *arguments: Any) -> Measured:
            most = max((run.peak for side in runs.values() for run in side), default=0)
            return measured(function, *arguments, room=2 * most)

        for last in [False] * (self.repeat - 1) + [True]:
            mine = timed(ours, *prepare())
            runs["ours"].append(mine._replace(answer=None))
            for name, peer in peers.items():
                theirs = timed(peer)
                runs[name].append(theirs._replace(answer=None))
                if last:
                    check(mine.answer, theirs.answer)
                del theirs
            del mine
        self.ratio(work, target, runs)
        return median_seconds(runs["ours"])

    def ratio(self, work: str, target: float | None, runs: dict[str, list[Measured]]) -> None:
        """Report the time of the first side over that of the fastest other."""
        first, *others = map(median_seconds, runs.values())
        sides = {name: summary(side) for name, side in runs.items()}
        detail = ", ".join(_SIDE.format(name, **side) for name, side in sides.items())
        self.figure(work, first / min(others), target, detail, sides=sides)

    def figure(
        self, work: str, value: float, target: float | None, detail: str = "", **more: Any
    ) -> None:
        """Report a figure that should be at most `target`."""
        met = None if target is None else bool(value <= target)
        row = {"work": work, "setup": self.setup, "value": value, "target": target, "met": met}
        self.rows.append({**row, "detail": detail, **more})
        verdict = "" if met is None else f" (target {target:g}: {'met' if met else 'MISSED'})"
        where = f" [{self.setup}]" if self.setup else ""
        print(f"{work}{where}: {value:.3g}{verdict}  {detail}", flush=True)

    def leave_out(self, work: str, why: Missing) -> None:
        self.rows.append({"work": work, "left out": str(why)})
        print(f"{work} is left out: {why}", flush=True)


_SIDE = "{} {median:.3g} s ({least:.3g} to {most:.3g}; +{peak_mb:.0f} MB)"


def median_seconds(runs: Sequence[Measured]) -> float:
    return statistics.median(run.seconds for run in runs)


def summary(runs: Sequence[Measured]) -> dict[str, float]:
    seconds = [run.seconds for run in runs]
    spread = {"median": median_seconds(runs), "least": min(seconds), "most": max(seconds)}
    return {**spread, "runs": len(runs), "peak_mb": max(run.peak for run in runs) / 1e6}


def measured(function: Callable[..., Any], *arguments: Any, room: int = 0) -> Measured:
    gc.collect()
    memory.warm(room)
    time.sleep(SETTLE_SECONDS)
    children = psutil.Process().children(recursive=True)
    grown = memory.growth([os.getpid(), *(child.pid for child in children)])
    start = time.perf_counter()
    answer = function(*arguments)
    seconds = time.perf_counter() - start
    return answer if isinstance(answer, Measured) else Measured(answer, seconds, grown())
