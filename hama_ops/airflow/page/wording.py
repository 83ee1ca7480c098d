"""Sizes, times and links as the pages show them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import pass_context

from hama_ops.storage import Version

SHOWN = 12  # items of a list


def size(version: Version) -> str:
    meta = version.meta
    if version.kind == "matrix" and meta["dimensions"] == 1:
        return f"vector of {meta['rows']:,}"
    if version.kind == "matrix":
        return f"{meta['rows']:,} \N{MULTIPLICATION SIGN} {meta['columns']:,}, {meta['type']}"
    if "matrices" in meta:  # a model
        parts = (replace(version, kind="matrix", meta=each) for each in meta["matrices"].values())
        return "; ".join(map("{} {}".format, meta["matrices"], map(size, parts)))
    return ", ".join(f"{meta[u]:,} {u}" for u in ("vertices", "edges", "pairs") if u in meta)


def maker(version: Version) -> str:
    """A version that was loaded and saved again is a copy of its input."""
    return "copy" if version.lineage.operation == "load" else version.lineage.operation


def figure(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {figure(item)}" for name, item in value.items())
    if isinstance(value, list):
        return "; ".join(map(figure, value[:SHOWN])) + " \N{HORIZONTAL ELLIPSIS}" * bool(
            value[SHOWN:]
        )
    return "none" if value is None else str(value)


def cell(value: Any) -> str:
    """A whole number in a table is often an id, so it gets no commas."""
    return "" if value is None else figure(value) if isinstance(value, float) else str(value)


def duration(seconds: float) -> str:
    if seconds < 0.999:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 600 else f"{seconds / 60:,.0f} min"


def percent(share: float) -> str:
    return f"{min(max(share, 0), 1):.0%}"


def iteration_seconds(curve: Sequence[Sequence[Any]]) -> float | None:
    """Over the last few points of a running job's curve, which begin with seconds and iteration."""
    if len(recent := curve[-5:]) < 2 or recent[-1][1] <= recent[0][1]:
        return None
    return (recent[-1][0] - recent[0][0]) / (recent[-1][1] - recent[0][1])


def moment(time: datetime | str) -> str:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


@pass_context
def link(context: Any, route: str, **query: str) -> str:
    """A relative address that keeps the page's connection."""
    given = {k: v for k, v in {**query, "connection": context["connection"]}.items() if v}
    return f"./{route}{'?' * bool(given)}{urlencode(given)}"


def is_version(text: str) -> bool:
    return re.fullmatch("hama://.*@[0-9]+", text) is not None


def task_link(mark: Mapping[str, Any]) -> str:
    dag, run, task = (quote(str(mark[key]), safe="") for key in ("dag", "run", "task"))
    mapped = f"/mapped/{int(mark['index'])}" if mark["index"] >= 0 else ""
    return f"../dags/{dag}/runs/{run}/tasks/{task}{mapped}"


FILTERS: dict[str, Any] = {
    function.__name__: function
    for function in (
        *(size, maker, figure, cell, duration, percent, iteration_seconds, moment),
        *(link, is_version, task_link),
    )
}
