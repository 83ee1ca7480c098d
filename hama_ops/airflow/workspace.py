"""The workspace that a task's job, and so a user's function, is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hama_ops.engines.context import Context
from hama_ops.engines.job import Job
from hama_ops.jobs.attempts import Attempt
from hama_ops.workspace import Workspace


class TaskWorkspace(Workspace):
    """A retry loads the versions that the first try loaded, and jobs say which task runs them."""

    def __init__(self, context: Context, attempt: Attempt) -> None:
        super().__init__(context)
        self._attempt = attempt

    def load(self, name: str, *, missing_ok: bool = False) -> Any:
        if missing_ok and not self.context.holds(name):
            return None
        return super().load(self._attempt.loaded(name, lambda: self.context.read(name).version.uri))

    @contextmanager
    def job(self, name: str) -> Iterator[Job]:
        with super().job(name) as job:
            job.origin = self._attempt.origin
            yield job
