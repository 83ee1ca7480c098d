"""The plan of any job, as a table or a drawing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hama_ops.engines.drawing import Drawing
from hama_ops.engines.explain import Plan, first_plan
from hama_ops.engines.user_errors import brief
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.programs.dryad import Dag


def explain(job: Matrix | Dag | Plan | Callable[[], object]) -> Plan:
    """Describe what a job would run: its stages, their memory, and the traffic between workers.

    Parameters
    ----------
    job : Matrix, Dag or callable
        A lazy matrix, a Dryad graph, or a function such as ``lambda: hama.pagerank(graph)``.
        A function runs until its first real work, which is described instead.

    Returns
    -------
    Plan

    Raises
    ------
    InputError
        If `job` is a finished result, with nothing left to run.

    Examples
    --------
    >>> A = ws.poisson((30, 30))
    >>> hama.explain(lambda: hama.solve(A, np.ones(900), method="cg")).engine
    'bsp'
    """
    if callable(job):
        function = job
        results: list[Any] = []
        if plan := first_plan(lambda: results.append(function())):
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


def draw(job: Matrix | Dag | Plan | Callable[[], object], vertices: bool = False) -> Drawing:
    """Draw the plan of a job. A notebook shows the drawing inline.

    Parameters
    ----------
    job : Matrix, Dag or callable
        As for `explain`.
    vertices : bool
        Draw a box for each of up to 500 vertices, instead of one for each stage.

    Returns
    -------
    Drawing

    Raises
    ------
    InputError
        If there is nothing left to run, or there are too many vertices.

    Examples
    --------
    >>> A = ws.poisson((30, 30))
    >>> hama.draw(A @ A).write("plan.svg")
    """
    return explain(job).draw(vertices)
