"""The scoreboard as text for a terminal, and as the Markdown of docs/benchmarks.md."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.scoreboard.case import BLAS, COMMUNITIES, LARGE, SMALL
from benchmarks.scoreboard.rows import WORKERS, Record

MARKS = "<!-- scoreboard -->", "<!-- end of scoreboard -->"
COLUMNS = {
    "Large": ("large", "python"),
    "First call": ("large", "first"),
    "Small": ("small", "python"),
    "Command, large": ("large", "command"),
    "Command, small": ("small", "command"),
}


class Target(NamedTuple):
    title: str
    groups: tuple[str, ...]
    means: tuple[float, float] | None  # on the default cluster, and on processes
    worst: tuple[float, float]


TARGETS = [
    Target("Large", (LARGE, COMMUNITIES), (0.5, 0.7), (1, 1.3)),
    Target("One BLAS or LAPACK call", (BLAS,), None, (1.15, 1.15)),
    Target("Communities", (COMMUNITIES,), None, (0.3, 0.3)),
    Target("Small", (SMALL,), (1.5, 1.5), (3, 3)),
]


def _has(record: Record, *words: str) -> bool:
    return set(words) <= set(record["name"].split("/")[2:])


def _figure(value: float) -> str:
    return f"{value:.{max(0, 1 - math.floor(math.log10(value)))}f}"


def _time(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 0.1 else f"{_figure(1000 * seconds)} ms"


def line(record: Record) -> str:
    """The ratio, both times, and what a reader must know to trust them."""
    text = f"{_figure(record['ratio']) if 'ratio' in record else '':>6}  {record['name']:<55}"
    if "ratio" in record:
        text += (
            f" {_time(record['seconds'])} against {record['peer']} {_time(record['peer seconds'])}"
        )
        text += f" and a round of {_time(record['round'])}" if record["round"] else ""
    if "cpu" in record:
        text += "; CPU {} and {}".format(*(_time(max(cpu, 1e-6)) for cpu in record["cpu"]))
    for peer, why in record.get("left out", {}).items():
        text += f"; without {peer} ({why[:60]})"
    return text + (f"  BROKEN: {record['broken']}" if "broken" in record else "")


def worst_first(records: list[Record]) -> str:
    ranked = sorted(records, key=lambda record: ("broken" not in record, -record.get("ratio", 0)))
    return "\n".join(map(line, ranked))


def _table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines)
    )


def summary(records: list[Record]) -> str:
    """The geometric mean and the worst of each target's rows."""

    def cell(chosen: list[Record]) -> str:
        sides = ([r["ratio"] for r in chosen if _has(r, setup)] for setup in WORKERS)
        figures = (f"{_figure(geometric_mean(s))}, {_figure(max(s))}" if s else "" for s in sides)
        return "<br>".join(figures) if chosen else ""

    lines = []
    for target in TARGETS:
        mine = [r for r in records if r["group"] in target.groups and "ratio" in r]
        means = [f"{mean:g}" for mean in target.means] if target.means else ["any"] * 2
        goal = "<br>".join(
            f"{mean}, {most:g}" for mean, most in zip(means, target.worst, strict=True)
        )
        routes = ([r for r in mine if _has(r, route)] for route in ("python", "first", "command"))
        lines.append([target.title, goal, *map(cell, [mine, *routes])])
    return _table(
        ["Geometric mean, worst", "Target", "All", "Python", "First call", "Command"], lines
    )


def _ratio(record: Record | None) -> str:
    if record is None:
        return "-"
    if "broken" in record:
        return "**failed**"
    side = list(WORKERS).index(record["name"].rpartition("/")[2])
    most = min(target.worst[side] for target in TARGETS if record["group"] in target.groups)
    return f"**{_figure(record['ratio'])}**" if record["ratio"] > most else _figure(record["ratio"])


def by_job(records: list[Record]) -> str:
    """A line for each job, the worst large one first. A cell has a figure for each shape."""
    named = {record["name"]: record for record in records}
    shapes: dict[str, dict[str, None]] = {}
    for name in named:
        job, shape, *_ = name.split("/")
        shapes.setdefault(job, {})[shape] = None

    def rows(job: str, *way: str) -> list[Record | None]:
        return [named.get("/".join([job, shape, *way])) for shape in shapes[job]]

    def large(job: str) -> list[Record | None]:
        both = (rows(job, "large", route, "default") for route in ("python", "first"))
        return [warm or first for warm, first in zip(*both, strict=True)]

    def cells(job: str) -> Iterator[str]:
        yield f"`{job}`"
        peers = (
            f" ({r['peer']}, {_time(r['peer seconds'])})" if r and "peer" in r else ""
            for r in large(job)
        )
        yield ", ".join(shape + peer for shape, peer in zip(shapes[job], peers, strict=True))
        for way in COLUMNS.values():
            sides = [rows(job, *way, setup) for setup in WORKERS]
            yield "<br>".join(", ".join(map(_ratio, side)) for side in sides) * any(map(any, sides))

    order = sorted(
        shapes, key=lambda job: -max(r.get("ratio", math.inf) if r else 0 for r in large(job))
    )
    return _table(
        ["Job", "Shapes, with the large one's peer", *COLUMNS], [list(cells(job)) for job in order]
    )


def markdown(records: list[Record]) -> str:
    machines = dict.fromkeys(record["machine"] for record in records)
    return "\n\n".join(
        [summary(records), by_job(records), *(f"Measured on {m}." for m in machines)]
    )


def paste(text: str, page: Path) -> None:
    """In place of what lies between the page's two marks."""
    between = re.compile(f"(?<={MARKS[0]}).*(?={MARKS[1]})", re.DOTALL)
    new, found = between.subn(lambda _: f"\n\n{text}\n\n", page.read_text())
    assert found, f"{page} lacks the scoreboard's marks"
    page.write_text(new)
