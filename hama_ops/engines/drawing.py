"""Boxes and arrows as Graphviz, Mermaid or SVG. A label stays text in all three."""

from __future__ import annotations

import os
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from hama_ops.errors import InputError

LINE_LENGTH = 36
CHARACTER, LINE, PADDING, GAP, STEP = 7.3, 16, 10, 20, 44  # pixels, for a 12-pixel monospace font
ENDINGS = {".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".svg": "svg"}


def printable(text: str) -> str:
    """The text with control characters spelled out, so that no terminal or parser acts on them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@dataclass(frozen=True)
class Box:
    text: Sequence[str]  # the first is the title
    loop: bool = False

    @property
    def lines(self) -> list[str]:
        return [line for part in self.text for line in textwrap.wrap(printable(part), LINE_LENGTH)]


def stage_box(name: str, vertices: int, loop: bool, cost: str, kernel: str = "") -> Box:
    """A stage of a plan or of a finished job, with its size or its time as `cost`."""
    count = f"{vertices:,} {'vertex' if vertices == 1 else 'vertices'}" if vertices else ""
    return Box([name, ", ".join(filter(None, [count, cost])), kernel], loop)


@dataclass(frozen=True)
class Arrow:
    start: int  # positions among the boxes
    end: int
    label: str = ""


@dataclass(frozen=True, repr=False)
class Drawing:
    """A plan as boxes and arrows, from `draw`. A notebook shows it inline, with nothing installed.

    Attributes
    ----------
    boxes : sequence
        In running order, each with its `text`.
    arrows : sequence
        Each with the positions of its `start` and `end` among the boxes.

    Examples
    --------
    >>> hama.draw(ws.poisson(30)).svg
    '<svg...'
    """

    boxes: Sequence[Box]
    arrows: Sequence[Arrow]

    def __repr__(self) -> str:
        return self.mermaid

    def _repr_svg_(self) -> str:
        return self.svg

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the drawing to a file.

        Parameters
        ----------
        path : str or path
            Its ending chooses the form: .svg, .dot or .gv for Graphviz, or .mmd for Mermaid.

        Raises
        ------
        InputError
            For another ending, or a file that cannot be written.

        Examples
        --------
        >>> hama.draw(ws.poisson(30)).write("plan.mmd")
        """
        file = Path(path)
        if file.suffix.lower() not in ENDINGS:
            raise InputError(f"a drawing's name ends in {', '.join(ENDINGS)}, unlike {file.name!r}")
        try:
            file.write_text(getattr(self, ENDINGS[file.suffix.lower()]) + "\n", "utf-8")
        except OSError as error:
            raise InputError(f"cannot write {os.fspath(path)!r}: {error.strerror}") from error

    @property
    def dot(self) -> str:
        """The drawing in Graphviz's language."""
        lines = ["digraph plan {", "  node [shape=box, style=rounded];"]
        for index, box in enumerate(self.boxes):
            lines.append(f"  n{index} [label={_dot(box.lines)}{', peripheries=2' * box.loop}];")
        for arrow in self.arrows:
            lines.append(f"  n{arrow.start} -> n{arrow.end} [label={_dot([arrow.label])}];")
        return "\n".join([*lines, "}"])

    @property
    def mermaid(self) -> str:
        """The drawing as a Mermaid flowchart."""
        lines = ["flowchart TD"]
        for index, box in enumerate(self.boxes):
            label = _mermaid(box.lines)
            lines.append(f"  n{index}[[{label}]]" if box.loop else f"  n{index}({label})")
        for arrow in self.arrows:
            label = f"|{_mermaid([arrow.label])}|" if arrow.label else ""
            lines.append(f"  n{arrow.start} -->{label} n{arrow.end}")
        return "\n".join(lines)

    @property
    def svg(self) -> str:
        """The drawing as an SVG image."""
        frames = self._frames()
        width = max((x + w for x, _, w, _ in frames), default=0) + GAP
        height = max((y + h for _, y, _, h in frames), default=0) + GAP
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0f}" '
            f'height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}" '
            'font-family="monospace" font-size="12">'
        ]
        parts += [_svg_arrow(frames[a.start], frames[a.end], a.label) for a in self.arrows]
        parts += map(_svg_box, self.boxes, frames)
        return "\n".join([*parts, "</svg>"])

    def _frames(self) -> list[Frame]:
        """Each box one row below its lowest input. An arrow keeps a lane in the rows it passes."""
        levels = [0] * len(self.boxes)
        for arrow in sorted(self.arrows, key=lambda arrow: arrow.end):
            if arrow.start < arrow.end:
                levels[arrow.end] = max(levels[arrow.end], levels[arrow.start] + 1)
        passed = {n for a in self.arrows for n in range(levels[a.start] + 1, levels[a.end])}
        rows: dict[int, list[int]] = defaultdict(list)
        for index, level in enumerate(levels):
            rows[level].append(index)
        widths = [max(map(len, b.lines), default=0) * CHARACTER + 2 * PADDING for b in self.boxes]
        heights = [len(box.lines) * LINE + PADDING for box in self.boxes]
        spans = {level: sum(widths[i] + GAP for i in row) for level, row in rows.items()}
        middle = max((span * (1 + (n in passed)) for n, span in spans.items()), default=0) / 2
        frames, y = {}, float(GAP)
        for level, row in sorted(rows.items()):
            x = GAP + middle - (spans[level] if level in passed else (spans[level] - GAP) / 2)
            for index in row:
                frames[index] = (x, y, widths[index], heights[index])
                x += widths[index] + GAP
            y += max(heights[index] for index in row) + STEP
        return [frames[index] for index in range(len(self.boxes))]


Frame = tuple[float, float, float, float]  # left, top, width, height


def _dot(lines: Sequence[str]) -> str:
    # Graphviz expands backslashes and HTML entities inside quotes.
    safe = (line.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(safe) + '"'


def _mermaid(lines: Sequence[str]) -> str:
    safe = (re.sub(r"[^A-Za-z0-9 ,.-]", lambda c: f"#{ord(c[0])};", line) for line in lines)
    return '"' + "<br>".join(safe) + '"'


def _svg_box(box: Box, frame: Frame) -> str:
    x, y, width, height = frame
    colours = 'fill="#fff4dc" stroke="#b07d12"' if box.loop else 'fill="#eef3fb" stroke="#4a6fa5"'
    texts = "".join(
        f'<text x="{x + width / 2:.0f}" y="{y + LINE * (row + 1) + 1:.0f}" text-anchor="middle" '
        f'fill="#1c2733" font-weight="{"normal" if row else "bold"}">{escape(line)}</text>'
        for row, line in enumerate(box.lines)
    )
    size = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}"'
    return f'<g><rect {size} rx="6" {colours}/>{texts}</g>'


def _svg_arrow(start: Frame, end: Frame, label: str) -> str:
    x0, y0 = round(start[0] + start[2] / 2), round(start[1] + start[3])
    x1, y1 = round(end[0] + end[2] / 2), round(end[1])
    bend = (y0 + y1) // 2
    return (
        f'<g fill="#7a8694"><path d="M{x0} {y0}C{x0} {bend} {x1} {bend} {x1} {y1 - 6}" '
        f'fill="none" stroke="#7a8694"/><path d="M{x1} {y1}l-4 -7h8z"/>'
        f'<text x="{(x0 + x1) // 2 + 6}" y="{bend}">{escape(printable(label))}</text></g>'
    )
