"""What jobs keep for the catalog's pages, and the pages drawn from it, with no server."""

import json
import re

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
