"""A matrix's corner as an HTML table, for notebooks."""

from __future__ import annotations

from html import escape

import numpy as np

from hama_ops.formats.pages import html_table
from hama_ops.linalg.matrix.grid import Grid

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
    lines = [[name, *row, *more] for name, row in zip(rows, values.tolist(), strict=True)]
    if len(rows) < grid.shape[0]:
        lines.append(["…"] * (len(columns) + 1))
    return html_table(title, ["", *columns, *more] * (corner.ndim == 2), lines)
