"""A matrix's corner as an HTML table, for notebooks."""

from __future__ import annotations

from html import escape

import numpy as np

from hama_ops.linalg.grid import Grid

CORNER = 8


def as_html(title: str, corner: np.ndarray | None, grid: Grid) -> str:
    if corner is None or not corner.size:
        return f"<p>{escape(title)}</p>"
    values = corner.reshape(len(corner), -1)
    rows, columns = (
        list(map(str, range(count))) if labels is None else labels[:count].to_pylist()
        for labels, count in zip(grid.labels, values.shape, strict=True)
    )
    more = ["…"] * (len(columns) < grid.shape[1])
    lines = [_line("", [*columns, *more], "th")] if corner.ndim == 2 else []
    for name, row in zip(rows, values.tolist(), strict=True):
        cells = [f"{value:.6g}" if values.dtype.kind in "fc" else str(value) for value in row]
        lines.append(_line(name, [*cells, *more], "td"))
    if len(rows) < grid.shape[0]:
        lines.append(_line("…", ["…"] * len(columns), "td"))
    return f"<table><caption>{escape(title)}</caption>{''.join(lines)}</table>"


def _line(name: str, cells: list[str], tag: str) -> str:
    rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr><th>{escape(name)}</th>{rest}</tr>"
