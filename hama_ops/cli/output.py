"""What commands print. Users' names and ids stay text: a terminal never acts on them."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from hama_ops.cli.options import Command
from hama_ops.engines.drawing import printable

# For `--help`. A job has its example in its definition.
EXAMPLES = {
    "shell": "hama shell --workers 4",
    "jobs": "hama jobs --json",
    "ls": "hama ls --store /mnt/team/hama",
    "info": "hama info gram@2",
    "get": "hama get identity u17 u42",
    "rm": "hama rm gram",
    "gc": "hama gc --days 30 --keep 3 --dry-run",
    "copy": "hama copy gram --to /mnt/team/hama",
    "relock": "hama relock --store hbase://db --locks zookeeper://new:2181",
    "up": "hama up --workers 4",
    "status": "hama status --json",
    "down": "hama down",
    "doctor": "hama doctor --store /mnt/team/hama",
    "compile": "hama compile",
}


def add_commands(app: typer.Typer, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(cls=Command, epilog=f"Example: {EXAMPLES[command.__name__]}")(command)


def show(summary: Mapping[str, Any], as_json: bool) -> None:
    """Print a summary as one JSON object, or as a line for each figure."""
    if as_json:
        print(json.dumps(_json_safe(summary), allow_nan=False))
        return
    rows: list[list[Any]] = []
    for name, value in summary.items():
        tall = isinstance(value, list) and value and isinstance(value[0], list | str)
        for line, item in enumerate(value if tall else [value]):
            rows.append(["" if line else name.replace("_", " "), item])
    table(rows)


def table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[printable(_text(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def listing(entries: Sequence[Mapping[str, Any]], *columns: str) -> None:
    """A header, then a row for each entry."""
    table([columns, *([entry[column] for column in columns] for entry in entries)])


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "  ".join(map(_text, value))
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={_text(item)}" for name, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float | complex):
        return f"{value:.6g}"
    return "-" if value is None else str(value)


def _json_safe(value: Any) -> Any:
    """JSON has no infinity, NaN or complex numbers: they become strings."""
    if isinstance(value, Mapping):
        return {name: _json_safe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_safe, value))
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the running stage on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from hama_ops.runtime import progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    stage = TextColumn("{task.description}", markup=False)
    figures = TextColumn("{task.fields[figures]}", markup=False)
    columns = SpinnerColumn(), stage, BarColumn(), TimeElapsedColumn(), figures
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("start", total=1, figures="")

    def update(now: progress.Progress) -> None:
        done = min(now.fraction or 0, 0.999)  # a finished bar would stop the clock
        bar.update(task, description=now.stage, completed=done, figures=_text(now.figures))

    with bar, progress.watching(update):
        yield
