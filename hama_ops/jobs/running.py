"""Runs a job from its plain arguments to its output and a small summary."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hama_ops.errors import InputError
from hama_ops.jobs.definition import Job, given
from hama_ops.jobs.inputs import SCHEME, Inputs

if TYPE_CHECKING:
    from hama_ops.workspace import Workspace

PREVIEW = 10


def check_target(job: Job, output: str | None) -> None:
    """Refuse an output that could not be written, before a cluster is started."""
    from hama_ops.formats import check_output
    from hama_ops.storage.names import plain_name

    if output is not None and output.startswith(SCHEME):
        plain_name(output)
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
    arguments = given(arguments)
    options = {p.name: arguments.pop(p.name) for p in job.options if p.name in arguments}
    if unknown := arguments.keys() - {parameter.name for parameter in job.parameters}:
        raise InputError(f"{job.name} has no setting {min(unknown)!r}")
    inputs = Inputs(workspace, options)
    result = job.function(inputs, **arguments)
    summary = {"job": job.name, **({"read": inputs.notes} if inputs.notes else {})}
    value, written = result.value, {}
    if output is None or value is None:
        written = _preview(value)
    elif output.startswith(SCHEME):
        version = value.save(output, purpose)
        written = {"output": version.uri, "version": version.number, "store": workspace.catalog.url}
    else:
        value.write(output)
        written = {"output": output}
    seconds = round(time.monotonic() - started, 3)
    return {**summary, **_size(value), **result.figures, **written, "seconds": seconds}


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

    if isinstance(value, hama.VertexValues):
        return {"top": [list(pair) for pair in value.top(PREVIEW)]}
    if isinstance(value, hama.Matrix):
        value = value.persist()
        return {"entries": value.nnz, "first": value.head(PREVIEW).tolist()}
    return {}
