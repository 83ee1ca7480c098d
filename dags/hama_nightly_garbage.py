"""### Nightly garbage collection

Every night, removes versions that were replaced a week ago or more, and what failed jobs left
behind. It acts on the whole store, so it is paused until you turn it on, and then runs at once.

To see first what would go, or to collect once with other limits, trigger **hama_collect_garbage**.
"""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG

from hama_ops.airflow.operators import HamaGcOperator

# It has no form: triggering unpauses a DAG, and the run that it then catches up would ignore one.
with DAG(
    "hama_nightly_garbage",
    description="Every night, remove old versions and what failed jobs left behind",
    doc_md=__doc__,
    tags=["hama"],
    schedule="0 3 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
):
    HamaGcOperator(task_id="collect", days=7, keep=1)
