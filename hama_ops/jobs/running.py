"""Runs a job from its plain arguments to its output and a small summary."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from hama_ops.engines.dry_run import witness
from hama_ops.errors import HamaError, InputError, without_secrets
from hama_ops.jobs.attempts import Attempt
from hama_ops.jobs.definition import JobDefinition, Result, given
from hama_ops.jobs.details import StageGraph, curve, glimpse
from hama_ops.jobs.inputs import SCHEME, Inputs
from hama_ops.jobs.outputs import check_outputs, protect_input
from hama_ops.settings import log

if TYPE_CHECKING:
    from hama_ops.engines.explain import Plan
    from hama_ops.storage import Version
    from hama_ops.workspace import Workspace

PREVIEW = 10


def run(
    workspace: Workspace,
    job: JobDefinition,
    arguments: Mapping[str, Any],
    output: str | None = None,
    purpose: str = "",
    attempt: Attempt | None = None,
) -> dict[str, Any]:
    """`arguments` has the job's parameters and its options for reading; None means the default.

    Runs with the same `attempt` read the same versions, and together publish each result once.
    """
    started = time.monotonic()
    files = check_outputs(job, arguments, output)
    name = output if output and output.startswith(SCHEME) else None
    if attempt and name and (done := attempt.finished(workspace.catalog, name)):
        return _as_before(workspace, *done)
    graph, version = StageGraph(), None
    with workspace.job(job.name) as running, _following(workspace, graph, attempt):
        inputs, result = _call(workspace, job, arguments, files, attempt, None if name else output)
        value = result.value
        read = {"read": inputs.notes} if inputs.notes else {}
        summary = {"job": job.name, **read, **_size(value), **result.figures}
        if output is None:
            written = _preview(value)
        elif value is None:
            raise InputError(f"{job.name} returned nothing to write to {without_secrets(output)}")
        elif name:
            if attempt:
                attempt.result_notes = _notes(summary, result, graph)
            version = value.save(name, purpose)
            written = _stored(workspace, version)
        else:
            value.write(output)
            written = {"output": without_secrets(output)}
    seconds, report = round(time.monotonic() - started, 3), running.report.to_dict()
    if version:
        notes = _notes({**summary, "seconds": seconds}, result, graph, report=report)
        _annotate(workspace, version, value, notes)
    return {**summary, **written, "seconds": seconds, "report": report}


def plan(workspace: Workspace, job: JobDefinition, arguments: Mapping[str, Any]) -> Plan:
    """What the job would run first, once its inputs are read."""
    from hama_ops.engines.explain import first_plan

    def dry_run() -> None:
        _preview(_call(workspace, job, arguments, files)[1].value)

    files = check_outputs(job, arguments)
    if not (found := first_plan(dry_run)):
        raise InputError(f"{job.name} has nothing to run on these inputs")
    return found


class _Recorded(Inputs):
    """Lists all that a job reads, and gives every try the versions that the first one read."""

    def __init__(
        self,
        workspace: Workspace,
        options: dict[str, Any],
        outputs: Sequence[str],
        attempt: Attempt | None,
        result_file: str | None,
    ) -> None:
        super().__init__(workspace, options)
        self.read: list[str] = []
        self._outputs = outputs
        self._attempt = attempt
        self._unchecked = result_file

    def matrices(self, *operands: str) -> list[Any]:
        """A first operand with both kinds of labels passes some on, so refuse before the work."""
        from hama_ops.formats import check_output

        found = super().matrices(*operands)
        file, self._unchecked = self._unchecked, None
        if file and self.keeps_labels and all(side is not None for side in found[0].grid.labels):
            check_output(file, "matrix", labelled=True)
        return found

    def stored(self, name: str, kind: str | None = None) -> Any:
        if self._attempt:
            name = self._attempt.exact(name, lambda n: self.workspace.context.read(n).version.uri)
        value = super().stored(name, kind)
        self.read += value.lineage.inputs
        log.info("Read %s from the store %s", value.lineage.inputs[0], self.workspace.catalog.url)
        return value

    def opening(self, given: str, files: Sequence[str]) -> None:
        from hama_ops.engines.origin import input_name

        log.info("Opening %s", input_name(given) + f" ({len(files):,} files)" * (len(files) > 1))
        protect_input(self._outputs, given, files)
        self.read.append(input_name(given))


@contextmanager
def _following(workspace: Workspace, graph: StageGraph, attempt: Attempt | None) -> Iterator[None]:
    from hama_ops.engines.saving import gate

    watching = witness.set(graph.add)
    guarding = gate.set(partial(attempt.admit, workspace.catalog) if attempt else None)
    try:
        yield
    finally:
        gate.reset(guarding)
        witness.reset(watching)


def _stored(workspace: Workspace, version: Version) -> dict[str, Any]:
    return {"output": version.uri, "version": version.number, "store": workspace.catalog.url}


def _as_before(workspace: Workspace, version: Version, notes: dict[str, Any]) -> dict[str, Any]:
    from hama_ops.engines.job import JobReport

    # A try that was killed left no report, and an older release's has fewer fields.
    report = JobReport().to_dict() | notes["details"].get("report", {})
    written = _stored(workspace, version)
    return {"seconds": 0.0, **notes["run"], **written, "already_published": True, "report": report}


def _notes(
    summary: dict[str, Any], result: Result, graph: StageGraph, **more: Any
) -> dict[str, Any]:
    from hama_ops.programs.columns import jsonable

    details = {"graph": graph.summary(), "curve": curve(result.history), **more}
    return {"run": jsonable(summary), "details": details}


def _annotate(workspace: Workspace, version: Version, value: Any, notes: dict[str, Any]) -> None:
    """The result is published, so nothing that fails here may fail the job."""
    try:
        with suppress(InputError):  # values that have no order have no top
            notes["details"] |= glimpse(workspace, value, version)
        for key, note in notes.items():
            workspace.catalog.annotate(version.uri, key, note)
    except (HamaError, OSError) as error:
        log.warning("%s is stored without the report of its job: %s", version.uri, error)


def _call(
    workspace: Workspace,
    job: JobDefinition,
    arguments: Mapping[str, Any],
    outputs: Sequence[str],
    attempt: Attempt | None = None,
    result_file: str | None = None,
) -> tuple[Inputs, Result]:
    from hama_ops.engines.origin import on_open

    arguments = given(arguments)
    options = {p.name: arguments.pop(p.name) for p in job.options if p.name in arguments}
    if unknown := arguments.keys() - {parameter.name for parameter in job.parameters}:
        raise InputError(f"{job.name} has no setting {min(unknown)!r}")
    inputs = _Recorded(workspace, options, outputs, attempt, result_file)
    watching = on_open.set(inputs.opening)
    try:
        result = job.function(inputs, **arguments)
    finally:
        on_open.reset(watching)
    if lineage := getattr(result.value, "lineage", None):
        every = dict.fromkeys([*lineage.inputs, *inputs.read])
        result.value.lineage = replace(lineage, inputs=list(every))
    return inputs, replace(result, value=inputs.as_result(result.value))


def _size(value: Any) -> dict[str, Any]:
    import hama_ops as hama

    if isinstance(value, hama.Matrix):
        kind = "sparse" if value.sparse else "dense"
        return {"shape": list(value.shape), "type": kind, "dtype": value.dtype.name}
    if isinstance(value, hama.Graph):
        counts = {"vertices": value.vertex_count, "edges": value.edge_count}
        return {**counts, "directed": value.directed, "weighted": value.weighted}
    return {"vertices": len(value)} if isinstance(value, hama.VertexValues) else {}


def _preview(value: Any) -> dict[str, Any]:
    """Computes a result that goes nowhere, and shows a little of it."""
    import hama_ops as hama
    from hama_ops.programs.columns import jsonable

    if isinstance(value, hama.Pairs):
        return {"first": jsonable(list(islice(value, PREVIEW)))}
    if isinstance(value, hama.VertexValues):
        return {"top": [list(pair) for pair in value.top(PREVIEW)]}
    if isinstance(value, hama.Matrix):
        value = value.persist()
        return {"entries": value.nnz, "first": value.head(PREVIEW).tolist()}
    return {}
