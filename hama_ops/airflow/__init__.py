"""The Airflow provider. Airflow reads this file at every start, so it imports nothing."""

from importlib.metadata import version
from typing import Any


def provider_info() -> dict[str, Any]:
    return {
        "package-name": "hama-ops",
        "name": "hama-ops",
        "description": "Large matrix and graph jobs on Dask",
        "versions": [version("hama-ops")],
        "connection-types": [
            {
                "connection-type": "hama",
                "hook-name": "hama-ops",
                "hook-class-name": "hama_ops.airflow.hooks.HamaHook",
                "conn-fields": {
                    "store": _field("Store", "A folder, or hbase://HOST:PORT."),
                    "locks": _field("Locks", "zookeeper://HOST:PORT,... HBase needs them."),
                    "tls_folder": _field("TLS folder", "Holds cert.pem and key.pem."),
                    "dashboard": _field("Dashboard", "Its URL, as users' browsers reach it."),
                    "workers": _field(
                        "Workers", "With no scheduler: processes for each task.", "integer"
                    ),
                },
                "ui-field-behaviour": {
                    "hidden-fields": ["login", "password", "port", "schema"],
                    "relabeling": {"host": "Dask scheduler"},
                    "placeholders": {"host": "tls://HOST:8786, or empty to run inside each task"},
                },
            }
        ],
        "extra-links": [
            "hama_ops.airflow.links.DashboardLink",
            "hama_ops.airflow.links.ProgressLink",
            "hama_ops.airflow.links.ResultLink",
        ],
        "asset-uris": [{"schemes": ["hama"], "handler": "hama_ops.airflow.assets.normalized"}],
    }


def _field(label: str, description: str, kind: str = "string") -> dict[str, Any]:
    return {"label": label, "description": description, "schema": {"type": [kind, "null"]}}
