"""An Airflow DAG with a form for each built-in job: hama_pagerank, hama_solve and so on."""

from airflow.sdk import get_parsing_context

from hama_ops.airflow.forms import WITH_FORM, dag_id, form_dag

wanted = get_parsing_context().dag_id  # a task's process needs only its own DAG
for job in WITH_FORM:
    if wanted in (None, dag_id(job)):
        form_dag(job)
