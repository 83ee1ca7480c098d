"""Runs a job from its plain arguments to its output and a small summary."""

from __future__ import annotations

import time
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from hama_ops.errors import InputError
from hama_ops.jobs.definition import Job, Result, given
from hama_ops.jobs.inputs import SCHEME, Inputs

if TYPE_CHECKING:
    from hama_ops.engines.explain import Plan
    from hama_ops.workspace import Workspace

PREVIEW = 10


def check_target(job: Job, output: str | None) -> None:
    """Refuse an output that could not be written, before a cluster is started."""
    from hama_ops.formats import check_output
    from hama_ops.formats.output import require_writable
    from hama_ops.storage.names import plain_name

    if output is not None and output.startswith(SCHEME):
        plain_name(output)
    elif output is not None and job.output == "any":
        require_writable(output)
    elif output is not None and job.output:
        check_output(output, job.output)


def run(
    workspace: Workspace,
    job: Job,
    arguments: Mapping[str, Any],
    output: str | None = None,
    purpose: str = "",
) -> dict[str, Any]:
    """`arguments` has the job's parameters and its options for reading; None means the default."""
    started = time.monotonic()
    check_target(job, output)
    with workspace.job(job.name) as running:
        inputs, result = _call(workspace, job, arguments)
        value = result.value
        if output is None:
            written = _preview(value)
        elif value is None:
            raise InputError(f"{job.name} returned nothing to write to {output}")
        elif output.startswith(SCHEME):
            version = value.save(output, purpose)
            store = workspace.catalog.url
            written = {"output": version.uri, "version": version.number, "store": store}
        else:
            value.write(output)
            written = {"output": output}
    return {
        "job": job.name,
        **({"read": inputs.notes} if inputs.notes else {}),
        **_size(value),
        **result.figures,
        **written,
        "seconds": round(time.monotonic() - started, 3),
        "report": running.report.to_dict(),
    }


def plan(workspace: Workspace, job: Job, arguments: Mapping[str, Any]) -> Plan:
    """What the job would run first, once its inputs are read."""
    from hama_ops.engines.explain import rehearse

    def rehearsal() -> None:
        _preview(_call(workspace, job, arguments)[1].value)

    if not (found := rehearse(rehearsal)):
        raise InputError(f"{job.name} has nothing to run on these inputs")
    return found


def _call(workspace: Workspace, job: Job, arguments: Mapping[str, Any]) -> tuple[Inputs, Result]:
    arguments = given(arguments)
    options = {p.name: arguments.pop(p.name) for p in job.options if p.name in arguments}
    if unknown := arguments.keys() - {parameter.name for parameter in job.parameters}:
        raise InputError(f"{job.name} has no setting {min(unknown)!r}")
    inputs = Inputs(workspace, options)
    return inputs, job.function(inputs, **arguments)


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
