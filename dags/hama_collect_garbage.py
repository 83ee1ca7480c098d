"""### Garbage collection

Every night, removes versions that were replaced long enough ago, and what failed jobs left behind.
The current version of a name always stays, and so does whatever a job is reading.

It acts on the whole store, so it is paused until you turn it on.
"""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Param

from hama_ops.airflow.operators import HamaGcOperator

with DAG(
    "hama_collect_garbage",
    description="Remove old versions, and what failed jobs left behind",
    doc_md=__doc__,
    tags=["hama"],
    schedule="0 3 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    params={
        "days": Param(7, type="number", minimum=0, title="Days to keep a replaced version"),
        "keep": Param(1, type="integer", minimum=1, title="Newest versions to keep of each name"),
        "list_only": Param(False, type="boolean", title="Only say what would go"),
    },
):
    HamaGcOperator(
        task_id="collect",
        days="{{ params.days }}",
        keep="{{ params.keep }}",
        list_only="{{ params.list_only }}",
    )
