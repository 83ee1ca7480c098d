"""Waits for a name that something outside Airflow stores."""

import inspect
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseSensorOperator, PokeReturnValue, XComArg

from hama_ops.airflow.arguments import convert
from hama_ops.airflow.base import Typed, failing_fast
from hama_ops.airflow.hooks import HamaHook
from hama_ops.jobs import Parameter

NAME = Parameter("name", str, "Give a stored name.", inspect.Parameter.empty, True)
AFTER = Parameter("after", datetime | None, "", None, False)


class HamaSensor(Typed, BaseSensorOperator):
    """Wait until a name is stored. Its `output` hands that exact version to later tasks.

    Parameters
    ----------
    name : str
        "NAME", "NAME@VERSION" or "hama://NAME".
    after : datetime or str, optional
        Wait for a version published after this time. Without a zone, it is UTC.
    hama_conn_id : str, optional
        The connection. By default hama_default, if there is one.
    **kwargs
        Those of Airflow's `BaseSensorOperator`.

    Examples
    --------
    >>> from hama_ops.airflow.sensors import HamaSensor
    >>> task = HamaSensor(task_id="wait", name="ranks", after="{{ data_interval_start }}")
    """

    template_fields: Sequence[str] = ("name", "after", "hama_conn_id")

    def __init__(
        self,
        *,
        name: str | XComArg,
        after: datetime | str | None = None,
        hama_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.after = after
        self.hama_conn_id = hama_conn_id

    def poke(self, context: Any) -> PokeReturnValue:
        with failing_fast():
            hook = HamaHook(self.hama_conn_id)
            name, after = convert(NAME, self.name, hook.store), convert(AFTER, self.after)
            version = hook.stored(name)
        if not version or (after and version.created <= after.replace(tzinfo=after.tzinfo or UTC)):
            self.log.info("Waiting for %r", name)
            return PokeReturnValue(False)
        found = {
            "job": "wait",
            "output": version.uri,
            "version": version.number,
            "store": hook.store,
        }
        return PokeReturnValue(True, found)
