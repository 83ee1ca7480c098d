"""Waits for a name that something outside Airflow stores."""

import inspect
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseSensorOperator, PokeReturnValue

from hama_ops.airflow.arguments import convert
from hama_ops.airflow.base import Typed, failing_fast
from hama_ops.airflow.hooks import HamaHook
from hama_ops.jobs import Parameter

NAME = Parameter("name", str, "Give a stored name.", inspect.Parameter.empty, True)
AFTER = Parameter("after", datetime | None, "", None, False)


class HamaSensor(Typed, BaseSensorOperator):
    """Wait until a name is stored. Its summary hands that exact version to later tasks.

    :param name: NAME, NAME@VERSION or hama://NAME.
    :param after: Wait for a version published after this time. Without a zone, it is UTC.
    """

    template_fields: Sequence[str] = ("name", "after", "hama_conn_id")

    def __init__(
        self, *, name: Any, after: Any = None, hama_conn_id: str | None = None, **kwargs: Any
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
