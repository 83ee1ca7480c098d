"""The pages of the reference, as Markdown: from the docstrings, and from the commands' help."""

from __future__ import annotations

import inspect
import json
import re
from collections import Counter
from itertools import groupby
from typing import Any

import griffe
import typer

import hama_ops as hama
from docs.site import public
from hama_ops.cli import app
from hama_ops.jobs import JOBS

# The title of each page, and the modules whose names it shows. The first page that matches wins.
PAGES = {
    "workspace": ("Workspace", "workspace engines.job runtime"),
    "matrices": ("Matrices", "linalg.matrix."),
    "factorisations": ("Eigenpairs and factorisations", "linalg.direct linalg.eigen"),
    "mining": ("k-means and similarity", "linalg.mining"),
    "solvers": ("Solvers", "linalg"),
    "algorithms": ("Graph algorithms", "graph.algorithms"),
    "graphs": ("Graphs and their results", "graph parallel"),
    "plans": ("Plans", "programs.plans engines.explain engines.drawing"),
    "programs": ("Your own programs", "programs engines"),
    "storage": ("The catalog", "storage"),
    "errors": ("Errors", "errors"),
}
FIRST = ["connect", "Workspace", "Matrix", "solve", "Solution", "eigen", "Graph", "HamaError"]
GIVEN = "The examples take `ws`, `hama`, `np` and `sp` as [given](../start.md#python)."
LONG_FLAG = re.compile(r"--[\w-]+")
SHARED_BY = 5  # an option of this many jobs is listed once, and not under each


def pages() -> dict[str, str]:
    """Each page's text, by its path."""
    things: dict[str, list[Any]] = {page: [] for page in PAGES}
    for thing in sorted(public.package(), key=_order):
        module = thing.__module__.removeprefix("hama_ops.")
        fitting = (
            p for p, (_, starts) in PAGES.items() if module.startswith(tuple(starts.split()))
        )
        things[next(fitting, "workspace")].append(thing)
    texts = {
        page: "\n".join([f"# {PAGES[page][0]}\n\n{GIVEN}\n", *map(_entry, things[page])])
        for page in PAGES
    }
    texts |= {"airflow": _airflow(), "commands": _commands()}
    return {f"reference/{page}.md": text for page, text in texts.items()}


def _order(thing: Any) -> tuple[int, bool, str]:
    name = thing.__name__
    return FIRST.index(name) if name in FIRST else len(FIRST), inspect.isclass(thing), name


def _entry(thing: Any, **options: Any) -> str:
    name = thing.__name__
    options["heading"] = f"hama.{name}" if name in hama.__all__ else name
    if inspect.isclass(thing):
        options["members"] = list(public.members(thing)) or False
        options["inherited_members"] = bool(options["members"])  # or all of them would show
        # Only a class that users build themselves documents its parameters.
        options["merge_init_into_class"] = "\nParameters\n" in (inspect.getdoc(thing) or "")
    return f"::: {thing.__module__}.{name}\n    options: {json.dumps(options)}\n"


def _airflow() -> str:
    head = (
        "# Airflow\n\nThe operators are in `hama_ops.airflow.operators`. One that reads files also "
        "takes the [reading options](commands.md#options-of-many-jobs) of its command, with `_` "
        "for `-`. [Airflow](../airflow.md) has the guide.\n"
    )
    hidden = {"show_docstring_other_parameters": False, "separate_signature": False}
    entries = [_entry(thing, **hidden, show_signature=False) for thing in public.provider()]
    return "\n".join([head, *entries])


class Docstrings(griffe.Extension):
    """Adjusts what mkdocstrings reads from the source."""

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        """Names that share a description stay together, and defaults are left to the signature."""
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.kind.value in ("parameters", "attributes"):
                groups = [
                    list(group) for _, group in groupby(section.value, lambda p: p.description)
                ]
                section.value = [group[0] for group in groups]
                for first, *others in groups:
                    first.name = ", ".join(each.name for each in (first, *others))
                    first.value = None
                    if isinstance(first.annotation, griffe.ExprTuple):  # "int, str or None"
                        first.annotation.implicit = True
                    elif str(first.annotation) == "optional":
                        first.annotation = None

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        """The operators are made from the jobs' definitions, and so have no source to read."""
        for cls in public.provider():
            if cls.__module__ == mod.path and inspect.isclass(cls):
                if cls.__name__ not in mod.members:
                    mod.set_member(cls.__name__, griffe.Class(cls.__name__))
                made = mod[cls.__name__]
                options = {"warn_unknown_params": False}
                made.docstring = griffe.Docstring(
                    cls.__doc__, parent=made, parser="numpy", parser_options=options
                )


def _commands() -> str:
    root = typer.main.get_command(app)
    rows = {
        name: [
            record
            for parameter in command.params
            if (record := parameter.get_help_record(typer.Context(command)))
        ]
        for name, command in sorted(root.commands.items())
    }
    uses = Counter(row for name in JOBS for row in rows[name] if row[0].startswith("-"))
    shared = [row for row, count in uses.items() if count >= SHARED_BY]
    parts = [
        f"# Commands\n\n{_text(root.help)} `hama COMMAND --help` prints the same as this page."
    ]
    for name, own in rows.items():
        command = root.commands[name]
        parts += [f"## hama {name}", _text(inspect.cleandoc(command.help))]
        if command.epilog:
            parts.append(f"```sh\n{command.epilog.removeprefix('Example: ')}\n```")
        common = [row for row in own if row in shared and name in JOBS]
        parts.append(_table([row for row in own if row not in common]))
        if common:
            flags = " ".join(f"`{LONG_FLAG.search(flag)[0]}`" for flag, _ in common)
            parts.append(f"It also takes these [shared options](#options-of-many-jobs): {flags}")
    return "\n\n".join([*parts, "## Options of many jobs", _table(shared)]) + "\n"


def _table(rows: list[tuple[str, str]]) -> str:
    lines = [f"| `{flag}` | {_text(' '.join(text.split()))} |" for flag, text in rows]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *lines]) if rows else ""


def _text(plain: str) -> str:
    """Help is plain text but for its backticks, so Markdown must not read more into it."""
    return re.sub(r"(`[^`]*`)|([\\*_\[\]|])", lambda m: m[1] or f"\\{m[2]}", plain).replace(
        "<", "&lt;"
    )
