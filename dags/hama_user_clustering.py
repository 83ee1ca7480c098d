"""### User clustering

Groups the users of `hama://example/social` into communities by the Louvain method. It runs by
itself whenever a task publishes that graph, on the very version that was published.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param, get_current_context, task

from hama_ops.airflow import samples
from hama_ops.airflow.assets import asset
from hama_ops.airflow.operators import HamaCommunitiesOperator, HamaRunOperator

GRAPH = asset("example/social")


@task
def announced() -> dict | str:
    """The newest event that started this run, with its version and store. A manual run has none."""
    by_asset = get_current_context()["triggering_asset_events"]
    extras: list[dict] = [event.extra for events in by_asset.values() for event in events]
    newest = max(extras, key=lambda extra: extra.get("version", 0), default={})
    return newest if "store" in newest else newest.get("output", "")


with DAG(
    "hama_user_clustering",
    description="Find the communities of a graph whenever a new version is published",
    doc_md=__doc__,
    tags=["hama"],
    schedule=GRAPH,
    max_active_runs=1,
    is_paused_upon_creation=False,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "resolution": Param(
            1.0,
            type="number",
            exclusiveMinimum=0,
            title="Resolution",
            description="Higher gives smaller communities.",
        ),
        "seed": Param(0, type="integer", minimum=0, title="Seed"),
    },
):
    graph = HamaRunOperator(
        task_id="load",
        function=samples.graph,
        arguments={"source": announced(), "name": GRAPH.name},
    )
    HamaCommunitiesOperator(
        task_id="cluster",
        graph=graph.output,
        resolution="{{ params.resolution }}",
        seed="{{ params.seed }}",
        target="hama://example/communities",
        purpose="communities of users",
    )
