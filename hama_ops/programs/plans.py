"""The plan of any job, as a table or a drawing."""

from __future__ import annotations

from typing import Any

from hama_ops.engines.drawing import Drawing
from hama_ops.engines.explain import Plan, first_plan
from hama_ops.engines.user_errors import brief
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.programs.dryad import Dag


def explain(job: Any) -> Plan:
    """The plan of a lazy Matrix, a Dag, or a function such as `lambda: hama.pagerank(graph)`.

    A function runs until its first real work, which is described instead.
    """
    if callable(job):
        results: list[Any] = []
        if plan := first_plan(lambda: results.append(job())):
            return plan
        [job] = results
    if isinstance(job, Plan):
        return job
    if isinstance(job, Dag):
        return job.explain()
    if isinstance(job, Matrix):
        return Plan(list(job.grid.blocks.values()), job.context.cluster.workers())
    raise InputError(
        f"{brief(job)} has nothing left to run: pass a function, as in explain(lambda: job(...))"
    )


def draw(job: Any, vertices: bool = False) -> Drawing:
    """`explain(job)` with a box for each stage, or for each vertex."""
    return explain(job).draw(vertices)
