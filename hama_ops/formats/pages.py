"""Small tables for notebooks. Ids and labels are users' text, so every cell is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

CELL_LENGTH = 80


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [_row("th", header)] * bool(header) + [_row("td", row) for row in rows]
    # The classes keep MathJax from reading an id between dollar signs as a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>{escape(caption)}</caption>{''.join(lines)}</table>"
    )


def _row(tag: str, cells: Sequence[Any]) -> str:
    texts = (f"{cell:.6g}" if isinstance(cell, float | complex) else str(cell) for cell in cells)
    short = (text[:CELL_LENGTH] + "…" * (len(text) > CELL_LENGTH) for text in texts)
    return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in short) + "</tr>"
