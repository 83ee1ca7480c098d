"""The bundled DAGs, run in this process on the embedded cluster."""

import json
import subprocess
import sys
from collections import Counter

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import hama_ops as hama
from tests.airflow.conftest import ROOT

PARSE = """
import json, runpy, sys
for path in sys.argv[1:]:
    runpy.run_path(path)
print(json.dumps(list(sys.modules)))
"""


def load(*names):
    with hama.connect() as ws:
        found = [ws.load(name) for name in names]
        return [v.to_numpy() if isinstance(v, hama.Matrix) else v.to_dict() for v in found]


def test_parsing_the_dags_and_the_plugin_loads_nothing_heavy(airflow):
    files = [*ROOT.glob("dags/*.py"), *ROOT.glob("plugins/*.py")]
    done = subprocess.run([sys.executable, "-c", PARSE, *files], capture_output=True, check=True)
    loaded = set(json.loads(done.stdout.splitlines()[-1]))
    assert "hama_ops.airflow.operators" in loaded
    assert not loaded & {"numba", "dask", "distributed", "scipy", "pyarrow"}


def test_every_dag_is_described_and_has_a_form_that_refuses_nonsense(dags):
    from airflow.sdk.exceptions import ParamValidationError

    for path in {*ROOT.glob("dags/*.py")} - {ROOT / "dags/hama_jobs.py"}:  # see test_forms.py
        dag = dags[path.stem]
        assert dag.description
        assert dag.doc_md
        assert dag.params or path.stem == "hama_nightly_garbage"
        assert all(task.retries for task in dag.tasks)
        dag.params.validate()
        for name in dag.params:
            with pytest.raises(ParamValidationError):
                dag.params.get_param(name).resolve(-1)


def test_import_multiply_solve(run):
    solved = run("hama_import_multiply_solve").summary("solve")
    A = np.array([[4, 1, 0], [1, 4, 1], [0, 1, 4]])
    [x] = load(solved["output"])
    assert x.ravel() == pytest.approx(np.linalg.solve(A @ A, [1, 2, 3]))


def test_block_multiply(run):
    published = run("hama_block_multiply").summary("publish")
    assert published["output"] == "hama://example/product@1"
    A, B, C = load("example/multiply/a", "example/multiply/b", "example/product")
    assert np.allclose(C, A @ B, rtol=1e-12)


def test_the_check_of_a_product_sees_one_wrong_entry(dags, catalog):
    verify = sys.modules[next(m for m in sys.modules if m.endswith("_hama_block_multiply"))].verify
    A = np.random.default_rng(0).normal(size=(40, 40))
    wrong = A @ A
    wrong[3, 5] += 1e-6
    with hama.connect() as ws:
        for name, values in {"a": A, "right": A @ A, "wrong": wrong}.items():
            ws.matrix(values).save(name)
        assert verify(ws, "a", "a", "right") == "right"
        with pytest.raises(hama.InputError, match="wrong is off by"):
            verify(ws, "a", "a", "wrong")


def test_cg_solve(run):
    run("hama_cg_solve", side=20)
    b, x = load("example/solve/b", "example/solution")
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(20, 20))
    assert np.linalg.norm(b - sp.kronsum(line, line) @ x) <= 1e-8 * np.linalg.norm(b)


@pytest.mark.long
def test_daily_pagerank_starts_warm_and_skips_what_has_not_changed(run, tmp_path, capfd):
    first = run("hama_daily_pagerank").summary("rank")
    assert run("hama_daily_pagerank")["rank"].state == "skipped"
    unfolded = capfd.readouterr().out.rpartition("::group::Post Execute")[0]
    assert "Skipping: hama://example/ranks@1 already ranks this graph" in unfolded

    with hama.connect() as ws:
        ws.load("example/social").write(file := str(tmp_path / "edges.csv"))
    with open(file, "a") as edges:
        edges.write("1,2\n")
    second = run("hama_daily_pagerank", graph=file).summary("rank")
    assert second["iterations"] < first["iterations"]
    graph = nx.DiGraph(np.loadtxt(file, int, delimiter=",", skiprows=1).tolist())
    assert load("example/ranks") == [pytest.approx(nx.pagerank(graph, tol=1e-13), abs=1e-7)]

    unchanged = run("hama_daily_pagerank", graph=file)
    assert unchanged.summary("load")["result"] == "hama://example/social@2"
    assert (unchanged["rank"].state, unchanged.events()) == ("skipped", {})
    assert run("hama_daily_pagerank", damping=0.5).summary("rank")["version"] == 3


def test_word_count(run):
    [counts] = load(run("hama_word_count").summary("count")["output"])
    text = "a job is a graph of vertices a loop is one stage of the graph "
    assert counts == Counter((text + "workers keep the blocks of a matrix").split())


def test_identity_finds_its_events_and_keeps_its_labels(run, tmp_path, monkeypatch):
    assert run("hama_identity").summary("link")["vertices"] == 1000  # all but the kiosk
    pq.write_table(pa.table({"user": [1], "device": [-5]}), file := tmp_path / "events.parquet")
    monkeypatch.setenv("AIRFLOW_VAR_HAMA_IDENTITY_EVENTS", str(file))
    [labels] = load(run("hama_identity", flagged=None).summary("link")["output"])
    assert labels == {"device:-5": "device:0", "user:1": "device:0"}


def test_garbage_collection_keeps_recent_versions_unless_told(run, catalog, dags, monkeypatch):
    with hama.connect() as ws:
        for _ in range(3):
            ws.identity(3).save("a")
    assert run("hama_nightly_garbage").summary("collect")["removed"] == 0
    assert dags["hama_collect_garbage"].schedule is None
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW__CORE__DAG_RUN_CONF_OVERRIDES_PARAMS", "False")
        assert run("hama_collect_garbage", list_only=True).summary("collect")["dry_run"]
    assert run("hama_collect_garbage", days=0, keep=2).summary("collect")["removed"] == 1
    assert [version.number for version in catalog.history("a")] == [2, 3]
