import asyncio
import ipaddress
import logging
import os
import random
import signal
import stat
import subprocess
import sys
import threading
import urllib.request
from datetime import timedelta

import dask
import numpy as np
import psutil
import pytest
from distributed import Client

import hama_ops as hama
from hama_ops.runtime import daemons
from hama_ops.runtime.internals import unix
from hama_ops.stack.processes import free_ports
from tests.support import eventually, living, missing


def listening(pids):
    return [
        connection.laddr
        for pid in pids
        for connection in psutil.Process(pid).net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    ]


@pytest.mark.parametrize("kind", ["threads", "unix", "tls"])
def test_a_private_cluster_listens_on_loopback_only_and_leaves_nothing(kind, monkeypatch):
    if kind == "tls":
        monkeypatch.setattr(unix, "LONGEST_FOLDER", 0)
    with hama.connect(workers=None if kind == "threads" else 2, dashboard=True) as workspace:
        graph = workspace.graph(["a"], ["b"], partitions=2)
        assert hama.pagerank(graph).top(1) == [("b", pytest.approx(37 / 57))]
        pids = set(workspace.client.run(os.getpid).values())
        sockets = listening({os.getpid(), *pids})
        assert sockets
        assert all(ipaddress.ip_address(address.ip).is_loopback for address in sockets)
        with urllib.request.urlopen(workspace.dashboard) as page:
            assert b"Dask" in page.read()
        scheme, _, where = workspace.context.cluster.address.partition("://")
        assert scheme == kind.replace("threads", "inproc")
        folder = where.rpartition(":")[0]
        if kind == "unix":
            assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700
        if kind == "tls":
            with pytest.raises(OSError, match=r"(?i)timed out|closed"):
                Client(f"tcp://{where}", timeout=1, set_as_default=False)
    assert not any(map(psutil.pid_exists, pids - {os.getpid()}))
    assert not os.path.exists(folder)
    with pytest.raises(hama.HamaError, match="workspace is closed"):
        hama.pagerank(graph)


def test_the_dashboard_is_closed_to_other_accounts_of_the_machine():
    if os.geteuid() or sys.platform != "linux":
        missing("acting as another account needs root on Linux")
    code = (
        "import os, sys, encodings.idna, http.client\n"
        "page = http.client.HTTPConnection(sys.argv[1])\n"
        "os.setuid(int(sys.argv[2]))\n"
        "page.request('GET', '/info/main/logs.html')\n"
        "print(page.getresponse().status)\n"
    )
    with hama.connect(dashboard=True) as workspace:
        command = [sys.executable, "-c", code, workspace.dashboard.split("/")[2]]
        own, other = (
            subprocess.run([*command, uid], capture_output=True) for uid in ("0", "65534")
        )
    assert (own.stdout, other.stdout) == (b"200\n", b"")
    assert b"onnection" in other.stderr.splitlines()[-1]


def test_workers_do_not_run_a_script_without_a_main_guard_again(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import hama_ops as hama\n"
        "print('started')\n"
        "ws = hama.connect(workers=2)\n"  # and never closed
        "print((ws.matrix([[1, 2], [3, 4]], partitions=2) @ [1, 1]).to_numpy())\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("started\n[3 7]\n", "", 0)


def test_workers_end_with_a_driver_that_is_killed():
    code = (
        "import os, time, hama_ops as hama\n"
        "ws = hama.connect(workers=2)\n"
        "print(ws.context.cluster.address, *ws.client.run(os.getpid).values(), flush=True)\n"
        "time.sleep(100)\n"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True
    ) as driver:
        address, *pids = driver.stdout.readline().split()
        workers = [psutil.Process(int(pid)) for pid in pids]
        driver.kill()
    eventually(lambda: not living(workers))
    assert not os.path.exists(address.removeprefix("unix://").rpartition(":")[0])


def test_forked_workers_draw_different_numbers(three):
    for draw in (lambda: random.random(), lambda: np.random.rand()):
        assert len(set(three.client.run(draw).values())) == 3


def test_workers_come_back_after_their_fork_server_is_killed():
    with hama.connect(workers=2) as workspace:
        held = workspace.matrix(np.eye(4), partitions=2).persist()
        workers = list(map(psutil.Process, workspace.client.run(os.getpid).values()))
        workers[0].parent().kill()
        while living(workers):  # a driver that holds the GIL gives them time to clean up
            sum(range(10**6))
        assert held.sum() == 4
        eventually(lambda: len(workspace.context.cluster.workers()) == 2)


def test_a_worker_is_replaced_for_a_driver_that_ignores_its_children():
    usual = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        workspace = hama.connect(workers=2)
    finally:
        signal.signal(signal.SIGCHLD, usual)
    with workspace:
        workers = workspace.client.cluster.scheduler.workers
        os.kill(victim := next(iter(workers.values())).pid, signal.SIGKILL)
        eventually(lambda: len({worker.pid for worker in workers.copy().values()} - {victim}) == 2)


def test_workers_that_cannot_start_are_reported_at_once(monkeypatch):
    monkeypatch.setattr("hama_ops.runtime.local_cluster._as_limit", lambda _: "no size")
    with pytest.raises(hama.Unavailable, match="could not start 2 worker"):
        hama.connect(workers=2, memory="1GB")


def test_connect_works_inside_an_event_loop_as_in_a_notebook():
    async def cell():
        with hama.connect() as workspace:
            return hama.solve(workspace.matrix(2 * np.eye(2)), [2, 4]).x.to_numpy()

    np.testing.assert_allclose(asyncio.run(cell()), [1, 2])


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("hama_ops.runtime.dialling.CONNECT_SECONDS", 0.5)
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(hama.Unavailable, match=f"no Dask scheduler answers at {address}"):
        hama.connect(scheduler=address)


@pytest.mark.parametrize(
    "settings",
    [{"workers": 0}, {"workers": 1.5}, {"scheduler": 5}, {"scheduler": "nope://x"}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(hama.InputError):
        hama.connect(**settings)


def test_a_bad_address_leaves_no_client_for_the_collector():
    before = set(threading.enumerate())
    with pytest.raises(hama.InputError) as failure:  # which keeps the client from being collected
        hama.connect(scheduler="nope://x")
    assert "nope://x" in str(failure.value)
    assert not [
        thread for thread in set(threading.enumerate()) - before if thread.name == "IO loop"
    ]


def test_a_private_cluster_neither_mutes_nor_fills_the_users_log(caplog):
    caplog.set_level("INFO")
    with hama.connect():
        logging.getLogger("mine").info("still heard")
    assert caplog.messages == ["still heard"]


def test_dasks_log_is_heard_again_whichever_workspace_closes_first():
    level = logging.getLogger("distributed").level
    logging.getLogger("distributed").setLevel(logging.INFO)
    for workspace in [hama.connect(), hama.connect()]:
        workspace.close()
    assert logging.getLogger("distributed").level == logging.INFO
    logging.getLogger("distributed").setLevel(level)


def test_workers_spill_to_the_configured_folder(tmp_path):
    folder = tmp_path / "not yet there"
    with dask.config.set(temporary_directory=str(folder)), hama.connect(workers=1) as workspace:
        [found] = workspace.client.run(lambda dask_worker: dask_worker.local_directory).values()
        [setting] = workspace.client.run(dask.config.get, "temporary-directory").values()
    assert setting == str(folder)
    assert found.startswith(setting)


def test_credentials_stay_until_they_near_their_end(tmp_path, monkeypatch):
    def key():
        daemons.make_credentials(tmp_path)
        return (tmp_path / "key.pem").read_text()

    first = key()
    os.utime(tmp_path / "cert.pem", (0, 0))
    assert key() == first
    monkeypatch.setattr(daemons, "RENEW_BEFORE", timedelta(days=400))
    assert key() != first


def test_a_forked_child_runs_jobs_after_its_parent_has():
    script = """
import multiprocessing, hama_ops as hama
def trace(n):
    with hama.connect() as ws:
        return float((ws.identity(n) @ ws.identity(n)).to_numpy().sum())
trace(2)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(trace, [3]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60).strip() == b"3.0"
