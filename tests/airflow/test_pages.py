"""What jobs keep for the catalog's pages, and the pages drawn from it, with no server."""

import json
import re
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops import jobs
from hama_ops.jobs.details import CURVE_POINTS, curve


@pytest.fixture
def page(airflow, catalog):
    from hama_ops.airflow.page.routes import stored_object

    def page(name):
        response = stored_object(name)
        assert response.status_code == 200
        return response.body.decode()

    return page


def cells(html):
    return {(int(y), int(x)) for x, y in re.findall(r'x="(\d+)" y="(\d+)" width="1"', html)}


@given(st.integers(0, 5000))
def test_a_curve_is_short_and_keeps_its_ends(count):
    points = curve([2.0 * index for index in range(count)])
    assert len(points) <= CURVE_POINTS + 1
    assert all(y == 2 * x for x, y in points)
    assert [x for x, _ in points[:1] + points[-1:]] == ([0, count - 1] if count else [])


@settings(max_examples=10)
@given(st.integers(1, 200), st.integers(1, 200), st.integers(40, 200), st.floats(0, 1))
def test_each_non_zero_is_counted_in_its_bin(airflow, ws, rows, columns, block_size, share):
    from hama_ops.airflow.page.density import density

    A = sp.random_array((rows, columns), density=share, rng=0)
    ws.matrix(A, block_size=block_size).save("binned")
    expected = np.zeros(bins := (min(64, rows), min(64, columns)))
    np.add.at(expected, (A.row * bins[0] // rows, A.col * bins[1] // columns), 1)
    with ws.catalog.read("binned") as reading:
        assert np.array_equal(density(reading).counts, expected)


def test_a_command_keeps_the_curve_the_stages_and_the_pattern(cli, catalog, page, tmp_path):
    A = sp.diags_array([-1.0, 3, -1], offsets=[-5, 0, 5], shape=(40, 40)).tocsr()
    sp.save_npz(tmp_path / "a.npz", A)
    np.save(tmp_path / "b.npy", np.arange(40.0))
    assert cli("import", tmp_path / "a.npz", "a", "--partitions", 3)[0] == 0
    assert cells(page("a")) == set(zip(*A.nonzero(), strict=True))

    options = "--method", "cg", "-o", "hama://x", "--json"
    summary = json.loads(cli("solve", "hama://a", tmp_path / "b.npy", *options)[1])
    details = catalog.annotations("x")["details"]
    assert details["curve"][0] == [0, pytest.approx(1)]
    assert details["curve"][-1] == [summary["iterations"], summary["residual"]]
    stages = details["graph"]["stages"]
    assert [s for s in stages if s["loop"]] == [{"name": "cg", "vertices": 3, "loop": True}]
    assert ("cg", "save") in {
        tuple(stages[i]["name"] for i in e) for e in details["graph"]["edges"]
    }
    assert re.search(r">cg \(loop\)</text><[^>]*>3 vertices, [\d.e+]+ m?s<", page("x"))
    assert "details" not in cli("info", "x")[1]

    assert f"supersteps {summary['report']['supersteps']:,}, messages 0" in page("x")
    del details["report"]["supersteps"], details["report"]["messages"]  # as older releases store it
    catalog.annotate("x", "details", details)
    assert "supersteps" not in page("x")


def test_whatever_python_saves_has_a_page(page, monkeypatch):
    with hama.connect() as ws:
        graph = ws.graph([2**64 - 1, 1], [1, 2])
        saved = {
            "blocks": ws.matrix(sp.eye_array(6, format="csr"), block_size=3),
            "no entries": ws.matrix(sp.csr_array((5, 900))),
            "no rows": ws.matrix(sp.csr_array((0, 4))),
            "labelled": ws.identity(2).with_labels(["a", "b"], ["a", "b"]),
            "complex": ws.matrix(np.array([1j, np.nan])),
            "graph": graph,
            "ranks": hama.pagerank(graph),
        }
        for name, value in saved.items():
            value.save(name)
    pages = {name: page(name) for name in saved}
    assert cells(pages["blocks"]) == {(i, i) for i in range(6)}
    monkeypatch.setattr("hama_ops.airflow.page.density.READ_BYTES", 0)
    assert cells(page("blocks")) == {(i, j) for i, j in np.ndindex(6, 6) if i // 3 == j // 3}
    assert not cells(pages["no entries"])
    assert "3 vertices, 2 edges" in pages["graph"]
    assert "Convergence" in pages["ranks"]

    with hama.connect() as ws:
        for name in saved:
            jobs.run(ws, jobs.JOBS["export"], {"name": name}, f"hama://{name}")
    assert f"<td>{2**64 - 1}</td>" in page("ranks")
    assert "1j" in page("complex")
    assert all("version 2" in page(name) for name in saved)


@pytest.mark.parametrize("large", [False, True])
def test_a_page_of_groups_shows_their_sizes(page, monkeypatch, large):
    if large:  # then the job counts them
        for module in ("jobs.details", "airflow.page.previews"):
            monkeypatch.setattr(f"hama_ops.{module}.READ_BYTES", 0)
    stars = {0: 12, 100: 3, 200: 3, 300: 2}
    edges = [(hub, hub + leaf) for hub, size in stars.items() for leaf in range(1, size)]
    with hama.connect() as ws:
        ws.graph(*map(list, zip(*edges, strict=True)), partitions=2).save("g")
        jobs.run(ws, jobs.JOBS["components"], {"graph": "hama://g"}, "hama://parts")

    def rows(section):
        html = re.search(f'(?s)id="{section}".*?</table>', page("parts"))[0]
        return re.findall(r"<td[^>]*>([^<]*?) ?<", html)

    assert rows("sizes") == ["2 to 3", "3", "8", "12", "1", "12"]
    assert rows("largest") == [str(number) for star in stars.items() for number in star]
    assert "Top vertices" not in page("parts")


def test_another_connections_store_needs_the_right_to_the_connection(visit, monkeypatch, tmp_path):
    from hama_ops.airflow.page.routes import app

    fields = {"conn_type": "hama", "extra": {"store": str(tmp_path / "payroll")}}
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps(fields))
    with hama.connect(store=tmp_path / "payroll") as ws:
        ws.identity(2).save("salaries")
    for route in app.routes:
        for connection in ("other", "absent"):
            refused = visit(f"/hama{route.path}?name=salaries&connection={connection}")
            assert (refused.status_code, "payroll" in refused.text) == (403, False)
    assert "may not read the connection" in refused.text
    assert "salaries" in visit("/hama/?connection=other", "op").text
    assert visit("/hama/").status_code == 200


def test_a_visitor_is_sent_to_the_login_and_back(visit):
    from hama_ops.airflow.page.routes import app

    assert {visit(f"/hama{route.path}", None).status_code for route in app.routes} == {307}
    for path in ("/docs", "/redoc", "/openapi.json"):
        assert visit(f"/hama{path}").status_code == 404
    login = urlsplit(visit("/hama/object?name=a%26b", None).headers["location"])
    assert login.path == "/auth/login"
    assert parse_qs(login.query) == {"next": ["/hama/object?name=a%26b"]}


def test_the_result_link_shows_only_this_tasks_result(visit, run, monkeypatch, tmp_path):
    def linked(state="success", **conf):
        return visit(run("probe_save", state, **conf).summary("save", "_link_ResultLink"))

    def crash(*_):
        raise OSError

    assert "hama://m@1</code>" in linked().text
    assert "has no result in the catalog" in linked(target=str(tmp_path / "m.npy")).text
    with monkeypatch.context() as patch:
        patch.setattr("hama_ops.storage.Draft.publish", crash)
        failed = linked("failed")
    assert (failed.status_code, "This task has no result" in failed.text) == (404, True)

    monkeypatch.setattr("hama_ops.airflow.base.JobOperator._announce", crash)
    failed_after_publishing = linked("failed")
    with hama.connect() as ws:
        ws.identity(2).save("m")
    assert "hama://m@2</code>" in visit(failed_after_publishing.url).text


def test_a_pasted_uri_a_collected_version_and_a_copy(visit, catalog):
    with hama.connect() as ws:
        ws.identity(2).save("example/ranks")
        ws.load("example/ranks").save("example/ranks")
    catalog.collect(days=0)
    for text in ("hama://example/ranks", " hama://example/ranks@2 ", "RANKS"):
        assert ">example/ranks</a>" in visit(f"/hama/?search={text}").text
    collected = visit("/hama/object?name=example/ranks@1").text
    assert "Garbage collection removes" in collected
    assert "awaited" not in collected
    assert "<dt>Made by</dt><dd>copy</dd>" in visit("/hama/object?name=example/ranks").text


def test_a_stopped_job_is_listed_apart_with_its_task(visit, run):
    with hama.connect() as ws:
        ws.matrix(np.diag([1.0, 2, 3])).save("a")
        ws.matrix(np.ones(3)).save("b")
    failed = run("probe_solve", "failed", limit=1)
    running, stopped = visit("/hama/jobs").text.split("Stopped jobs")
    assert "No job is running" in running
    assert f'"../dags/probe_solve/runs/{quote(failed.id, safe="")}/tasks/solve"' in stopped
