"""### Identity

Every night, links users through the devices that they share, and stores one table of `id`,
`component`, `community`, `rank` and `hops`. A component keeps its label from night to night.

The events are Parquet with the columns `user` and `device`. A scheduled run finds them in the
Airflow variable `hama_identity_events`, and without that takes a sample. The pipeline is
`pipelines/identity.py`, beside this file. This DAG is paused until you turn it on.
"""

from __future__ import annotations

import runpy
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, Param

import hama_ops as hama
from hama_ops.airflow.operators import HamaRunOperator

TABLE = "hama://example/identity"
PIPELINE = Path(__file__).parent / "pipelines" / "identity.py"


def sample() -> object:
    """Households of three users on two devices, a kiosk, and events without a user."""
    import pyarrow as pa  # parsing a DAG should load nothing heavy

    homes = [(user, user // 3 * 2 + k) for user in range(600) for k in range(1 + user % 2)]
    users, devices = zip(*homes, *((user, -1) for user in range(200)), (None, 5), strict=True)
    return pa.table({"user": users, "device": devices})


def link(ws: hama.Workspace, events: str, flagged: list[str] | None, most_links: int) -> object:
    identity = runpy.run_path(str(PIPELINE))["identity"]
    return identity(ws, events.strip() or sample(), flagged or [], TABLE, most_links)


with DAG(
    "hama_identity",
    description="Link users by their devices every night, into one table with lasting labels",
    doc_md=__doc__,
    tags=["hama"],
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "events": Param(
            None,
            type=["string", "null"],
            title="Events",
            description="A Parquet file, folder or pattern. Empty for those of a scheduled run.",
        ),
        "flagged": Param(
            ["user:1"],
            type=["array", "null"],
            items={"type": "string"},
            title="Flagged ids",
            description="One a line, such as user:1. Hops count from the nearest.",
        ),
        "most_links": Param(
            100,
            type="integer",
            minimum=1,
            title="Links, at most",
            description="A user or device with more is left out.",
        ),
    },
):
    HamaRunOperator(
        task_id="link",
        function=link,
        arguments={
            "events": "{{ params.events or var.value.get('hama_identity_events', '') }}",
            "flagged": "{{ params.flagged }}",
            "most_links": "{{ params.most_links }}",
        },
        target=TABLE,
        purpose="nightly identities",
    )
