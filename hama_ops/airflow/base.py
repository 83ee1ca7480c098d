"""What every operator does around its job: connect, show links and progress, retry, and stop."""

from __future__ import annotations

import inspect
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import AssetAlias, BaseOperator, XComArg
from airflow.sdk.exceptions import AirflowFailException

from hama_ops import jobs
from hama_ops.airflow.arguments import convert, reference, small, stamp, with_fields
from hama_ops.airflow.assets import asset
from hama_ops.airflow.connections import require_lasting
from hama_ops.airflow.docstrings import TARGET, of_operator
from hama_ops.airflow.hooks import HamaHook
from hama_ops.airflow.links import DashboardLink, ProgressLink, ResultLink, page_url
from hama_ops.errors import Cancelled, InputError, NotConverged, without_secrets
from hama_ops.jobs.attempts import Attempt
from hama_ops.jobs.inputs import SCHEME
from hama_ops.runtime.progress import Progress, watching

if TYPE_CHECKING:
    from hama_ops.workspace import Workspace

LOG_SECONDS = 5
STATE = "hama"  # our key in the task's state store
DASHBOARD, PROGRESS, RESULT = DashboardLink(), ProgressLink(), ResultLink()


class Killed(BaseException):
    """Airflow asked the task to end. It is no Exception, so that nothing on the way catches it."""


@contextmanager
def failing_fast(job: jobs.JobDefinition | None = None) -> Iterator[None]:
    """Errors that no retry would mend end the task at once, with their one line."""
    try:
        yield
    except (InputError, NotConverged, Cancelled) as error:
        raise AirflowFailException(with_fields(job, str(error)) if job else str(error)) from None


def _in_full(place: str | None) -> str | None:
    """Nobody knows a task's working folder. A slash at the end stays, as it asks for a folder."""
    if not place or "://" in place:
        return place
    return os.path.join(os.getcwd(), os.path.expanduser(place))


class Typed(BaseOperator):
    def render_template(self, content: Any, context: Any, jinja_env: Any = None, *rest: Any) -> Any:
        """A field that is one `{{ expression }}` keeps its type: null is not the text "None"."""
        lone = isinstance(content, str) and re.fullmatch(
            r"\{\{([\w ](?:(?!-?\}\}).)*)\}\}", content
        )
        if not lone:
            return super().render_template(content, context, jinja_env, *rest)
        environment = jinja_env or self.get_template_env()
        value = environment.compile_expression(lone[1], undefined_to_none=False)(context)
        return value if isinstance(value, int | float | list | dict | None) else str(value)


class JobOperator(Typed):
    """Runs one job. A subclass names its `job`, and so takes that job's parameters."""

    job: ClassVar[jobs.JobDefinition]
    template_fields: Sequence[str] = ("target", "purpose", "hama_conn_id")
    operator_extra_links = (DASHBOARD, PROGRESS, RESULT)
    ui_color = "#eef3fb"

    def __init__(
        self,
        *,
        target: str | os.PathLike[str] | XComArg | None = None,
        purpose: str = "",
        hama_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.target = target
        self.purpose = purpose
        self.hama_conn_id = hama_conn_id
        self.urls: dict[str, str] = {}
        self._killed = False
        self._logged = "", 0.0
        literal = isinstance(target, str) and not re.search(r"\{[{%]", target)
        if literal and (name := self._target() or "").startswith(SCHEME) and not self._outlet(name):
            self.outlets = [*self.outlets, asset(name)]

    def __init_subclass__(cls, job: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if job is None:
            return
        cls.job = jobs.JOBS[job]
        parameters = cls.job.parameters + cls.job.options
        defaults = {parameter.name: parameter.default for parameter in parameters}

        def __init__(self: JobOperator, **given: Any) -> None:
            values = {name: given.pop(name, default) for name, default in defaults.items()}
            super(cls, self).__init__(**given)
            for name, value in values.items():
                function = name == "function" and callable(value)
                setattr(self, name, reference(value) if function else value)

        # Airflow reads the signature for default_args, for missing arguments and for `expand`.
        new = inspect.Parameter
        __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                new("self", new.POSITIONAL_OR_KEYWORD),
                *(
                    new(p.name, new.KEYWORD_ONLY, default=p.default, annotation=p.type)
                    for p in parameters
                ),
                new("kwargs", new.VAR_KEYWORD),
            ]
        )
        cls.__init__ = __init__  # type: ignore[method-assign]
        cls.template_fields = (*defaults, *cls.template_fields)
        cls.__doc__ = of_operator(cls.__name__, cls.job)

    def execute(self, context: Any) -> dict[str, Any]:
        with failing_fast(self.job):
            hook = HamaHook(self.hama_conn_id)
            parameters = self.job.parameters + self.job.options
            arguments = {p.name: convert(p, getattr(self, p.name), hook.store) for p in parameters}
            target = self._target()
            if target is None and self.job.name in ("import", "export"):
                raise InputError(f"{self.job.name} needs a target")
            further = {p.name: _in_full(arguments[p.name]) for p in parameters if p.writes}
            arguments |= further
            places = [place for place in (target, *further.values()) if place]
            for place in places:
                require_lasting(place)
            jobs.check_target(self.job, target)
            name = target if target and target.startswith(SCHEME) else None
            attempt = self._attempt(context, hook.store)
            which = {"name": name, "attempt": attempt.key, "since": int(attempt.since)}
            which = which if name else {}
            RESULT.show(context, self._page("result", **which))
            task = {key: str(value) for key, value in attempt.origin.items()}
            PROGRESS.show(context, self._page("progress", **task, **which))
            with self._workspace(context, hook, attempt) as workspace, watching(self._watch):
                summary = self.run_job(workspace, arguments, target, attempt) | {
                    "store": hook.store
                }
                attempt.recall(workspace.catalog)
            for place in places:
                if not place.startswith(SCHEME):
                    self.log.info("Wrote %s", without_secrets(place))
            if target and not name:
                summary["stamp"] = stamp(target)
            self._announce(context, attempt.published, summary)
            return small(summary)

    def run_job(
        self, workspace: Workspace, arguments: dict[str, Any], target: str | None, attempt: Attempt
    ) -> dict[str, Any]:
        """Internal: the work of `execute`, which a subclass may wrap."""
        return jobs.run(workspace, self.job, arguments, target, str(self.purpose or ""), attempt)

    def on_kill(self) -> None:
        # This runs in a signal handler, so it leaves the stopping to the next word of progress.
        self._killed = True

    def _target(self) -> str | None:
        target = convert(TARGET, self.target)
        if target and self.job.name == "import":
            return SCHEME + target.removeprefix(SCHEME)
        return _in_full(target)

    def _page(self, route: str, **query: Any) -> str:
        """Naming a connection needs the right to it, which the default store's pages do not."""
        named = self.hama_conn_id != HamaHook.default_conn_name and self.hama_conn_id
        return page_url(route, **query, connection=named)

    def _attempt(self, context: Any, store: str) -> Attempt:
        """Retries on one store share one. Clearing raises max_tries, and so starts a new one."""
        ti, states = context["ti"], context["task_state_store"]
        state = states.get(STATE, {})
        if (state.get("max_tries"), state.get("store", store)) != (ti.max_tries, store):
            fresh = {"key": uuid.uuid4().hex, "since": time.time(), "memory": {}}
            states.set(STATE, state := {"max_tries": ti.max_tries, "store": store, **fresh})
        origin = {"dag": ti.dag_id, "run": ti.run_id, "task": ti.task_id, "index": ti.map_index}
        key, since, memory = state["key"], state["since"], state["memory"]
        return Attempt(key, since, origin, memory, lambda: states.set(STATE, state))

    @contextmanager
    def _workspace(self, context: Any, hook: HamaHook, attempt: Attempt) -> Iterator[Workspace]:
        from hama_ops.airflow.workspace import TaskWorkspace

        with TaskWorkspace(hook.get_conn().context, attempt) as workspace:
            self.log.info("Running on %r", workspace)
            private = workspace.context.settings.scheduler is None
            url = workspace.dashboard if private else hook.fields.get("dashboard")
            DASHBOARD.show(context, url or workspace.dashboard or "")
            try:
                yield workspace
            finally:
                if private:  # its dashboard ends with it
                    del self.urls[DASHBOARD.name]

    def _watch(self, progress: Progress) -> None:
        if self._killed:
            raise Killed("the task was killed, and its work on the cluster is cancelled")
        if not progress.fraction and not progress.figures:
            return
        now, line = time.monotonic(), progress.stage + " ".join(progress.figures)
        if line != self._logged[0] or now - self._logged[1] >= LOG_SECONDS:
            self._logged = line, now
            told = [f"{name} {value:.7g}" for name, value in progress.figures.items()]
            told += [] if progress.fraction is None else [f"{progress.fraction:.0%} done"]
            self.log.info("%s: %s", progress.stage, ", ".join(told))

    def _announce(self, context: Any, published: list[str], summary: dict[str, Any]) -> None:
        if resumed := summary["report"]["resumed"]:
            self.log.info("Went on from a checkpoint: %s", resumed)
        newest = {}
        for uri in published:
            name, _, number = uri.rpartition("@")
            newest[name] = {"output": uri, "version": int(number), "store": summary["store"]}
            self.log.info("Published %s in the store %s", uri, summary["store"])
            self.urls[RESULT.name] = self._page("object", name=uri)
        # Airflow drops the event of an asset that no DAG declares, unless it comes by an alias.
        # It reads the outlets again after the task, so the alias is added only where it is needed.
        alias, events = AssetAlias(f"{self.dag_id}.{self.task_id}"), context["outlet_events"]
        for name, extra in newest.items():
            if outlet := self._outlet(name):
                events[outlet].extra = extra
                continue
            if alias not in self.outlets:
                self.outlets = [*self.outlets, alias]
            events[alias].add(asset(name), extra)

    def _outlet(self, name: str) -> Any:
        uri = asset(name).uri
        return next((each for each in self.outlets if getattr(each, "uri", None) == uri), None)
