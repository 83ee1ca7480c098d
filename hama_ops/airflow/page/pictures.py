"""The pages' pictures, as inline SVG that the style sheet colours."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from hama_ops.airflow.page.wording import duration
from hama_ops.engines.drawing import Arrow, Drawing, stage_box
from hama_ops.jobs.details import curve
from hama_ops.storage import Version

SIDE = 320
WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 480, 280, 48, 12, 20, 40


def pattern(version: Version, counts: np.ndarray) -> Markup:
    meta = version.meta
    longest = max(meta["rows"], meta["columns"], 1)
    width, height = (max(24, SIDE * meta[side] // longest) for side in ("columns", "rows"))
    cells = "".join(
        f'<rect x="{j}" y="{i}" width="1" height="1" '
        f'opacity="{0.3 + 0.7 * math.sqrt(counts[i, j] / counts.max()):.2f}"/>'
        for i, j in np.argwhere(counts)
    )
    return Markup(
        f'<svg class="pattern" role="img" aria-label="Sparsity pattern" width="{width}" '
        f'height="{height}" viewBox="0 0 {counts.shape[1]} {counts.shape[0]}" '
        f'preserveAspectRatio="none" shape-rendering="crispEdges">{cells}</svg>'
    )


def convergence(version: Version, details: Mapping[str, Any]) -> Markup:
    """The residual by iteration, on a logarithmic axis. Empty if there is no curve to draw."""
    points = details.get("curve") or curve(version.meta.get("facts", {}).get("history", ()))
    first = 0 if details.get("curve") else 1  # a graph's history begins after one iteration
    return _residuals([(x + first, y) for x, y in points])


def running_convergence(points: Sequence[Sequence[Any]]) -> Markup:
    """From the record of a running job: its points are seconds, iteration and residual."""
    return _residuals([(x, y) for _, x, y in points if y is not None])


def _residuals(points: Sequence[tuple[float, float]]) -> Markup:
    points = [(x, math.log10(y)) for x, y in points if 0 < y < math.inf]
    if len(points) < 2 or points[-1][0] < 1:
        return Markup()
    last = int(points[-1][0])
    low, high = math.floor(min(y for _, y in points)), math.floor(max(y for _, y in points)) + 1

    def at(x: float, y: float) -> tuple[float, float]:
        across = LEFT + (WIDTH - LEFT - RIGHT) * x / last
        return round(across, 1), round(TOP + (HEIGHT - TOP - BOTTOM) * (high - y) / (high - low), 1)

    parts = []
    for power in range(high, low - 1, -math.ceil((high - low) / 6)):
        x, y = at(0, power)
        parts.append(f'<path class="grid" d="M{x} {y}H{WIDTH - RIGHT}"/>')
        parts.append(f'<text x="{x - 6}" y="{y + 4}" text-anchor="end">1e{power}</text>')
    for step in range(0, last + 1, _round_step(last)):
        x, y = at(step, low)
        parts.append(f'<text x="{x}" y="{y + 17}" text-anchor="middle">{step:,}</text>')
    line = " ".join("{},{}".format(*at(*point)) for point in points)
    return Markup(
        f'<svg class="curve" role="img" aria-label="Convergence" viewBox="0 0 {WIDTH} {HEIGHT}">'
        f'{"".join(parts)}<polyline points="{line}"/><text x="{(WIDTH + LEFT) // 2}" '
        f'y="{HEIGHT - 4}" text-anchor="middle">iteration</text></svg>'
    )


def _round_step(last: int) -> int:
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    return next(step for step in steps if last / step <= 6)


def stages(details: Mapping[str, Any]) -> Markup:
    """The job's vertex graph, with a box for each stage. The drawing escapes its labels."""
    graph, timed = details["graph"], details.get("report", {}).get("stages", {})
    boxes = []
    for stage in graph["stages"]:
        name, loop = stage["name"], stage["loop"]
        spent = [timed[task]["seconds"] for task in (name, f"{name}-epoch") if task in timed]
        cost = duration(sum(spent)) if spent else ""
        boxes.append(stage_box(name + " (loop)" * loop, stage["vertices"], loop, cost))
    return Markup(Drawing(boxes, [Arrow(*edge) for edge in graph["edges"]]).svg)
