"""### Garbage collection

Removes versions that were replaced long enough ago, and what failed jobs left behind, or only lists
them. The current version of a name always stays, and so does whatever a job is reading.

It acts on the whole store, and runs only when you trigger it. **hama_nightly_garbage** does the
same every night.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param

from hama_ops.airflow.operators import HamaGcOperator

# It has no schedule: triggering unpauses a DAG, so asking for a list would start runs that delete.
with DAG(
    "hama_collect_garbage",
    description="Remove old versions, and what failed jobs left behind",
    doc_md=__doc__,
    tags=["hama"],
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
        # The form's values reach `params` only if Airflow's dag_run_conf_overrides_params is on.
        list_only="{{ dag_run.conf.list_only | default(params.list_only) }}",
    )
