"""Adds the hama-ops catalog to Airflow's menu. Copy this file to your plugins folder."""

from airflow.plugins_manager import AirflowPlugin

from hama_ops.airflow.page import APP, VIEW


class HamaCatalog(AirflowPlugin):
    name = "hama_catalog"
    fastapi_apps = [APP]  # noqa: RUF012
    external_views = [VIEW]  # noqa: RUF012
