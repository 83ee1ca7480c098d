"""An operator for each job of the command line: `hama k-core` is HamaKCoreOperator."""

from __future__ import annotations

import time
import types
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hama_ops.airflow.arguments import convert, small
from hama_ops.airflow.base import JobOperator, Typed, failing_fast
from hama_ops.airflow.docstrings import of_operator
from hama_ops.airflow.hooks import HamaHook
from hama_ops.airflow.triggers import SchedulerLoopTrigger
from hama_ops.errors import InputError, NotConverged, whole_number
from hama_ops.jobs import JOBS, Parameter
from hama_ops.jobs.attempts import Attempt

if TYPE_CHECKING:
    from hama_ops.workspace import Workspace

ROUND_ITERATIONS = Parameter(
    "round_iterations",
    int | None,
    "Give up the task's slot after each round of this many iterations, and go on from the "
    "checkpoint, until it converges or reaches max_iterations. The task is deferred between "
    "rounds, so Airflow needs a triggerer.",
    None,
    False,
)


class _Solve(JobOperator, job="solve"):
    pass


class HamaSolveOperator(_Solve):
    __doc__ = of_operator("HamaSolveOperator", _Solve.job, ROUND_ITERATIONS)
    template_fields: Sequence[str] = (*_Solve.template_fields, "round_iterations")

    def __init__(self, *, round_iterations: int | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.round_iterations = round_iterations

    def run_job(
        self, workspace: Workspace, arguments: dict[str, Any], target: str | None, attempt: Attempt
    ) -> dict[str, Any]:
        """Internal: one round, or the whole solve."""
        step = convert(ROUND_ITERATIONS, self.round_iterations)
        if step is None:
            return super().run_job(workspace, arguments, target, attempt)
        if (most := arguments["max_iterations"]) is None:
            raise InputError("round_iterations needs max_iterations, or the rounds might never end")
        number, earlier = attempt.memory.get("round", 1), attempt.memory.get("seconds", 0)
        limit = min(most, number * whole_number("round_iterations", step, least=1))
        self.log.info("Round %d, up to iteration %d", number, limit)
        started = time.monotonic()
        try:
            summary = super().run_job(
                workspace, arguments | {"max_iterations": limit}, target, attempt
            )
        except NotConverged as error:
            if limit == most or error.result.reason != "iteration limit":
                raise
            self.log.info("Round %d ended at a residual of %.3g", number, error.result.residual)
            attempt.remember(round=number + 1, seconds=earlier + time.monotonic() - started)
            self.defer(trigger=SchedulerLoopTrigger(), method_name="next_round")
        if "rounds" in summary:  # an earlier try has published it, with these totals
            return summary
        totals = {"rounds": number, "seconds": round(earlier + summary["seconds"], 3)}
        if "version" in summary:
            note = workspace.catalog.annotations(summary["output"]).get("run", {})
            workspace.catalog.annotate(summary["output"], "run", note | totals)
        return summary | totals

    def next_round(self, context: Any, event: Any = None) -> dict[str, Any]:
        """Internal: where Airflow resumes the deferred task."""
        return self.execute(context)


class HamaGcOperator(Typed):
    """Remove old versions, and what failed jobs left behind, as `hama gc` does.

    Every parameter is templated. The task returns how many it `removed`, their `bytes`, and how
    many it left `in_use`.

    Parameters
    ----------
    days : float
        Remove a version only if it was replaced at least this long ago.
    keep : int
        How many of each name's newest versions always stay.
    list_only : bool
        Only log what would go.
    hama_conn_id : str, optional
        The connection. By default hama_default, if there is one.
    **kwargs
        Those of Airflow's `BaseOperator`.

    Examples
    --------
    >>> from hama_ops.airflow.operators import HamaGcOperator
    >>> task = HamaGcOperator(task_id="gc", days=30, keep=3)
    """

    template_fields: Sequence[str] = ("days", "keep", "list_only", "hama_conn_id")

    def __init__(
        self,
        *,
        days: float | str = 7,
        keep: int | str = 1,
        list_only: bool | str = False,
        hama_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.days = days
        self.keep = keep
        self.list_only = list_only
        self.hama_conn_id = hama_conn_id

    def execute(self, context: Any) -> dict[str, Any]:
        with failing_fast(), HamaHook(self.hama_conn_id).catalog() as catalog:
            given = {"days": _setting(self, "days", float), "keep": _setting(self, "keep", int)}
            given["dry_run"] = _setting(self, "list_only", bool)
            report = catalog.collect(**{k: v for k, v in given.items() if v is not None})
        for garbage in report.removed:
            self.log.info("%s %s", "Would remove" if report.dry_run else "Removed", asdict(garbage))
        counts = {"removed": len(report.removed), "in_use": len(report.in_use)}
        return small({"store": catalog.url, **given, **counts, "bytes": report.nbytes})


def _setting(operator: Typed, name: str, kind: Any) -> Any:
    return convert(Parameter(name, kind, "", None, False), getattr(operator, name))


def _class_name(job: str) -> str:
    return f"Hama{job.title().replace('-', '').replace('Pagerank', 'PageRank')}Operator"


_JOB_OF = {_class_name(job): job for job in JOBS}
__all__ = ["HamaGcOperator", *_JOB_OF]


def operator_of(job: str) -> type[JobOperator]:
    name = _class_name(job)
    return globals().get(name) or __getattr__(name)


def __getattr__(name: str) -> Any:
    if name not in _JOB_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = types.new_class(
        name, (JobOperator,), {"job": _JOB_OF[name]}, lambda body: body.update(__module__=__name__)
    )
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
