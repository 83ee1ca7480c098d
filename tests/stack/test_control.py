"""Starts that fail, state that is stale, and what the doctor says of them."""

import json
import socket
from contextlib import closing

import psutil
import pytest

from hama_ops import settings
from hama_ops.stack import control, java, services
from hama_ops.stack.processes import Process, free_ports
from hama_ops.storage import gateway


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HAMA_HOME", str(tmp_path))
    for option, port in zip(services.PORTS, free_ports(len(services.PORTS)), strict=True):
        monkeypatch.setitem(services.PORTS, option, port)
    yield
    control.down()


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--workers", 0], "1 or more"),
        (["--workers", 10**6], "at most"),
        (["--scheduler-port", 70000], "65535"),
        (["--scheduler-port", 1, "--dashboard-port", 1], "a port of its own"),
    ],
)
def test_bad_options_are_refused(cli, options, cause):
    status, _, err = cli("up", *options)
    assert (status, cause in err) == (2, True)


def test_a_start_that_fails_leaves_nothing_running(cli, taken, zookeeper):
    before = set(psutil.Process().children())
    status, _, err = cli("up", "--hbase", "--dashboard-port", taken)  # after three have started
    assert (status, f"port {taken} for the dashboard is taken" in err) == (2, True)
    assert set(psutil.Process().children()) <= before
    assert control.status()["state"] == "down"


def test_no_java_is_named_by_up_and_by_doctor(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    status, _, err = cli("up", "--hbase")
    assert (status, "install Java 17" in err) == (2, True)
    status, out, _ = cli("doctor")
    assert (status, "install Java 17" in out) == (0, True)


def test_a_taken_port_is_avoided_and_a_reboot_is_noticed(cli, monkeypatch, taken, tmp_path):
    monkeypatch.setitem(services.PORTS, "scheduler_port", taken)
    assert f"{taken} (--scheduler-port)" in cli("doctor")[1]
    status = json.loads(cli("up", "--no-airflow", "--workers", 1, "--json")[1])
    assert settings.resolve().scheduler == status["scheduler"] != f"tls://127.0.0.1:{taken}"
    assert (status["store"], status["locks"]) == (settings.default_store(), None)

    # As after a reboot: the record stays, and its pids go to other programs.
    state = settings.stack_state()
    control.down()
    other = Process.start("another", ["sleep", "600"], tmp_path / "another.log")
    for process in state["processes"].values():
        process["pid"] = other.pid
    (settings.stack_folder() / "state.json").write_text(json.dumps(state))
    try:
        assert (control.status()["state"], settings.resolve().scheduler) == ("stopped", None)
        assert (control.down(), other.alive()) == ([], True)
    finally:
        other.stop(grace=0)


def test_doctor_names_the_wrong_thrift_transport(cli, hbase, zookeeper, monkeypatch):
    (port,) = free_ports(1)
    arguments = "-threadpool", "--framed", "-b", "127.0.0.1", "-p", str(port), "--infoport", "-1"
    command = java.command("org.apache.hadoop.hbase.thrift.ThriftServer", *arguments, heap="256m")
    framed = Process.start("a framed gateway", command, hbase.server.folder / "framed.log")
    monkeypatch.setattr(gateway, "PATIENCE", 1)
    try:
        framed.wait_until(lambda: listens(port), 120)
        store = f"hbase://127.0.0.1:{port}"
        status, out, _ = cli("doctor", "--store", store, "--locks", zookeeper.url)
    finally:
        framed.stop(grace=0)
    assert (status, "unframed and with the binary protocol" in out) == (1, True)


def listens(port):
    with closing(socket.socket()) as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_credentials_that_are_not_there_are_named(cli, monkeypatch, tmp_path, taken):
    monkeypatch.setenv("HAMA_CREDENTIALS", str(tmp_path))
    status, out, _ = cli("doctor", "--scheduler", f"tls://127.0.0.1:{taken}")
    assert (status, "must hold a readable cert.pem" in out) == (1, True)
