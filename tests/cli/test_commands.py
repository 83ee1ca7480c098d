import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from hama_ops.cli import app
from hama_ops.stack.processes import free_ports
from hama_ops.storage import open_catalog
from tests.support import eventually

HAMA = [sys.executable, "-m", "hama_ops"]
MARKET = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 4\n2 2 3\n1 2 0\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAMA_STORE", str(tmp_path / "store"))
    Path("a.mtx").write_text(MARKET)
    Path("cut.mtx").write_text(MARKET.removesuffix("1 2 0\n"))
    Path("edges.csv").write_text("src,dst\na,b\n")
    np.save("b.npy", [4.0, 6.0])
    np.save("long.npy", np.ones(3))
    np.save("nan.npy", [1.0, np.nan])


def test_import_compute_export_and_remove(cli):
    assert json.loads(cli("import", "a.mtx", "a", "--json")[1])["output"] == "hama://a@1"
    assert cli("multiply", "hama://a", "hama://a", "-o", "hama://square")[0] == 0
    assert cli("solve", "hama://square", "b.npy", "-o", "hama://x", "--purpose", "why")[0] == 0
    assert cli("export", "x", "x.npy")[0] == 0
    np.testing.assert_allclose(np.load("x.npy"), [4 / 16, 6 / 9])
    described = json.loads(cli("info", "x", "--json")[1])
    assert described["purpose"] == "why"
    assert described["lineage"]["inputs"] == ["hama://square@1", os.path.abspath("b.npy")]
    assert cli("rm", "square")[0] == 0
    assert [o["name"] for o in json.loads(cli("ls", "--json")[1])["objects"]] == ["a", "x"]


def test_a_stored_graph_is_ranked_and_summarised(cli):
    assert cli("import", "edges.csv", "g", "--graph")[0] == 0
    summary = json.loads(cli("pagerank", "hama://g", "--json")[1])
    assert summary["top"] == [["b", pytest.approx(37 / 57)], ["a", pytest.approx(20 / 57)]]
    assert "pagerank-epoch" in summary["report"]["stages"]
    assert "pagerank-epoch" in cli("pagerank", "hama://g", "--report")[1]
    assert "b  0.649123" in cli("pagerank", "hama://g")[1]


@pytest.mark.parametrize(
    ("command", "engine"),
    [("multiply a.mtx a.mtx", "dag"), ("pagerank edges.csv", "bsp"), ("solve a.mtx b.npy", "bsp")],
)
def test_explain_prints_the_plan_and_writes_nothing(cli, command, engine):
    status, out, _ = cli(*command.split(), "--explain", "-o", "hama://out")
    assert (status, f"engine: {engine}" in out) == (0, True)
    assert json.loads(cli(*command.split(), "--explain", "--json")[1])["engine"] == engine
    assert json.loads(cli("ls", "--json")[1])["objects"] == []


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("multiply a.mtx long.npy", 2, "shapes do not fit"),
        ("solve a.mtx long.npy", 2, "shapes do not fit"),
        ("multiply a.mtx absent.mtx", 2, "absent.mtx"),
        ("multiply a.mtx cut.mtx", 2, "cut off"),
        ("solve a.mtx nan.npy", 2, "NaN"),
        ("multiply a.mtx hama://kepd", 2, "did you mean 'kept'"),
        ("multiply a.mtx a.mtx --method fast", 2, "method"),
        ("multiply a.mtx a.mtx --partitions 0", 2, "partitions"),
        ("multiply a.mtx a.mtx --workers many", 2, "--workers"),
        ("multiply a.mtx a.mtx --workers 1 --memory lots", 2, "memory"),
        ("pagerank edges.csv --damping 2", 2, "damping"),
        ("pagerank edges.csv --max-iterations 1", 3, "max_iterations"),
        ("multiply a.mtx a.mtx --scheduler {closed}", 1, "no Dask scheduler answers"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, monkeypatch, command, status, cause):
    monkeypatch.setattr("hama_ops.runtime.dialling.CONNECT_SECONDS", 0.3)
    cli("import", "a.mtx", "kept")
    Path("kept.csv").write_text("as it was")
    arguments = command.format(closed=f"tcp://127.0.0.1:{free_ports(1)[0]}").split()
    for output in ("kept.csv", "hama://kept"):
        found, out, error = cli(*arguments, "-o", output)
        assert (found, out, error.count("\n")) == (status, "", 1)
        assert cause in error
    assert Path("kept.csv").read_text() == "as it was"
    with open_catalog("store") as catalog:
        assert [version.uri for version in catalog.list()] == ["hama://kept@1"]


@pytest.mark.parametrize(
    "command",
    [
        "qr a.mtx -o f.csv --r-output ./f.csv",
        "qr a.mtx -o f.csv --r-output ~/f.csv",
        "qr a.mtx -o f.csv --r-output file://f.csv",
        "qr a.mtx -o hama://\u00e9 --r-output hama://e\u0301",
        "kmeans a.mtx -k 1 -o f.csv --centers f.csv",
    ],
)
def test_two_results_cannot_go_to_one_place(cli, monkeypatch, tmp_path, command):
    monkeypatch.setenv("HOME", str(tmp_path))
    status, _, error = cli(*command.split())
    assert (status, "same place" in error, Path("f.csv").exists()) == (2, True, False)


@pytest.mark.parametrize(("job", "far"), [("bfs", 2), ("sssp", 5)])
def test_a_summary_of_distances_starts_with_the_nearest(cli, job, far):
    unreachable = "".join(f"{k},30,1\n" for k in range(20))
    Path("edges.csv").write_text(f"src,dst,weight\n30,32,1\n32,31,4\n{unreachable}")
    command = job, "edges.csv", "--source", 30, "--partitions", 3
    top = json.loads(cli(*command, "--json")[1])["top"]
    assert top[:4] == [[30, 0], [32, 1], [31, far], [0, "inf"]]
    assert cli(*command, "-o", "hama://distances")[0] == 0
    with open_catalog("store") as catalog:
        assert catalog.annotations("distances")["details"]["top"][:3] == top[:3]


def test_a_report_leaves_the_algorithms_own_figures(cli):
    out = cli("bfs", "edges.csv", "--source", "a", "--report")[1]
    labels = {line.partition("  ")[0] for line in out.splitlines()}
    assert {"supersteps", "total supersteps", "messages"} <= labels


def test_ids_cannot_act_on_the_terminal(cli):
    Path("edges.csv").write_text("src,dst\n[bold]a,\x1b[2Jb\n")
    out = cli("pagerank", "edges.csv")[1]
    assert "\x1b" not in out
    assert "[bold]a" in out


def test_help_loads_no_heavy_library():
    code = (
        "import sys, hama_ops.cli as cli; cli.run(['--help']); cli.run(['solve', '--help']);"
        "print(*sorted({'numpy', 'scipy', 'numba', 'dask', 'distributed', 'pyarrow', 'airflow'}"
        " & sys.modules.keys()), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pagerank" in done.stdout
    assert done.stderr == "\n"


def test_every_command_has_help(cli):
    for command in app.registered_commands:
        status, out, _ = cli(command.name or command.callback.__name__.rstrip("_"), "--help")
        assert (status, "Usage: hama" in out) == (0, True)


@pytest.mark.parametrize("cluster", [[], ["--workers", "2"]])
def test_ctrl_c_stops_the_work_and_leaves_no_process(cluster):
    terminal, its_end = pty.openpty()
    command = [
        *HAMA,
        "pagerank",
        "edges.csv",
        "--iterations",
        "1000000000",
        "-o",
        "r.csv",
        *cluster,
    ]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stderr=its_end, env=environment) as job:
        os.close(its_end)
        shown = b""
        while b"iteration=" not in shown:  # the progress bar, which only a terminal gets
            shown += os.read(terminal, 4096)
        children = psutil.Process(job.pid).children(recursive=True)
        job.send_signal(signal.SIGINT)
        with suppress(OSError):  # the terminal closes with the job
            while more := os.read(terminal, 4096):
                shown += more
        os.close(terminal)
    assert job.returncode == 130
    assert b"Traceback" not in shown
    assert len(children) == (3 if cluster else 0)  # with their fork server
    eventually(lambda: not any(child.is_running() for child in children))
    assert not Path("r.csv").exists()


def test_the_demo_shows_and_stores_its_results(cli):
    demo = Path(__file__).parents[2] / "examples/demo.py"
    done = subprocess.run([sys.executable, demo], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "hottest point is at 751.3" in done.stdout
    names = [entry["name"] for entry in json.loads(cli("ls", "--json")[1])["objects"]]
    assert names == ["demo/heat", "demo/ranks", "demo/square"]
