"""Stored versions as files, and the command and the Python that their pages show."""

import asyncio
import html
import io
import re
import shlex
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import hama_ops as hama

NAME = '-it\'s "$(é)" `a`/\\ <b>'


def get(visit, route, name, **query):
    return visit(f"/hama/{route}?{urlencode({'name': name, **query})}")


def table(visit, name, **query):
    file = io.BytesIO(get(visit, "download", name, format="parquet", **query).content)
    return [tuple(row.values()) for row in parquet.read_table(file).to_pylist()]


@settings(max_examples=10)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(10, 40), st.floats(0, 1), st.booleans())
def test_a_matrix_comes_whole_in_runs_of_any_size(airflow, ws, rows, columns, side, share, dense):
    from hama_ops.airflow.page import contents, downloads

    A = sp.random_array((rows, columns), density=share**4, rng=0)
    ws.matrix(A.toarray() if dense else A, block_size=side).save("in runs")
    readers = {"npy": np.load, "npz": sp.load_npz, "mtx": scipy.io.mmread}
    with pytest.MonkeyPatch.context() as patch, ws.catalog.read("in runs") as reading:
        patch.setattr(contents, "PANEL_BYTES", 500)
        [offer] = downloads.downloads_of(reading)
        for form in offer.formats[:-2]:
            offer.write(form, file := io.BytesIO())
            found = readers[form](io.BytesIO(file.getvalue()))
            assert np.array_equal(sp.coo_array(found).toarray(), A.toarray())


def test_labels_ids_repeats_and_lone_vertices_are_kept(visit, monkeypatch):
    monkeypatch.setattr("hama_ops.airflow.page.contents.TABLE_EDGES", 2)
    edges = [("a", "=b", 1.0), ("a", "=b", 2.0), ("c", "a", 3.0), ("d", "c", 4.0), ("c", "c", 5.0)]
    with hama.connect() as ws:
        ws.matrix(sp.csr_array([[0, 1.5], [2, 0]])).with_labels(["u", "v"], ["x", "y"]).save("R")
        graph = ws.graph(*map(list, zip(*edges, strict=True)), vertices=["lone"], partitions=3)
        graph.save("g")
        hama.join(out=hama.degrees(graph, "out"), some=hama.degrees(graph).loc[["a"]]).save("t")
        hama.mapreduce([1, 2.5], lambda n: [(str(n), n)], lambda _, ns: sum(ns)).save("p")
    assert table(visit, "R") == [("u", "y", 1.5), ("v", "x", 2)]
    assert get(visit, "download", "R", format="npz").status_code == 400
    assert Counter(table(visit, "g")) == Counter(edges)
    assert sorted(table(visit, "g", part="vertices")) == [
        (v,) for v in ("=b", "a", "c", "d", "lone")
    ]
    assert table(visit, "t")[:2] == [("=b", 0, None), ("a", 1, 2)]
    assert sorted(table(visit, "p")) == [("1", 1), ("2.5", 2.5)]
    assert get(visit, "download", "t").text.startswith("id,out,some\n'=b,0,\n")  # not a formula
    page = get(visit, "object", "t").text
    assert re.findall("<th[^>]*>(.*?)</th>", page.partition("First rows")[2])[:3] == [
        "id",
        "out",
        "some",
    ]
    assert ">1.5</td>" in get(visit, "lookup", "R", id=" u ").text
    assert "has no “" in get(visit, "lookup", "t", id="absent").text


def test_a_model_has_a_page_and_a_file_for_each_of_its_parts(visit):
    def array(name, part):
        return np.load(io.BytesIO(get(visit, "download", name, part=part).content))

    A = np.array([[3.0, 0], [0, 2], [0, 0]])
    with hama.connect() as ws:
        hama.svd(ws.matrix(A), 2).save("svd")
    values = [row[0] for row in table(visit, "svd", part="singular_values")]
    assert array("svd", "u") * values @ array("svd", "v").T == pytest.approx(A, abs=1e-9)
    assert "<dd>3; 2</dd>" in get(visit, "object", "svd").text
    assert get(visit, "download", "svd", part="w").status_code == 400


def test_the_command_and_the_python_fetch_the_version_that_is_downloaded(
    visit, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with hama.connect() as ws:
        for scale in (1, 2):
            ws.matrix(scale * np.eye(2)).save(NAME)
    answer = get(visit, "download", f"{NAME}@1")
    assert answer.headers["content-disposition"] == 'attachment; filename="it-s-a-b-v1.npy"'
    page = get(visit, "object", f"{NAME}@1").text
    command, python = map(html.unescape, re.findall("(?s)<pre[^>]*>(.*?)</pre>", page))
    monkeypatch.delenv("HAMA_STORE")
    assert cli(*shlex.split(command.replace("\\\n", ""))[1:])[0] == 0
    assert (tmp_path / "it-s-a-b-v1.npy").read_bytes() == answer.content
    exec(python, names := {})
    names["ws"].close()
    assert np.array_equal(names["data"], np.eye(2))


def test_damage_that_is_found_before_the_first_byte_gets_a_page(visit, tmp_path):
    with hama.connect() as ws:
        ws.matrix(np.eye(2)).save("m")
    next(tmp_path.rglob("*.block")).write_bytes(b"damaged")
    answer = get(visit, "download", "m")
    assert (answer.is_error, "wrong length" in answer.text) == (True, True)


def test_a_download_that_is_abandoned_stops_reading(airflow):
    from hama_ops.airflow.page.streaming import CHUNK_BYTES, WrittenResponse

    written, sent = [], []

    def write(stream):
        for _ in range(100):
            written.append(stream.write(bytes(CHUNK_BYTES)))

    async def receive():
        while not sent:
            await asyncio.sleep(0)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message["type"])

    with ThreadPoolExecutor(1) as pool:  # this thread may have a browser's event loop
        pool.submit(asyncio.run, WrittenResponse(write, {})({}, receive, send)).result()
    assert 0 < len(written) < 5


def test_a_download_that_stands_still_gives_up_its_thread(airflow, monkeypatch):
    from hama_ops.airflow.page import streaming

    monkeypatch.setattr(streaming, "STALL_SECONDS", 0.05)
    ended, bodies = [], []

    def write(stream):
        try:
            stream.write(bytes(3 * streaming.CHUNK_BYTES))
        finally:
            ended.append(True)

    async def send(message):
        while "body" in message and not ended:
            await asyncio.sleep(0.01)
        bodies.append(message.get("body"))

    response = streaming.WrittenResponse(write, {})({}, asyncio.Event().wait, send)
    with ThreadPoolExecutor(1) as pool, pytest.raises(TimeoutError):
        pool.submit(asyncio.run, response).result()
    assert any(isinstance(body, TimeoutError) for body in bodies)  # on which the server hangs up
