"""What a solve waits for between two rounds, while it holds no slot."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urljoin

from airflow.triggers.base import BaseTrigger, TriggerEvent

POLL_SECONDS = 0.5


class SchedulerLoopTrigger(BaseTrigger):
    """Fires once Airflow's scheduler has been through a whole loop.

    The executor reports the exit of a deferred task's process as a success. If the scheduler queues
    the task again before it has read that report, Airflow 3.3 counts the try as failed. Each loop
    reads the reports and then beats, so two new heartbeats enclose a reading, however slow the
    scheduler is.
    """

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        import httpx
        from airflow.executors.base_executor import get_execution_api_server_url

        url = urljoin(get_execution_api_server_url().rstrip("/"), "api/v2/monitor/health")
        beats: set[str] = set()
        try:
            async with httpx.AsyncClient(timeout=60) as client:
                while len(beats) < 3:  # the one found at the start, and two new ones
                    scheduler = (await client.get(url)).raise_for_status().json()["scheduler"]
                    if scheduler["status"] != "healthy":
                        break
                    beats.add(scheduler["latest_scheduler_heartbeat"])
                    await asyncio.sleep(POLL_SECONDS)
        except (httpx.HTTPError, ValueError, KeyError) as error:  # dag.test() has no API server
            self.log.warning("Not waiting for the scheduler, since %s gave %r", url, error)
        yield TriggerEvent(len(beats))
