"""Airflow's real scheduler, on the stack with HBase and ZooKeeper. The last test ends it."""

import json
import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np
import psutil
import pytest

import hama_ops as hama
from hama_ops import jobs, settings
from hama_ops.stack import control
from hama_ops.stack.processes import Process
from hama_ops.stack.services import PORTS
from tests.airflow.driving import Api, log_in, logged_in, until
from tests.servers import require_java
from tests.support import living

STAGES = """() => window.Bokeh?.documents.flatMap(document => [...document._all_models.values()])
    .flatMap(model => model.data ? [...(model.get_column("name") ?? [])] : []) ?? []"""
BROKEN_WORDS = """body => [...body.querySelectorAll("td, td *, dt")].flatMap(e => [...e.childNodes])
    .filter(node => node.nodeType === Node.TEXT_NODE)
    .flatMap(node => [...node.data.matchAll(/[\\w.,]+/g)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(word => word[0]))"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    require_java()
    home = tmp_path_factory.mktemp("a home")
    command = [sys.executable, "-m", "hama_ops", "up", "--hbase", "--workers=2", "--json"]
    command += [f"--{port.replace('_', '-')}=0" for port in PORTS if "inner" not in port]
    # As for someone who has an Airflow of their own, which ours must leave alone.
    own = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/own.db"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAMA_HOME", str(home))
        try:
            status = json.loads(subprocess.check_output(command, env=os.environ | own))
            assert not (home / "own.db").exists()
            shutil.copy(Path(__file__).parent / "dags/probes.py", home / "stack/airflow/dags")
            yield status
        finally:
            control.down()


@pytest.fixture(scope="module")
def api(stack):
    return Api(stack)


@pytest.fixture(scope="module")
def on_stack(stack):
    with hama.connect() as ws:
        ws.rmat(10, partitions=2).save("g")
        yield ws


@pytest.fixture
def page(api):
    with logged_in(api) as opened:
        yield opened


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


def test_every_route_of_the_plugin_refuses_a_stranger(airflow, api, on_stack):
    from hama_ops.airflow.page.routes import app

    def status(path, token=None):
        with closing(HTTPConnection(urlsplit(api.url).netloc)) as link:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            link.request("GET", f"/hama{path}{'?name=g' * (path == '/object')}", headers=headers)
            return link.getresponse().status

    assert len(app.routes) > 3
    for route in app.routes:
        assert [status(route.path, token) for token in (None, "wrong", api.token)] == [
            401,
            403,
            200,
        ]
    assert [status(path) for path in ("/docs", "/redoc", "/openapi.json")] == [404] * 3


def test_a_solve_from_the_form_to_the_dashboard_and_the_catalog(stack, api, page, on_stack):
    on_stack.identity(2).save("example/solution")  # an earlier run's
    page.goto(f"{api.url}/dags/hama_cg_solve")
    page.get_by_test_id("trigger-dag-button").click()
    page.fill("[name=element_side]", "37")
    # While this writer has the name, the task cannot end, so its links are those of a live one.
    with on_stack.catalog.write("example/solution"):
        page.get_by_role("dialog").get_by_role("button", name="Trigger", exact=True).click()
        page.wait_for_url("**/runs/**")
        run = api.run_of("hama_cg_solve", "manual")
        until(lambda: "waiting up to" in run.log("solve"))
        page.goto(f"{page.url.partition('?')[0]}/tasks/solve/details")
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Dask dashboard").click()
        dashboard = opened.value
        until(lambda: {"load", "panel", "cg-result"} <= set(dashboard.evaluate(STAGES)))
        assert dashboard.url == stack["dashboard"]
        dashboard.close()
        page.get_by_role("link", name="Result", exact=True).click()
        page.get_by_role("heading", name="This task has no result").wait_for()
        page.get_by_role("link", name="hama_cg_solve / solve").wait_for()
        page.get_by_role("cell", name="running").wait_for()
        assert run.task("solve")["state"] == "running"
    page.get_by_text("vector of 1,369").first.wait_for()  # it appears by itself
    assert run.end() == "success"

    page.get_by_role("link", name="Airflow", exact=True).click()
    page.locator("a[href$='plugin/hama']").click()
    frame = page.frame_locator("iframe")
    page.set_viewport_size({"width": 1280, "height": 860})
    frame.get_by_role("link", name="example/solution").wait_for()
    assert frame.locator("body").evaluate(BROKEN_WORDS) == []
    frame.get_by_role("link", name="example/solution").click()
    frame.get_by_role("img", name="Convergence").wait_for()
    frame.locator("svg").get_by_text("cg (loop)").wait_for()
    assert frame.locator("body").evaluate(BROKEN_WORDS) == []
    frame.get_by_role("link", name="hama://example/solve/a@1").first.click()
    # A matrix of 5 diagonals, in bins of 21 or 22 rows, reaches two bins to either side.
    cells = frame.get_by_role("img", name="Sparsity pattern").locator("rect")
    cells.first.wait_for()
    offsets = cells.evaluate_all("all => all.map(c => c.x.baseVal.value - c.y.baseVal.value)")
    assert set(offsets) == {-2, -1, 0, 1, 2}
    frame.get_by_role("link", name="hama_cg_solve / load_a").click()
    page.wait_for_url("**/tasks/load_a*")

    page.context.clear_cookies()
    page.goto(wanted := f"{api.url}/hama/object?name=g")
    log_in(page, api)
    assert page.url == wanted


def test_names_and_ids_stay_text_and_nothing_comes_from_other_hosts(api, page, on_stack, tmp_path):
    text = "\"'><img src=x onerror=alert(1)>&amp;{{7*7}}#?"
    on_stack.graph(["a", "b"], [text, text]).save(text, purpose=text)
    arguments = {"graph": f"hama://{text}"}
    jobs.run(on_stack, jobs.JOBS["pagerank"], arguments, f"hama://ranks {text}", text)
    tab, asked = page.context.new_page(), []
    tab.on("request", lambda request: asked.append(request.url))
    tab.goto(f"{api.url}/hama/?search={quote(text)}")
    assert tab.get_by_label("Search").input_value() == text
    assert not tab.locator("img").count()
    tab.get_by_role("link", name=f"ranks {text}").click()
    assert tab.locator("section:has-text('Top vertices') td").first.inner_text() == text
    assert not tab.locator("img").count()
    tab.get_by_role("link", name=f"hama://{text}@1").first.click()
    assert tab.locator("h1").inner_text().startswith(text)
    for absent, status in ((f"no {text}", 404), (f"{text}@", 400)):
        assert tab.goto(f"{api.url}/hama/object?name={quote(absent)}").status == status
        assert not tab.locator("img").count()
    tab.close()
    assert {urlsplit(url).netloc for url in asked} == {urlsplit(api.url).netloc}


def test_a_scheduled_run_and_an_asset_triggered_run_happen_by_themselves(api, on_stack):
    api.unpause("hama_daily_pagerank")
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


def test_a_solve_of_six_rounds_ends_on_its_first_try(api, on_stack):
    # Plain CG takes as many iterations as the matrix has distinct eigenvalues.
    diagonal = np.tile(np.arange(1.0, 7), 10)
    on_stack.matrix(np.diag(diagonal), partitions=2).save("six")
    on_stack.matrix(b := np.arange(1.0, 61), partitions=2).save("b")
    run = api.trigger("probe_solve", a="hama://six", round=1, limit=99, target="hama://rounds")
    until(lambda: "Round 4" in run.log("solve") or run.task("solve")["try_number"] > 1)
    assert run.end() == "success"
    assert (run.summary("solve")["rounds"], run.task("solve")["try_number"]) == (6, 1)
    assert "Not waiting" not in run.log("solve")
    assert on_stack.load("rounds").to_numpy() == pytest.approx(b / diagonal)


def test_triggering_the_paused_garbage_dag_for_a_list_removes_nothing(api, on_stack):
    for _ in range(2):
        on_stack.identity(3).save("replaced")
    assert api("/dags/hama_collect_garbage")["is_paused"]
    run = api.trigger("hama_collect_garbage", days=0, list_only=True)  # it unpauses, as the UI does
    assert run.end() == "success"
    assert run.summary("collect")["removed"] > 0
    assert len(on_stack.catalog.history("replaced")) == 2
    assert api("/dags/hama_collect_garbage/dagRuns")["total_entries"] == 1
    assert api("/dags/hama_collect_garbage")["next_dagrun_run_after"] is None
    assert api("/dags/hama_nightly_garbage")["is_paused"]


# The second limit is the lower, so that its run can take up no checkpoint of the first.
@pytest.mark.parametrize(("cleared", "iterations"), [(False, 20), (True, 19)])
def test_a_task_stopped_halfway_resumes_when_retried_or_cleared(api, on_stack, cleared, iterations):
    expected = hama.pagerank(on_stack.load("g"), iterations=iterations).to_dict()
    run = api.trigger("probe_halfway", iterations=iterations)
    until(lambda: "waiting to be killed" in run.log("rank"))
    listed = on_stack.catalog.journal.jobs()
    [job] = [job for job in listed if job["origin"].get("run") == run.fields["dag_run_id"]]
    [task] = [p for p in family() if p.pid == int(job["driver"].rpartition(":")[2])]
    if cleared:
        api(f"{run.path}/taskInstances/rank", "PATCH", new_state="failed")
        until(lambda: not living([task]))
        assert run.end() == "failed"
        api(f"{run.path}/clear", "POST", dry_run=False)
    else:
        task.kill()
    assert run.end() == "success"
    summary = run.summary("rank")
    assert run.task("rank")["try_number"] == 2
    assert summary["output"] == on_stack.catalog.history("long")[-1].uri
    assert 0 < summary["report"]["resumed"]["iteration"] < iterations == summary["iterations"]
    assert "pagerank: iteration" in run.log("rank")
    assert on_stack.load("long").to_dict() == expected


@pytest.mark.parametrize("dag", ["probe_long", "probe_timeout"])
def test_a_kill_or_a_timeout_cancels_the_work(api, on_stack, dag):
    def working():
        return any(on_stack.client.processing().values())

    def running():
        return {job["id"] for job in on_stack.catalog.journal.jobs() if job["state"] == "running"}

    earlier = running()  # a driver that was killed is listed until its ZooKeeper session ends
    run = api.trigger(dag)
    if dag == "probe_long":
        until(lambda: "pagerank: iteration" in run.log("rank") and running() - earlier)
        api(f"{run.path}/taskInstances/rank", "PATCH", new_state="failed")
    assert run.end() == "failed"
    reason = "the task was killed" if dag == "probe_long" else "AirflowTaskTimeout"
    until(lambda: reason in run.log("rank"))
    until(lambda: not working())
    assert running() <= earlier
    assert "never" not in on_stack.catalog.names()


def test_two_runs_that_write_one_name_leave_whole_results_and_clearing_runs_again(api, on_stack):
    on_stack.matrix(b := np.arange(1.0, 61), partitions=4).save("b")
    for scale in (2, 4):
        (scale * on_stack.identity(60, partitions=4)).save(f"a{scale}")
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
