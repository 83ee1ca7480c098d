import json
import socket
import subprocess
import sys
from dataclasses import asdict, replace

import psutil
import pytest

from hama_ops.errors import InputError, Unavailable
from hama_ops.stack.processes import Process, free_ports, require_free
from tests.support import living

STUBBORN = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
time.sleep(600)
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command):
        started.append(Process.start("the server", command, tmp_path / "server.log"))
        return started[-1]

    yield start
    for process in started:
        process.stop(grace=0)


def test_another_process_ends_it_and_its_children_from_the_record(start, tmp_path):
    process = start(sys.executable, "-c", STUBBORN)
    log = tmp_path / "server.log"
    process.wait_until(lambda: log.read_text().endswith("\n"), 30)
    child = psutil.Process(int(log.read_text()))
    script = (
        "import json, sys; from hama_ops.stack.processes import Process; "
        "Process(**json.loads(sys.argv[1])).stop(grace=0.1)"
    )
    subprocess.run([sys.executable, "-c", script, json.dumps(asdict(process))], check=True)
    assert not process.alive()
    assert not living([child])


def test_a_pid_that_now_belongs_to_another_process_is_left_alone(start):
    process = start("sleep", "600")
    earlier = replace(process, started=process.started - 1, uptime=process.uptime - 1)
    earlier.stop(grace=0)
    assert (earlier.alive(), process.alive()) == (False, True)
    assert replace(process, started=process.started - 3600).alive()  # the clock was set


def test_a_second_server_in_one_folder_is_refused(start):
    first = start("sleep", "600")
    with pytest.raises(InputError, match="already runs"):
        start("sleep", "600")
    first.stop()
    assert start("sleep", "600").alive()


@pytest.mark.parametrize(
    ("seconds", "timeout", "cause"), [("0", 30, "ended while"), ("600", 0.1, "did not answer")]
)
def test_a_server_that_never_answers_names_its_log(start, seconds, timeout, cause):
    with pytest.raises(Unavailable, match=rf"{cause}.*server\.log"):
        start("sleep", seconds).wait_until(lambda: False, timeout)


def test_a_taken_port_is_named():
    (port,) = free_ports(1)
    require_free(port, "HBase")
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(InputError, match=f"port {port} for HBase is taken"),
    ):
        require_free(port, "HBase")
