"""A task uses the store that was meant, or fails."""

import json
import os
import tempfile

import fsspec
import numpy as np
import pytest

import hama_ops as hama
from hama_ops.settings import default_store
from tests.support import missing


@pytest.fixture
def other(monkeypatch, tmp_path):
    """A second store, which is that of the connection `other`."""
    fields = {"conn_type": "hama", "extra": {"store": str(tmp_path / "other")}}
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps(fields))
    with hama.connect(store=tmp_path / "other") as ws:
        yield ws


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "broken",
    [
        "airflow.sdk.api.client.ConnectionOperations.get",
        "airflow.secrets.environment_variables.EnvironmentVariablesBackend.get_conn_value",
    ],
)
def test_a_failing_api_or_secrets_backend_is_retried(run, catalog, monkeypatch, capfd, broken):
    def fail(*_, **__):
        raise ConnectionError("no answer")

    monkeypatch.setattr(broken, fail)
    assert run("probe_save", "failed")["save"].try_number == 2
    assert "cannot tell whether there is a connection 'hama_default'" in capfd.readouterr().out
    assert catalog.names() == []


def test_a_backend_that_fails_once_still_gives_its_connection(airflow, other, monkeypatch):
    from airflow.secrets.environment_variables import EnvironmentVariablesBackend

    from hama_ops.airflow.hooks import HamaHook

    def fail_once(*_, **__):
        monkeypatch.setattr(EnvironmentVariablesBackend, "get_conn_value", working)
        raise ConnectionError("no answer")

    working = EnvironmentVariablesBackend.get_conn_value
    monkeypatch.setenv("AIRFLOW_CONN_HAMA_DEFAULT", os.environ["AIRFLOW_CONN_OTHER"])
    monkeypatch.setattr(EnvironmentVariablesBackend, "get_conn_value", fail_once)
    assert HamaHook().store == other.catalog.url


@pytest.mark.parametrize("extra", ['{"store": "/data",}', '["/data"]'])
def test_a_damaged_extra_is_not_an_empty_one(airflow, monkeypatch, extra):
    from airflow.sdk import Connection

    from hama_ops.airflow.hooks import HamaHook

    found = Connection(conn_id="hama_default", conn_type="hama", extra=extra)
    monkeypatch.setattr(Connection, "get", lambda _: found)
    with pytest.raises(hama.InputError, match="not a JSON object"):
        HamaHook().catalog()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor"),
        ("AIRFLOW__CORE__EXECUTOR", "LocalExecutor,KubernetesExecutor"),
    ],
)
def test_the_default_store_is_only_for_one_lasting_machine(
    airflow, other, monkeypatch, variable, value
):
    from hama_ops.airflow.hooks import HamaHook

    assert HamaHook().store == default_store()
    monkeypatch.setenv(variable, value)
    for use in (HamaHook().catalog, HamaHook().get_conn):
        with pytest.raises(hama.HamaError, match="no store is named"):
            use()
    assert HamaHook("other").store == other.catalog.url


def test_a_task_pod_keeps_nothing_on_its_own_disk(run, monkeypatch, capfd):
    from hama_ops.airflow.hooks import HamaHook

    own = "/hama-ops-test/results"  # on the root file system, and never made
    if not os.path.ismount("/dev/shm"):
        missing("no second file system to stand in for a volume")
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW_IS_K8S_EXECUTOR_POD", "True")
        patch.setenv("HAMA_STORE", own)
        with pytest.raises(hama.InputError, match="would end with this task's pod"):
            HamaHook().catalog()
    # The API server in this process would read the variable too, and look for Kubernetes.
    monkeypatch.setattr("hama_ops.airflow.connections._in_task_pod", lambda: True)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as volume:
        monkeypatch.setenv("HAMA_STORE", volume)
        run("probe_save", "failed", target=f"{own}.npy")
        assert "would end with this task's pod" in capfd.readouterr().out
        assert run("probe_save").summary("save")["store"] == volume


def test_an_output_is_not_looked_for_in_another_store(run, catalog, other, tmp_path, capfd):
    other.matrix(np.zeros((2, 2))).save("m")
    done = run("probe_two_stores", "failed", file=str(tmp_path / "m.npy"))
    assert done.summary("save")["output"] == "hama://m@1"
    failed = {task for (task, _), ti in done.tasks.items() if ti.state == "failed"}
    assert failed == {"export", "from_sensor", "from_function", "wait_there"}
    assert f"hama://m@1 is in the store {catalog.url}" in capfd.readouterr().out
    assert not (tmp_path / "m.npy").exists()


def test_what_stands_for_an_earlier_result(airflow, tmp_path):
    from hama_ops.airflow.arguments import exact

    (link := tmp_path / "link").symlink_to(here := tmp_path / "here")
    event = {"output": "hama://m@1", "version": 1, "store": str(here)}
    nested = {"job": "run", "report": {}, "result": {"all": ["hama://m@1"]}, "store": str(here)}
    assert exact(event, str(link)) == "hama://m@1"
    assert exact(nested | {"result": 7}, "/elsewhere") == 7
    for value in (event, nested):
        with pytest.raises(hama.InputError, match="this task uses /elsewhere"):
            exact(value, "/elsewhere")


@pytest.mark.parametrize("target", ["m.npy", "memory://hama-ops-test/m.npy"])
def test_an_output_file_that_was_written_again_is_refused(run, monkeypatch, tmp_path, target):
    from hama_ops.airflow.arguments import exact

    monkeypatch.chdir(tmp_path)
    file = target if "://" in target else str(tmp_path / target)
    summary = run("probe_save", target=target).summary("save")
    assert exact(summary, "/any/store") == file
    with fsspec.open(file, "wb") as again:
        np.save(again, 2 * np.eye(2))
    with pytest.raises(hama.InputError, match="has changed since the earlier task wrote it"):
        exact(summary, None)
