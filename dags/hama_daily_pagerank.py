"""### Daily PageRank

Ranks the graph `hama://example/social` every day, starting from the previous ranks. If neither the
graph nor the damping has changed since those, the ranking is skipped.

A file in the form becomes the graph's next version, which also starts **hama_user_clustering**,
unless it is the local file that the current version came from, unchanged. If there is no graph yet,
a sample is stored. This DAG is paused until you turn it on.
"""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from hama_ops.airflow import samples
from hama_ops.airflow.hooks import HamaHook
from hama_ops.airflow.operators import HamaPageRankOperator, HamaRunOperator

GRAPH, RANKS = "hama://example/social", "hama://example/ranks"


@task
def previous_ranks(loaded: dict) -> str:
    hook, context = HamaHook(), get_current_context()
    ranks = hook.stored(RANKS)
    if ranks and hook.made_from(ranks, loaded["result"], damping=context["params"]["damping"]):
        # Airflow logs the exception's reason in a group that the log's page keeps folded.
        context["task"].log.info("Skipping: %s already ranks this graph", ranks.uri)
        raise AirflowSkipException
    return ranks.uri if ranks else ""


with DAG(
    "hama_daily_pagerank",
    description="Rank a graph every day from the previous ranks, unless it has not changed",
    doc_md=__doc__,
    tags=["hama"],
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "graph": Param(
            None,
            type=["string", "null"],
            title="Graph",
            description=f"A file of edges or hama://NAME. Empty for {GRAPH}.",
        ),
        "damping": Param(0.85, type="number", minimum=0, exclusiveMaximum=1, title="Damping"),
    },
):
    graph = HamaRunOperator(
        task_id="load",
        function=samples.graph,
        arguments={"source": "{{ params.graph }}", "name": GRAPH},
    )
    HamaPageRankOperator(
        task_id="rank",
        graph=graph.output,
        start=previous_ranks(graph.output),
        damping="{{ params.damping }}",
        target=RANKS,
        purpose="daily ranks",
    )
