"""Airflow's real scheduler, on PostgreSQL with HBase and ZooKeeper."""

import json
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import networkx as nx
import numpy as np
import psutil
import pytest

import hama_ops as hama
from hama_ops import settings
from hama_ops.stack import control
from hama_ops.stack.processes import Process
from tests.airflow.team.driving import until
from tests.support import living


def family():
    parents = [psutil.Process(pid) for pid in control.status()["processes"].values()]
    return [member for parent in parents for member in [parent, *parent.children(recursive=True)]]


def test_up_sets_the_connection_and_a_private_password(stack, api, cli):
    connection = api("/connections/hama_default")
    extra = json.loads(connection["extra"])
    assert (connection["host"], extra["store"], extra["locks"]) == (
        stack["scheduler"],
        stack["store"],
        stack["locks"],
    )
    assert stack["store"].startswith("hbase://")
    assert api("/importErrors")["import_errors"] == []
    file = Path(stack["airflow_password_file"])
    for path in (file, file.parent, file.with_name("airflow.cfg")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    printed = cli("status")[1]
    assert api.url in printed
    assert api.login["password"] not in printed


def test_runs_that_are_stopped_halfway_resume_when_retried_or_cleared(api, on_stack):
    dampings = {"retried": 0.85, "cleared": 0.8}  # so that neither takes the other's checkpoint
    runs = {
        name: api.trigger("probe_halfway", damping=d, name=name) for name, d in dampings.items()
    }
    for name, run in runs.items():
        until(lambda run=run: "waiting to be killed" in run.log("rank"))
        [job] = run.jobs(on_stack)
        [task] = [p for p in family() if p.pid == int(job["driver"].rpartition(":")[2])]
        if name == "retried":
            task.kill()
    api(f"{run.path}/taskInstances/rank", "PATCH", new_state="failed")
    until(lambda: not living([task]))
    assert run.end() == "failed"
    api(f"{run.path}/clear", "POST", dry_run=False)
    for name, run in runs.items():
        expected = hama.pagerank(on_stack.load("g"), dampings[name], iterations=20).to_dict()
        assert run.end() == "success"
        summary = run.summary("rank")
        assert (run.task("rank")["try_number"], summary["output"]) == (2, f"hama://{name}@1")
        assert 0 < summary["report"]["resumed"]["iteration"] < 20 == summary["iterations"]
        assert "pagerank: iteration" in run.log("rank")
        assert on_stack.load(name).to_dict() == expected


@pytest.mark.long
def test_two_runs_that_write_one_name_leave_whole_results_and_clearing_runs_again(api, on_stack):
    b = on_stack.load("b").to_numpy()
    for scale in (2, 4):
        (scale * on_stack.identity(60, partitions=2)).save(f"a{scale}")
    with on_stack.catalog.write("x"):  # so that both come to the name together
        runs = {scale: api.trigger("probe_solve", a=f"hama://a{scale}") for scale in (2, 4)}
        until(lambda: all("waiting up to" in run.log("solve") for run in runs.values()))
    for scale, run in runs.items():
        assert run.end() == "success"
        assert on_stack.load(run.summary("solve")["output"]).to_numpy() == pytest.approx(b / scale)
    assert len(on_stack.catalog.history("x")) == 2

    api(f"{runs[2].path}/clear", "POST", dry_run=False)
    assert runs[2].end() == "success"
    assert runs[2].summary("solve")["output"] == "hama://x@3"


def test_a_scheduled_run_and_an_asset_triggered_run_happen_by_themselves(api, on_stack, tmp_path):
    daily = api.run_of("hama_daily_pagerank", "scheduled")
    clustering = api.run_of("hama_user_clustering", "asset_triggered")
    assert (daily.end(), clustering.end()) == ("success", "success")
    for run, task in ((daily, "rank"), (clustering, "cluster")):
        version = on_stack.catalog.read(run.summary(task)["output"]).version
        assert version.lineage.inputs == ["hama://example/social@1"]
    announced = clustering.summary("announced")
    assert (announced["output"], announced["store"]) == (
        "hama://example/social@1",
        on_stack.catalog.url,
    )
    api("/dags/hama_daily_pagerank", "PATCH", is_paused=True)  # or midnight would start another run
    on_stack.load("example/social").write(file := tmp_path / "edges.csv")
    graph = nx.Graph(np.loadtxt(file, int, delimiter=",", skiprows=1).tolist())
    groups = nx.utils.groups(on_stack.load("example/communities").to_dict()).values()
    assert nx.community.modularity(graph, groups) > 0.1


def test_a_solve_of_four_rounds_ends_on_its_first_try(unattended, on_stack):
    run = unattended["rounds"]
    assert run.end() == "success"
    assert (run.summary("solve")["rounds"], run.task("solve")["try_number"]) == (4, 1)
    assert "Not waiting" not in run.log("solve")
    A, x, b = (on_stack.load(name).to_numpy() for name in ("four", "rounds", "b"))
    assert A @ x == pytest.approx(b)


def test_triggering_the_paused_garbage_dag_for_a_list_removes_nothing(api, unattended, on_stack):
    run = unattended["garbage"]
    assert run.end() == "success"
    assert run.summary("collect")["removed"] > 0
    assert len(on_stack.catalog.history("replaced")) == 2
    assert api("/dags/hama_collect_garbage/dagRuns")["total_entries"] == 1
    assert api("/dags/hama_collect_garbage")["next_dagrun_run_after"] is None
    assert api("/dags/hama_nightly_garbage")["is_paused"]


def test_a_timeout_cancels_the_work(unattended, on_stack):
    run = unattended["timeout"]
    assert run.end() == "failed"
    assert "AirflowTaskTimeout" in run.log("rank")
    assert not run.jobs(on_stack)
    until(lambda: not any(on_stack.client.processing().values()))
    assert "never" not in on_stack.catalog.names()


def test_every_socket_is_on_loopback_and_down_leaves_no_process(stack, cli):
    members, sockets = family(), []
    for member in members:
        with suppress(psutil.NoSuchProcess):  # such as one that parsed a DAG
            sockets += [s for s in member.net_connections() if s.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert urlsplit(stack["airflow"]).port in {each.laddr.port for each in sockets}

    # A killed scheduler leaves its pool of workers behind.
    scheduler = Process(**settings.stack_state()["processes"]["airflow-scheduler"])
    scheduler.find().kill()
    until(lambda: control.status()["state"] == "partly up")
    status = json.loads(cli("up", "--no-airflow", "--json")[1])
    assert (status["state"], status["airflow"]) == ("up", None)
    assert cli("down")[0] == 0
    assert living(members) == []
