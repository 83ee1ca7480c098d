"""Opens a job's operands: files, or `hama://NAME` for what is stored."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hama_ops.engines.rehearsal import rehearsing
from hama_ops.errors import InputError
from hama_ops.jobs.definition import GRAPH_OPTIONS, MATRIX_OPTIONS, Parameter

if TYPE_CHECKING:
    from hama_ops.graph.graph import Graph
    from hama_ops.linalg.matrix import Matrix
    from hama_ops.workspace import Workspace

SCHEME = "hama://"  # as in storage, which loads NumPy: too slow for `hama --help`
NOUNS = {
    "matrix": "a matrix",
    "graph": "a graph",
    "values": "values of a graph's vertices",
    "pairs": "keys and values",
}
SPLITS = ("partitions", "block_size")


class Inputs:
    def __init__(self, workspace: Workspace, options: dict[str, Any]) -> None:
        self.workspace = workspace
        self.options = options
        self.notes: list[str] = []  # how each file was read
        self._matrices: dict[str, Matrix] = {}

    @rehearsing(False)
    def matrix(self, operand: str) -> Matrix:
        if operand not in self._matrices:
            options = self._only(MATRIX_OPTIONS, "a matrix")
            if operand.startswith(SCHEME):
                splits = {name: options[name] for name in SPLITS if name in options}
                matrix = self.workspace.matrix(self.stored(operand, "matrix"), **splits)
            else:
                matrix = self._noted(self.workspace.read_matrix(operand, **options))
            self._matrices[operand] = matrix
        return self._matrices[operand]

    @rehearsing(False)
    def graph(self, operand: str) -> Graph:
        options = self._only(GRAPH_OPTIONS, "a graph")
        if operand.startswith(SCHEME):
            graph = self.stored(operand, "graph")
            if options.get("partitions") == graph.partitions:
                del options["partitions"]
            if options:
                raise InputError(
                    f"{_flag(next(iter(options)))} applies when a graph is read from a file, "
                    f"and {operand} is stored: give it to `hama import`"
                )
            return graph
        for name in ("source_column", "target_column", "weight"):
            if name in options:
                options[name.removesuffix("_column")] = _column(options.pop(name))
        return self._noted(self.workspace.read_graph(operand, **options))

    def stored(self, name: str, kind: str | None = None) -> Any:
        version = self.workspace.context.read(name).version
        if kind and version.kind != kind:
            raise InputError(f"{version.uri} holds {NOUNS[version.kind]}, not {NOUNS[kind]}")
        return self.workspace.load(version.uri)

    def _only(self, allowed: tuple[Parameter, ...], noun: str) -> dict[str, Any]:
        if strange := self.options.keys() - {parameter.name for parameter in allowed}:
            raise InputError(f"{_flag(min(strange))} does not apply to {noun}")
        return dict(self.options)

    def _noted(self, value: Any) -> Any:
        self.notes.append(value.lineage.parameters["read"])
        return value


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _column(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    return int(text) if text.isdecimal() else text.lower() != "none" and text
