"""What an admin and a viewer do in Chromium, at 1280 pixels."""

import csv
import re
from contextlib import closing
from http.client import HTTPConnection, HTTPException, IncompleteRead
from urllib.parse import parse_qs, quote, urlsplit

import networkx as nx
import numpy as np
import pytest

import hama_ops as hama
from hama_ops import jobs
from tests.airflow.team.driving import Api, log_in, until

BARS = """() => Object.fromEntries((window.Bokeh?.documents ?? [])
    .flatMap(document => [...document._all_models.values()])
    .filter(model => model.data && model.get_column("done"))
    .flatMap(model => [...model.get_column("name")]
        .map((name, row) => [name, model.get_column("done")[row]])))"""
BROKEN_WORDS = """body => [...body.querySelectorAll("td, td *, dt")].flatMap(e => [...e.childNodes])
    .filter(node => node.nodeType === Node.TEXT_NODE)
    .flatMap(node => [...node.data.matchAll(/[\\w.,]+/g)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(word => word[0]))"""
TOO_WIDE = "() => document.documentElement.scrollWidth > innerWidth"


@pytest.fixture(scope="module")
def page(new_page, api):
    opened = new_page()
    opened.goto(api.url)
    log_in(opened, api)
    return opened


@pytest.fixture(scope="module")
def payroll(api, tmp_path_factory):
    """A folder's store, which is that of the connection `payroll`."""
    store = tmp_path_factory.mktemp("payroll")
    fields = {"conn_type": "hama", "extra": f'{{"store": "{store}"}}'}
    api("/connections", "POST", connection_id="payroll", **fields)
    with hama.connect(store=store) as ws:
        ws.random((600, 500), block_size=300).save("salaries")
        return store, ws.catalog.read("salaries").version


def open_catalog(page):
    page.locator("a[href$='plugin/hama']").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("heading", name="Stored objects").wait_for()
    return frame


def trigger(page, api, job, settings=(), **operands):
    """From the page of a job's DAG to the Details of its task."""
    page.get_by_test_id("trigger-dag-button").click()
    form = page.get_by_role("dialog")
    for name, value in operands.items():
        form.locator(f"[name=element_{name}]").fill(value)
    if settings:
        form.get_by_role("button", name="Settings").click()
    for name, value in dict(settings).items():
        form.locator(f"[name=element_{name}]").fill(value)
    form.get_by_role("button", name="Trigger", exact=True).click()
    page.wait_for_url("**/runs/**")
    run = api.run_of(f"hama_{job}", "manual")
    until(
        lambda: "Opening" in (log := run.log(job)) or "from the store" in log
    )  # its links are set
    page.goto(f"{page.url.partition('?')[0]}/tasks/{job}/details")
    return run


def downloaded(page, link):
    with page.expect_download() as started:
        link.click()
    return started.value


def test_from_the_path_of_a_csv_to_a_downloaded_file_of_ranks(page, api, on_stack, tmp_path):
    edges = [("ann", "bob"), ("bob", "cy, jr"), ("cy, jr", "ann"), ("007", "ann"), ("ann", "007")]
    with (file := tmp_path / "{{ 7*7 }} calls.csv").open("w", newline="") as opened:
        csv.writer(opened).writerows([("source", "target"), *edges])
    frame = open_catalog(page)
    frame.get_by_role("link", name="Run a job").click()
    frame.get_by_role("link", name="pagerank", exact=True).click()
    # While this writer has the name, the task cannot end, so its links are those of a live one.
    with on_stack.catalog.write("pagerank"):
        run = trigger(page, api, "pagerank", graph=str(file))
        page.get_by_role("link", name="Result", exact=True).click()
        page.get_by_role("heading", name="This task has no result").wait_for()
        page.get_by_role("link", name="hama_pagerank / pagerank").wait_for()
    ranks = downloaded(page, page.get_by_role("link", name="CSV", exact=True))  # it comes by itself
    assert ranks.suggested_filename == "pagerank-v1.csv"
    with open(ranks.path(), newline="") as opened:
        found = {row["id"]: float(row["rank"]) for row in csv.DictReader(opened)}
    assert found == pytest.approx(nx.pagerank(nx.DiGraph(edges), tol=1e-12, max_iter=999), abs=1e-7)

    page.get_by_label("Id", exact=True).fill("007")
    page.get_by_role("button", name="Look up").click()
    page.locator("#found").get_by_role("cell", name=f"{found['007']:.6g}").wait_for()
    assert run.end() == "success"
    assert f"Read {file}: " in (log := run.log("pagerank"))
    assert f"Published hama://pagerank@1 in the store {on_stack.catalog.url}" in log


def test_a_solve_advances_in_the_dashboard_until_it_is_marked_failed(page, api, on_stack, stack):
    on_stack.poisson((200, 200), partitions=2).save("plate")
    on_stack.random(200 * 200, partitions=2).save("load")
    page.goto(f"{api.url}/dags/hama_solve")
    slow = {"method": "gmres", "restart": "2", "preconditioner": "none", "rtol": "1e-12"}
    slow["max_iterations"] = "100000000"
    run = trigger(page, api, "solve", slow, a="hama://plate", b="hama://load")
    assert float(run.fields["conf"]["rtol"]) == 1e-12
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Dask dashboard").click()
    with closing(opened.value) as dashboard:
        first = until(lambda: dashboard.evaluate(BARS).get("gmres %"))
        later = until(lambda: (now := dashboard.evaluate(BARS).get("gmres %")) != first and now)
        assert int(first.removesuffix(" / 100")) < int(later.removesuffix(" / 100"))
        assert dashboard.url == stack["dashboard"]

    def shown(name):
        return float(page.locator(f"dt:text-is('{name}') + dd").inner_text().replace(",", ""))

    page.get_by_role("link", name="Progress", exact=True).click()
    iteration, residual = shown("Iteration"), shown("Residual")
    until(lambda: shown("Iteration") > iteration and shown("Residual") < residual)
    page.get_by_role("img", name="Convergence").wait_for()
    paces = page.locator("#workers tr:has(td)").all_inner_texts()
    assert {pace.split()[0] for pace in paces} <= set(on_stack.client.nthreads())
    assert re.search(r"[\d.]+ m?s\s+\d+%", paces[0])

    api(f"{run.path}/taskInstances/solve", "PATCH", new_state="failed")
    page.get_by_role("heading", name="Not running").wait_for()
    until(lambda: "the task was killed" in run.log("solve"))
    assert "solve" not in on_stack.catalog.names()
    until(lambda: "gmres" not in str(on_stack.client.processing()))


def test_every_kind_of_link_works_inside_airflows_frame(page, api, on_stack):
    assert api.run_of("hama_user_clustering", "asset_triggered").end() == "success"
    page.goto(api.url)
    frame, tried = open_catalog(page), set()

    def visit(url):
        if "/plugin/hama" not in page.url:  # Airflow adds the frame's own address to this
            open_catalog(page)
        page.frames[-1].goto(url)

    for name in (None, "example/communities", "example/social", "plate"):
        visit(url := f"{api.url}/hama/" + (f"object?name={name}" if name else ""))
        assert frame.locator("body").evaluate(BROKEN_WORDS) == []
        links = frame.locator("a:visible")
        for written, href in links.evaluate_all(
            "all => all.map(a => [a.getAttribute('href'), a.href])"
        ):
            address, query = urlsplit(href), parse_qs(urlsplit(href).query)
            kind = re.sub("/dags/.+", "/task", address.path), *query.get("format", ())
            if kind in tried or address.path == "/hama/progress":  # that job may end meanwhile
                continue
            tried.add(kind)
            visit(url)
            link = frame.locator(f'a[href="{written}"]').first
            if address.path == "/hama/download":
                assert downloaded(page, link).path().stat().st_size > 1000
                continue
            if address.path.startswith("/hama/"):
                with page.frames[-1].expect_navigation() as arrival:
                    link.click()
                assert (arrival.value.status, arrival.value.url) == (200, href)
            else:
                link.click()
                page.wait_for_url(lambda now, path=address.path: urlsplit(now).path == path)
    assert {kind[-1] for kind in tried} == {
        *("/hama/", "/hama/object", "/hama/forms", "/task"),
        *("csv", "parquet", "npz", "mtx"),
    }


def test_a_viewer_sees_and_downloads_only_what_the_role_allows(new_page, stack, payroll, on_stack):
    viewer, page = Api(stack, "viewer"), new_page()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(wanted := f"{viewer.url}/hama/object?name=b")
    log_in(page, viewer)
    assert page.url == wanted
    file = downloaded(page, page.get_by_role("link", name="NumPy")).path()
    assert np.array_equal(np.load(file), on_stack.load("b").to_numpy())
    for route in ("", "object?name=g", "object?name=example/ranks", "lookup?name=b&id=3"):
        page.goto(f"{viewer.url}/hama/{route}")
        assert not page.evaluate(TOO_WIDE)

    for route in ("", "object", "download", "lookup", "progress"):
        refused = page.goto(f"{viewer.url}/hama/{route}?name=salaries&id=0&connection=payroll")
        assert (refused.status, "Your role may not" in page.inner_text("main")) == (403, True)
    with pytest.raises(HTTPException, match="403"):
        viewer("/dags/hama_export/dagRuns", "POST", logical_date=None)
    page.context.close()


def test_a_download_needs_the_login_and_half_of_one_does_not_pass_for_whole(api, payroll):
    def get(token):
        with closing(HTTPConnection(urlsplit(api.url).netloc)) as link:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            link.request("GET", "/hama/download?name=salaries&connection=payroll", headers=headers)
            response = link.getresponse()
            return response.status, len(response.read())

    assert [get(token)[0] for token in (None, "wrong")] == [401, 403]
    assert get(api.token) == (200, 128 + 8 * 600 * 500)
    store, version = payroll
    next(store.rglob(f"{version.blocks['1.1'].checksum}.block")).write_bytes(b"damaged")
    with pytest.raises(IncompleteRead):
        get(api.token)


def test_names_and_ids_stay_text_and_nothing_comes_from_other_hosts(api, page, on_stack):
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
    tab.get_by_label("Id", exact=True).fill(text)
    tab.get_by_role("button", name="Look up").click()
    assert tab.locator("#found td").first.inner_text() == text
    assert not tab.locator("img").count()
    tab.go_back()
    tab.get_by_role("link", name=f"hama://{text}@1").first.click()
    assert tab.locator("h1").inner_text().startswith(text)
    for absent, status in ((f"no {text}", 404), (f"{text}@", 400)):
        assert tab.goto(f"{api.url}/hama/object?name={quote(absent)}").status == status
        assert not tab.locator("img").count()
    tab.close()
    assert {urlsplit(url).netloc for url in asked} == {urlsplit(api.url).netloc}
