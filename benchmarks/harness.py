"""Times us and a peer in turn on the same cores, and checks that the answers agree."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import hama_ops as hama

SETUPS: dict[str, dict[str, Any]] = {"2 processes": {"workers": 2}, "default": {}}
SETTLE_SECONDS = 0.2  # BLAS and OpenMP threads spin for a while after their work

CASES: dict[str, Callable[[Bench], None]] = {}


def case(function: Callable[[Bench], None]) -> Callable[[Bench], None]:
    CASES[function.__name__.replace("_", "-")] = function
    return function


@dataclass
class Bench:
    repeat: int
    setups: list[str]
    setup: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)

    def workspaces(self) -> Iterator[hama.Workspace]:
        """Each kind of cluster in turn."""
        for setup in self.setups:
            self.setup = setup
            with hama.connect(**SETUPS[self.setup]) as workspace:
                yield workspace
        self.setup = ""

    def compare(
        self,
        work: str,
        peer_name: str,
        target: float | None,
        *,
        ours: Callable[..., Any],
        peer: Callable[[], Any],
        check: Callable[[Any, Any], None],
        prepare: Callable[[], tuple[Any, ...]] = tuple,
    ) -> None:
        """`ours(*prepare())` must finish its work. `check(our answer, the peer's)` must assert.

        Only `ours` and `peer` are timed. A first run of ours warms the compiled code.
        """
        ours(*prepare())
        our_times, peer_times = [], []
        for _ in range(self.repeat):
            our_answer = peer_answer = None
            our_answer, seconds = timed(ours, *prepare())
            our_times.append(seconds)
            peer_answer, seconds = timed(peer)
            peer_times.append(seconds)
        check(our_answer, peer_answer)
        ratio = statistics.median(our_times) / statistics.median(peer_times)
        detail = f"ours {_spread(our_times)}, {peer_name} {_spread(peer_times)}"
        self.figure(work, ratio, target, detail)

    def figure(
        self, work: str, value: float, target: float | None, detail: str = "", least: bool = False
    ) -> None:
        """Report a figure that should be at most `target`, or at least that if `least`."""
        met = None if target is None else bool(value >= target if least else value <= target)
        row = {"work": work, "setup": self.setup, "value": value, "target": target, "met": met}
        self.rows.append({**row, "detail": detail})
        verdict = "" if met is None else f" (target {target:g}: {'met' if met else 'MISSED'})"
        where = f" [{self.setup}]" if self.setup else ""
        print(f"{work}{where}: {value:.3g}{verdict}  {detail}", flush=True)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    gc.collect()
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    answer = function(*arguments)
    return answer, time.perf_counter() - start


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.3g} s ({min(times):.3g} to {max(times):.3g})"
