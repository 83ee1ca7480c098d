"""What operators promise about retries, versions, templates and connections."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.jobs import JOBS
from hama_ops.stack.processes import free_ports
from hama_ops.storage import Draft, parse_name

A = np.array([[4.0, 1, 0], [1, 4, 1], [0, 1, 4]])
B = np.array([1.0, 2, 3])


@pytest.fixture
def stored(catalog):
    with hama.connect() as ws:
        ws.matrix(A).save("a")
        ws.matrix(B).save("b")
        yield ws


class Crash(BaseException):
    pass


def crash_once(monkeypatch, name, published=True, meanwhile=lambda: None):
    """End the first try at the very moment before or after it publishes a name."""
    publish = Draft.publish

    def crashing(draft, **fields):
        if draft.name != name:
            return publish(draft, **fields)
        monkeypatch.setattr(Draft, "publish", publish)
        if published:
            publish(draft, **fields)
        meanwhile()
        raise Crash

    monkeypatch.setattr(Draft, "publish", crashing)


def test_the_provider_is_found_with_its_form(airflow):
    from airflow.providers_manager import ProvidersManager

    manager = ProvidersManager()
    assert "hama-ops" in manager.providers
    assert {"extra__hama__store", "extra__hama__locks"} <= manager.connection_form_widgets.keys()


def test_every_job_has_an_operator_that_airflow_can_store(airflow):
    from airflow.sdk import DAG, BaseOperator
    from airflow.serialization.serialized_objects import DagSerialization

    from hama_ops.airflow import operators

    classes = [getattr(operators, name) for name in operators.__all__ if name != "HamaGcOperator"]
    assert [kind.job for kind in classes] == list(JOBS.values())
    taken = set(dir(BaseOperator(task_id="plain")))
    with DAG("all") as dag:
        for kind in classes:
            names = {parameter.name for parameter in kind.job.parameters + kind.job.options}
            assert names <= set(kind.template_fields) - taken
            kind(task_id=kind.job.name, **dict.fromkeys(names, "{{ ds }}"))
    assert len(DagSerialization.from_dict(DagSerialization.to_dict(dag)).tasks) == len(JOBS)


def test_mistakes_in_a_dag_show_when_it_is_parsed(airflow):
    from hama_ops.airflow.operators import HamaMultiplyOperator, HamaRunOperator

    with pytest.raises(TypeError, match="missing keyword argument 'b'"):
        HamaMultiplyOperator(task_id="t", a="a.npy")
    with pytest.raises(TypeError, match="metod"):
        HamaMultiplyOperator(task_id="t", a="a.npy", b="b.npy", metod="block")
    with pytest.raises(hama.InputError, match="versions never change"):
        HamaMultiplyOperator(task_id="t", a="a.npy", b="b.npy", target="hama://c@2")
    with pytest.raises(hama.InputError, match="top level"):
        HamaRunOperator(task_id="t", function=lambda ws: 1)


@given(st.text("ab/?#@:%[ é.2", min_size=1, max_size=8))
@example("a/")
@example("u:p@h")
@example("a%20b")
def test_each_name_has_an_asset_of_its_own(airflow, name):
    from urllib.parse import unquote

    from hama_ops.airflow.assets import asset

    try:
        assume(parse_name(name) == (name, None))
    except hama.InputError:
        assume(False)
    uri = asset(name).uri
    assert unquote(uri) == f"hama://{name}"
    assert not urlsplit(uri).fragment


def test_a_plain_asset_is_the_same_one_and_names_no_version(airflow):
    from airflow.sdk import Asset

    from hama_ops.airflow.assets import asset

    for name in ("social", "team/My graph"):
        assert Asset(f"hama://{name}") == asset(name)
    with pytest.raises(ValueError, match="versions never change"):
        Asset("hama://social@3")


@pytest.mark.parametrize(
    ("conf", "reason"),
    [
        ({"a": "hama://absent"}, "nothing is stored as 'absent'"),
        ({"rtol": "tiny"}, "rtol cannot be 'tiny'"),
        ({"limit": 1}, "cg stopped after 1 iteration"),
        ({"limit": 2, "round": 1}, "cg stopped after 2 iterations"),
    ],
)
def test_what_no_retry_would_mend_fails_at_once(run, stored, capfd, conf, reason):
    task = run("probe_solve", "failed", **conf)["solve"]
    assert task.try_number == 1
    assert f"AirflowFailException: {reason}" in capfd.readouterr().out
    assert stored.catalog.names() == ["a", "b"]


def test_a_scheduler_that_does_not_answer_is_retried(run, stored, monkeypatch):
    monkeypatch.setattr("hama_ops.runtime.dialling.CONNECT_SECONDS", 0.2)
    fields = {"conn_type": "hama", "host": "tcp://127.0.0.1", "port": free_ports(1)[0]}
    monkeypatch.setenv("AIRFLOW_CONN_SILENT", json.dumps(fields))
    assert run("probe_solve", "failed", connection="silent")["solve"].try_number == 2


def test_a_connection_chooses_the_store_and_a_misspelt_one_is_no_default(
    run, stored, monkeypatch, tmp_path
):
    with hama.connect(store=tmp_path / "other") as other:
        other.matrix(2 * A).save("a")
        other.matrix(B).save("b")
        extra = {"store": str(tmp_path / "other"), "locks": "", "workers": None}
        monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps({"conn_type": "hama", "extra": extra}))
        done = run("probe_solve", connection="other", rtol="1e-12", target="hama://x & y")
        assert other.load("x & y").to_numpy() == pytest.approx(np.linalg.solve(2 * A, B), rel=1e-11)
    link = done.summary("solve", "_link_ResultLink")
    assert link == "/hama/object?name=hama%3A%2F%2Fx+%26+y%401&connection=other"
    run("probe_solve", "failed", connection="otter")
    assert stored.catalog.names() == ["a", "b"]


@pytest.mark.parametrize("last", ["r", "q"])
def test_a_retry_does_not_publish_again(run, stored, monkeypatch, last):
    crash_once(monkeypatch, last)
    done = run("probe_two_outputs")
    assert done["qr"].try_number == 2
    assert [len(stored.catalog.history(name)) for name in "qr"] == [1, 1]
    summary = done.summary("qr")
    assert (summary["output"], summary["shape"]) == ("hama://q@1", [3, 3])
    assert summary.get("already_published", False) == (last == "q")
    assert stored.load("q").to_numpy() @ stored.load("r").to_numpy() == pytest.approx(A)
    assert run("probe_two_outputs").summary("qr")["version"] == 2  # another run is no retry


def test_a_retry_finds_its_own_version_under_a_newer_one(run, stored, monkeypatch):
    from hama_ops.jobs.attempts import Attempt

    finished = Attempt.finished

    def overtaken(attempt, catalog, name):
        if "x" in catalog.names():
            stored.matrix(B).save("x")
        return finished(attempt, catalog, name)

    monkeypatch.setattr(Attempt, "finished", overtaken)
    crash_once(monkeypatch, "x")
    assert run("probe_solve").summary("solve")["output"] == "hama://x@1"
    assert len(stored.catalog.history("x")) == 2


def test_a_retry_reads_the_versions_of_the_first_try(run, stored, monkeypatch):
    def replace_a():
        stored.catalog.copy("b", stored.catalog, "a")

    crash_once(monkeypatch, "x", published=False, meanwhile=replace_a)
    assert run("probe_solve")["solve"].try_number == 2
    assert stored.catalog.history("x")[0].lineage.inputs == ["hama://a@1", "hama://b@1"]


def test_a_sensor_hands_its_version_to_mapped_tasks_files_and_functions(run, stored, tmp_path):
    stored.graph(["7", "007"], ["007", "z"]).save("g")
    given = [None, "007", 2**53 + 1, "{{ not a template }}"]
    conf = {"file": str(tmp_path / "g.csv"), "given": given}
    done = run("probe_chain", after="2020-01-01", **conf)
    assert done.summary("echo")["result"] == {"graph": "hama://g@1", "given": given}
    assert dict(done.summary(("bfs", 0))["top"]) == {"7": 0, "007": 1, "z": 2}
    assert dict(done.summary(("bfs", 1))["top"]) == {"7": "Infinity", "007": 0, "z": 1}
    assert len((tmp_path / "g.csv").read_text().splitlines()) == 3
    assert run("probe_chain", "failed", after="2999-01-01", **conf)["wait"].state == "failed"


def test_a_summary_never_carries_data(airflow):
    from hama_ops.airflow.arguments import small

    assert small({"sizes": [1] * 10**5, "k": 3}) == {"sizes": "left out: 300,000 bytes", "k": 3}
    with pytest.raises(hama.InputError, match="set target"):
        small({"result": [1] * 10**5})


@pytest.mark.parametrize(
    ("beats", "left"),
    [
        (["t0", "t0", "t0", "t0", "t1", "t1", "t1", "t2", "t3"], ["t3"]),  # a slow scheduler
        (["t0", None, "t1"], ["t1"]),  # one that has stopped
        ([], []),  # no such route
    ],
)
def test_the_next_round_waits_for_a_whole_loop_of_the_scheduler(
    airflow, health, monkeypatch, beats, left
):
    from hama_ops.airflow import triggers

    async def events():
        return [event async for event in triggers.SchedulerLoopTrigger().run()]

    monkeypatch.setattr(triggers, "POLL_SECONDS", 0)
    monkeypatch.setattr(health, "beats", list(beats))
    with ThreadPoolExecutor(1) as pool:  # this thread may have a browser's event loop
        assert len(pool.submit(asyncio.run, events()).result()) == 1
    assert health.beats == left


def test_rounds_end_with_the_bits_of_an_unbroken_solve_and_the_time_of_all(
    run, stored, monkeypatch
):
    solve = hama.solve

    def slow_at_first(*operands, max_iterations, **options):
        time.sleep(max_iterations == 2)
        return solve(*operands, max_iterations=max_iterations, **options)

    monkeypatch.setattr(hama, "solve", slow_at_first)
    summary = run("probe_solve", round=2, limit=9).summary("solve")
    assert (summary["rounds"], summary["report"]["resumed"]["iteration"]) == (2, 2)
    whole = solve(stored.load("a"), stored.load("b"), method="cg", preconditioner="none")
    assert np.array_equal(whole.x.to_numpy(), stored.load("x").to_numpy())
    assert stored.catalog.annotations("x")["run"]["seconds"] == summary["seconds"] > 1


def test_a_retry_of_a_function_loads_the_versions_of_the_first_try(run, stored, monkeypatch):
    def replace_b():
        stored.catalog.copy("a", stored.catalog, "b")

    crash_once(monkeypatch, "x", published=False, meanwhile=replace_b)
    assert run("probe_loads")["double"].try_number == 2
    assert np.array_equal(stored.load("x").to_numpy(), B)
    assert np.array_equal(stored.load("a").to_numpy(), 4 * A)
    assert len(stored.catalog.history("a")) == 3


def test_every_published_name_gets_an_event(run, stored):
    def extra(name, number=1):
        uri = f"hama://{name}@{number}"
        return {f"hama://{name}": {"output": uri, "version": number, "store": stored.catalog.url}}

    assert run("probe_save", target="hama://from-a-template").events() == extra("from-a-template")
    assert run("probe_loads").events() == extra("a", 3) | extra("x")


def test_a_retry_announces_what_only_the_first_try_saved(run, catalog, monkeypatch):
    crash_once(monkeypatch, "example/social")
    monkeypatch.setattr("airflow.models.TaskInstance.next_retry_datetime", lambda ti: ti.end_date)
    done = run("hama_daily_pagerank")
    assert done["load"].try_number == 2
    assert done.events()["hama://example/social"]["output"] == "hama://example/social@1"
