"""Jobs that move data between files and the store. Their output is not optional."""

from typing import Annotated

from hama_ops.errors import InputError
from hama_ops.jobs.definition import GRAPH_OPTIONS, MATRIX_OPTIONS, Result, job
from hama_ops.jobs.inputs import Inputs

EITHER = tuple({option.name: option for option in MATRIX_OPTIONS + GRAPH_OPTIONS}.values())
LABELS = tuple(option for option in MATRIX_OPTIONS if option.name == "drop_labels")


@job(EITHER, None, "hama import edges.csv social --graph")
def import_(
    inputs: Inputs,
    file: Annotated[str, "The file to read."],
    *,
    graph: Annotated[bool, "Read a graph, not a matrix."] = False,
) -> Result:
    """Store a file's matrix or graph under a name."""
    return Result(inputs.graph(file) if graph else inputs.matrix(file))


@job(LABELS, None, "hama export gram gram.mtx")
def export(inputs: Inputs, name: Annotated[str, "A stored name, or NAME@VERSION."]) -> Result:
    """Write a stored matrix, graph or result to a file."""
    value = inputs.stored(name)
    if not hasattr(value, "write"):
        raise InputError(f"{name} is a model, which no file holds: `hama copy` copies it")
    return Result(value)
