"""What a job is, for the command line and Airflow alike. Nothing heavy loads until one runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args, get_type_hints

Output = Literal["matrix", "table", "any"] | None
Writes = Literal["result", "picture"]
RESULT: Writes = "result"
PICTURE: Writes = "picture"


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any
    help: str
    default: Any  # inspect.Parameter.empty if it must be given
    positional: bool
    writes: Writes | None = None  # if it names a place for a further output


@dataclass(frozen=True)
class Result:
    """What a job made, and the figures for its summary, which must fit JSON."""

    value: Any  # has `save` and `write`; None if there are only figures
    figures: dict[str, Any] = field(default_factory=dict)
    history: Sequence[float] = ()  # the residual at the start, and after each iteration


@dataclass(frozen=True)
class JobDefinition:
    """`function(inputs, operands..., *, settings...)` returns a Result.

    Each parameter after the first is written `Annotated[type, "help"]`, and the docstring is the
    job's help. A parameter that names a further output adds RESULT or PICTURE, and is then checked
    before the job starts. `options` are those for reading its operands' files.
    """

    name: str
    function: Callable[..., Result]
    options: tuple[Parameter, ...]
    output: Output  # the kind of file that its result makes
    example: str

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return parameters_of(self.function)


def parameters_of(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    """The parameters that carry a help text."""
    hints = get_type_hints(function, include_extras=True)
    return tuple(
        Parameter(name, kind, text, given.default, given.kind != given.KEYWORD_ONLY, *writes)
        for name, given in inspect.signature(function).parameters.items()
        if hasattr(hints.get(name), "__metadata__")
        for kind, text, *writes in [get_args(hints[name])]
    )


def _any_file(
    *,
    partitions: Annotated[int | None, "Split into this many partitions."] = None,
    header: Annotated[bool | None, "Whether a table's first row names its columns."] = None,
    header_line: Annotated[int | None, "The line of a table's header, below a title."] = None,
    separator: Annotated[str | None, "What separates a table's columns."] = None,
    decimal: Annotated[str | None, "The decimal mark of a table's numbers."] = None,
    comment: Annotated[str | None, "What starts a comment line in a table, or none."] = None,
    encoding: Annotated[str | None, "The encoding of a text file, if not UTF-8."] = None,
    repeats: Annotated[
        str | None, "How repeated entries or edges combine: sum, max, min, mean or last."
    ] = None,
    on_bad_rows: Annotated[
        str | None, "What a null id or a bad line does: error, the default, or skip."
    ] = None,
) -> None: ...


def _matrix_file(
    *,
    block_size: Annotated[int | None, "The side of a block."] = None,
    layout: Annotated[str | None, "Whether a table is dense or lists entries."] = None,
    row: Annotated[str | None, "The name or number of the column of row ids."] = None,
    column: Annotated[str | None, "The name or number of the column of column ids."] = None,
    value: Annotated[str | None, "The name or number of the values' column, or none."] = None,
    base: Annotated[int | None, "Whether a table of entries counts from 0 or 1."] = None,
    array: Annotated[str | None, "The array to take from an .npz or .mat file."] = None,
    drop_labels: Annotated[bool, "Leave the labels of rows and columns out of results."] = False,
) -> None: ...


def _graph_file(
    *,
    directed: Annotated[bool | None, "Whether an edge leads one way only."] = None,
    source_column: Annotated[str | None, "The name or number of the sources' column."] = None,
    target_column: Annotated[str | None, "The name or number of the targets' column."] = None,
    weight: Annotated[str | None, "The name or number of the weights' column, or none."] = None,
    vertices: Annotated[str | None, "A file of ids, for vertices without edges."] = None,
    bipartite: Annotated[bool | None, "Keep the two ends apart, as user:1 and item:1."] = None,
) -> None: ...


MATRIX_OPTIONS = parameters_of(_any_file) + parameters_of(_matrix_file)
GRAPH_OPTIONS = parameters_of(_any_file) + parameters_of(_graph_file)

JOBS: dict[str, JobDefinition] = {}


def job(
    options: tuple[Parameter, ...], output: Output, example: str
) -> Callable[[Callable[..., Result]], JobDefinition]:
    """Register a function as the job of its name."""

    def register(function: Callable[..., Result]) -> JobDefinition:
        name = function.__name__.rstrip("_").replace("_", "-")
        JOBS[name] = JobDefinition(name, function, options, output, example)
        return JOBS[name]

    return register


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
