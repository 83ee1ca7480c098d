"""`hama up --hbase` and what users do with it. The tests share one stack; the last ends it."""

import json
import os
import socket
import ssl
import stat
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.io
import scipy.sparse as sp

import hama_ops as hama
from hama_ops import settings
from hama_ops.runtime.daemons import make_credentials, worker_count
from hama_ops.stack import control
from hama_ops.stack.processes import Process, free_ports
from hama_ops.storage.draft import Draft
from tests.servers import require_java
from tests.support import living

PORTS = ("scheduler", "dashboard", "hbase", "zookeeper")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The chosen ports, and what `hama up` printed from a process that has since ended."""
    require_java()
    home, extra = tmp_path_factory.mktemp("a home"), tmp_path_factory.mktemp("extra")
    (extra / "only_for_up.py").write_text("ANSWER = 42")
    ports = dict(zip(PORTS, free_ports(4), strict=True))
    command = [sys.executable, "-m", "hama_ops", "up", "--hbase", "--workers=2", "--json"]
    command += ["--no-airflow", *(f"--{name}-port={port}" for name, port in ports.items())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAMA_HOME", str(home))
        try:
            env = {**os.environ, "PYTHONPATH": str(extra)}
            yield ports, json.loads(subprocess.check_output(command, env=env))
        finally:
            control.down()


@pytest.fixture
def ask(stack, cli):
    def ask(*arguments):
        status, out, err = cli(*arguments, "--json")
        assert status == 0, (out, err)
        return json.loads(out)

    return ask


def family():
    parents = [psutil.Process(pid) for pid in control.status()["processes"].values()]
    return [member for parent in parents for member in [parent, *parent.children(recursive=True)]]


def kill(*names):
    for name in names:
        Process(**settings.stack_state()["processes"][name]).stop(grace=0)


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_status_gives_the_chosen_addresses(stack, ask):
    ports, printed = stack
    status = ask("status")
    assert status == printed == ask("up")  # a second `up` starts nothing
    assert [status[key] for key in ("state", "scheduler", "dashboard", "store", "locks")] == [
        "up",
        f"tls://127.0.0.1:{ports['scheduler']}",
        f"http://127.0.0.1:{ports['dashboard']}/status",
        f"hbase://127.0.0.1:{ports['hbase']}",
        f"zookeeper://127.0.0.1:{ports['zookeeper']}",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"Dask" in opener.open(status["dashboard"]).read()


def test_other_options_for_a_running_stack_are_refused(stack, cli):
    status, _, err = cli("up", "--workers", 3)
    assert (status, "with --workers 2; run `hama down` first" in err) == (2, True)


def test_jobs_run_from_hbase_to_hbase(stack, ask, cli, tmp_path):
    a = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(60, 60)).tocsr()
    scipy.io.mmwrite(tmp_path / "a.mtx", a)
    np.save(tmp_path / "b.npy", a @ np.arange(60.0))
    (tmp_path / "g.txt").write_text("a b\n")
    ask("import", tmp_path / "a.mtx", "a", "--partitions", 7)
    ask("import", tmp_path / "b.npy", "b")
    ask("import", tmp_path / "g.txt", "g", "--graph", "--partitions", 2)
    ask("multiply", "hama://a", "hama://a", "-o", "hama://square")
    ask("solve", "hama://a", "hama://b", "-o", "hama://x")
    assert ask("pagerank", "hama://g", "-o", "hama://ranks")["store"] == stack[1]["store"]
    assert f"using the store {stack[1]['store']}" in cli("ls")[2]
    assert ask("info", "x")["lineage"]["inputs"] == ["hama://a@1", "hama://b@1"]
    with hama.connect() as ws:
        assert ws.client.scheduler.address == stack[1]["scheduler"]
        assert len(ws.client.nthreads()) == 2
        assert np.array_equal(ws.load("square").to_numpy(), (a @ a).toarray())
        assert ws.load("x").to_numpy() == pytest.approx(np.arange(60.0), abs=1e-5)
        assert ws.load("ranks").to_dict() == pytest.approx({"a": 20 / 57, "b": 37 / 57})
        # The loops have opened their own links between the workers by now.
        sockets = [each for member in family() for each in member.net_connections()]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert {each.laddr.port for each in sockets} >= set(stack[0].values())
    assert not Path(settings.default_store()).exists()


def test_only_the_holder_of_the_key_gets_in(stack, tmp_path):
    address, ours = stack[1]["scheduler"], settings.stack_credentials()
    assert worker_count(address, ours) == 2
    for path in (settings.stack_folder(), ours, ours / "key.pem"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    make_credentials(tmp_path)
    for certificate in (None, tmp_path / "cert.pem"):
        # This client trusts any server, so a refusal can only be the scheduler's.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            context.load_cert_chain(certificate, tmp_path / "key.pem")
        assert greeting(context, stack[0]["scheduler"]) == b""
    context.load_cert_chain(ours / "cert.pem", ours / "key.pem")
    assert greeting(context, stack[0]["scheduler"]) != b""


def greeting(context, port):
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)) as link:
            return link.recv(1)
    except (ssl.SSLError, ConnectionError):
        return b""


def test_the_caller_and_the_environment_come_before_the_stack(stack, monkeypatch, tmp_path):
    status, credentials = stack[1], settings.stack_credentials()
    assert settings.resolve(store=tmp_path, workers=1) == settings.Settings(
        str(tmp_path), workers=1
    )
    monkeypatch.setenv("HAMA_STORE", status["store"].replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("HAMA_SCHEDULER", status["scheduler"])
    chosen = settings.resolve()
    assert (chosen.locks, chosen.credentials) == (status["locks"], credentials)
    other = settings.resolve(store="hbase://other.invalid", scheduler="tls://other.invalid")
    assert (other.locks, other.credentials) == (None, None)
    # From another home this is somebody's own TLS cluster.
    monkeypatch.setenv("HAMA_HOME", str(tmp_path))
    monkeypatch.setenv("HAMA_CREDENTIALS", str(credentials))
    with hama.connect(store=tmp_path) as ws:
        assert ws.client.scheduler.address == status["scheduler"]


def test_a_dead_worker_is_replaced_and_imports_what_up_could(stack):
    with hama.connect() as ws:
        pid = min(ws.client.run(os.getpid).values())
        before = set(ws.client.nthreads())
        psutil.Process(pid).kill()
        until(lambda: len(now := set(ws.client.nthreads())) == 2 and now != before)
        answers = ws.client.run(lambda: __import__("only_for_up").ANSWER)
    assert list(answers.values()) == [42, 42]


def test_doctor_finds_a_store_that_workers_cannot_see(stack, ask, cli, monkeypatch, tmp_path):
    assert {check["check"] for check in ask("doctor")["checks"]} >= {"versions", "shared store"}
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli("doctor", "--store", "/proc/self/cwd/store")  # another in each process
    assert (status, "2 of 2 workers cannot see" in out) == (1, True)


def test_doctor_finds_another_version_on_the_workers(stack, cli, monkeypatch, tmp_path):
    (tmp_path / "numba-0.1.dist-info").mkdir()
    (tmp_path / "numba-0.1.dist-info/METADATA").write_text("Name: numba\nVersion: 0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, out, _ = cli("doctor")
    assert (status, "numba is 0.1 here and" in out) == (1, True)


@pytest.mark.long
def test_a_save_goes_on_across_a_restart_of_the_gateway(stack, ask, monkeypatch):
    killed, publish = threading.Event(), Draft.publish

    def publish_late(*arguments, **named):  # however fast the blocks are written
        killed.wait(60)
        return publish(*arguments, **named)

    monkeypatch.setattr(Draft, "publish", publish_late)
    values = np.random.default_rng(0).random((4000, 3000))
    with hama.connect() as ws, ThreadPoolExecutor(1) as pool:
        matrix, store = ws.matrix(values, block_size=500).persist(), ws.catalog.store
        store.gateway.patience = 120  # a loaded machine starts Java slowly
        known = set(store.objects())

        def has_blocks(object_id):
            table = "hama.versions.table"
            return store.gateway.call(lambda c: c.table(table).row(object_id, ["block"]))

        saving = pool.submit(matrix.save, "interrupted")
        until(lambda: any(map(has_blocks, set(store.objects()) - known)))
        kill("gateway")
        assert not saving.done()
        killed.set()
        ask("up")
        assert np.array_equal(ws.load(saving.result().uri).to_numpy(), values)


@pytest.mark.long
def test_a_crash_misleads_nobody_and_down_ends_exactly_the_stack(stack, ask, cli, tmp_path):
    np.save(tmp_path / "m.npy", np.eye(3))
    ask("import", tmp_path / "m.npy", "kept")
    kill("hbase", "scheduler")

    status, out, _ = cli("status", "--json")
    assert (status, json.loads(out)["state"], json.loads(out)["scheduler"]) == (
        1,
        "partly up",
        None,
    )
    status, _, err = cli("import", tmp_path / "m.npy", "lost")
    assert (status, err.count("\n"), "has stopped; `hama up`" in err) == (1, 1, True)
    assert "not running: hbase" in cli("doctor")[1]
    assert settings.resolve(store=tmp_path).scheduler is None

    assert ask("up")["store"] == stack[1]["store"]
    ask("export", "kept", tmp_path / "back.npy")
    assert np.array_equal(np.load(tmp_path / "back.npy"), np.eye(3))

    ours = family()
    bystander = Process.start("another", ["sleep", "600"], tmp_path / "another.log")
    try:
        assert len(ask("down")["stopped"]) == 5
        assert bystander.alive()
    finally:
        bystander.stop(grace=0)
    assert living(ours) == []
    assert (ask("status")["state"], ask("down")["stopped"]) == ("down", [])
    assert ask("ls") == {"store": settings.default_store(), "objects": []}

    ask("up", "--hbase", "--no-airflow", "--workers=1", *(f"--{name}-port=0" for name in PORTS))
    assert ask("info", "kept")["size"] == "3 x 3 dense"
