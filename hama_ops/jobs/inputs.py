"""Opens a job's operands: files, or `hama://NAME` for what is stored."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from hama_ops.engines.dry_run import preparing
from hama_ops.errors import InputError
from hama_ops.jobs.definition import GRAPH_OPTIONS, MATRIX_OPTIONS, Parameter
from hama_ops.settings import log

if TYPE_CHECKING:
    from hama_ops.graph.graph import Graph
    from hama_ops.linalg.matrix.matrix import Matrix
    from hama_ops.workspace import Workspace

SCHEME = "hama://"  # as in storage, which loads NumPy: too slow for `hama --help`
NOUNS = {
    "matrix": "a matrix",
    "graph": "a graph",
    "values": "values of a graph's vertices",
    "pairs": "keys and values",
    "svd": "the model of an SVD",
    "kmeans": "the model of k-means",
}
SPLITS = ("partitions", "block_size")
COLUMNS = ("source_column", "target_column", "weight", "row", "column", "value")


class Inputs:
    def __init__(self, workspace: Workspace, options: dict[str, Any]) -> None:
        self.workspace = workspace
        self.options = dict(options)
        self.keeps_labels = not self.options.pop("drop_labels", False)
        self.notes: list[str] = []  # how each file was read
        self._matrices: dict[str, Matrix] = {}

    def matrix(self, operand: str) -> Matrix:
        return self.matrices(operand)[0]

    @preparing()
    def matrices(self, *operands: str) -> list[Matrix]:
        """Each file takes the options that apply to it. One that applies to none is refused."""
        from hama_ops.formats.sources import UnusedOption

        waiting = [operand for operand in dict.fromkeys(operands) if operand not in self._matrices]
        files = sum(not operand.startswith(SCHEME) for operand in waiting)
        refusals = Counter[str]()
        for operand in waiting:
            options = self._only(MATRIX_OPTIONS, "a matrix")
            while operand not in self._matrices:
                try:
                    self._matrices[operand] = self._matrix(operand, options)
                except UnusedOption as error:
                    refusals[error.option] += 1
                    if refusals[error.option] == files:
                        raise
                    del options[error.option]
        return [self._matrices[operand] for operand in operands]

    def _matrix(self, operand: str, options: dict[str, Any]) -> Matrix:
        if not operand.startswith(SCHEME):
            return self._noted(self.workspace.read_matrix(operand, **options))
        splits = {name: options[name] for name in SPLITS if name in options}
        return self.workspace.matrix(self.stored(operand, "matrix"), **splits)

    @preparing()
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
        return self._noted(self.workspace.read_graph(operand, **options))

    def stored(self, name: str, kind: str | None = None) -> Any:
        return self.workspace.load(stored_uri(self.workspace, name, kind))

    def as_result(self, value: Any) -> Any:
        """Labels go only from results, since operands are matched by them."""
        if self.keeps_labels or not hasattr(value, "with_labels"):
            return value
        plain = value.with_labels(None, None)
        plain.lineage = value.lineage
        return plain

    def _only(self, allowed: tuple[Parameter, ...], noun: str) -> dict[str, Any]:
        if strange := self.options.keys() - {parameter.name for parameter in allowed}:
            raise InputError(f"{_flag(min(strange))} does not apply to {noun}")
        options = dict(self.options)
        if "header_line" in options:
            options["header"] = options.pop("header_line")
        for name in options.keys() & COLUMNS:
            options[name.removesuffix("_column")] = _column(options.pop(name))
        return options

    def _noted(self, value: Any) -> Any:
        self.notes.append(value.lineage.parameters["read"])
        log.info("Read %s", self.notes[-1])
        return value


def stored_uri(workspace: Workspace, name: str, kind: str | None) -> str:
    """The exact version that a name stands for, which must be of this kind if one is given."""
    version = workspace.context.read(name).version
    if kind and version.kind != kind:
        raise InputError(f"{version.uri} holds {NOUNS[version.kind]}, not {NOUNS[kind]}")
    return version.uri


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _column(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    return int(text) if text.isdecimal() else text.lower() != "none" and text
