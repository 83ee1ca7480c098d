"""Workers on hosts of their own, with TLS and no shared folder, and one host's link is cut.

The hosts are network namespaces that the test makes, joined by a bridge inside a further one.
"""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

import hama_ops as hama
from hama_ops.engines.bsp.balance import Balance
from hama_ops.runtime.daemons import make_credentials
from tests.faults.faults import JOBS, eager_checkpoints
from tests.support import eventually, missing

SCHEDULER = "tls://10.77.0.1:8786"
DAEMONS = [sys.executable, "-m", "hama_ops.runtime.daemons"]


def drive(store, result):
    """Runs in the scheduler's namespace."""

    def cut(progress):
        if job.report.checkpoints and not job.report.retries:
            subprocess.run(["ip", "link", "set", "port2", "down"], check=True)

    Balance.better = lambda *_: None  # or the loop might leave the worker before its link is cut
    with hama.connect(scheduler=SCHEDULER, store=store) as workspace:
        eventually(lambda: len(workspace.client.nthreads()) == 3, 90)
        with workspace.job("cut") as job, eager_checkpoints(), hama.watching(cut):
            answer = JOBS["cg"](workspace)
        with pytest.raises(hama.InputError, match="cannot see the store"):
            workspace.matrix([[1.0]]).save("unseen")
        with open(result, "wb") as file:
            pickle.dump((answer, job.report, len(workspace.client.nthreads())), file)


@pytest.fixture
def hosts():
    if os.geteuid() or not shutil.which("ip"):
        missing("network namespaces need root and iproute2")
    hub, *others = names = [f"hama-{os.getpid()}-{number}" for number in range(4)]

    def ip(host, command):
        subprocess.run(["ip", "-n", host, *command.split()], check=True)

    with ExitStack() as stack:
        for name in names:
            if subprocess.run(["ip", "netns", "add", name]).returncode:
                missing("this machine does not allow network namespaces")
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            ip(name, "link set lo up")
        ip(hub, "link add name switch up type bridge")
        ip(hub, "address add 10.77.0.1/24 dev switch")
        for number, name in enumerate(others, 2):
            ip(hub, f"link add port{number} up master switch type veth peer eth0 netns {name}")
            ip(name, f"address add 10.77.0.{number}/24 dev eth0")
            ip(name, "link set eth0 up")
        yield [["ip", "netns", "exec", name] for name in names]


@pytest.mark.timeout(240)
def test_a_job_survives_a_cut_link(hosts, undisturbed, tmp_path, monkeypatch):
    expected = undisturbed("cg")
    store, result = tmp_path / "store", tmp_path / "result"
    store.mkdir()
    make_credentials(tmp_path / "credentials")
    monkeypatch.setenv("HAMA_CREDENTIALS", str(tmp_path / "credentials"))
    hide_store = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', store]
    hub, *others = hosts
    with ExitStack() as stack:

        def start(*command):
            quiet = {"stderr": subprocess.DEVNULL, "start_new_session": True}
            process = stack.enter_context(subprocess.Popen(command, **quiet))
            stack.callback(os.killpg, process.pid, 9)

        start(*hub, *DAEMONS, "scheduler", "--host", "10.77.0.1")
        for number, host in enumerate(others, 2):
            own = "--host", f"10.77.0.{number}", "--threads", "1"
            start(*host, *hide_store, *DAEMONS, "workers", SCHEDULER, *own)
        eventually(lambda: not subprocess.run([*hub, *DAEMONS, "check", SCHEDULER]).returncode, 90)
        code = f"import sys; from {__name__} import drive; drive(*sys.argv[1:])"
        subprocess.run([*hub, sys.executable, "-c", code, store, result], check=True)
    answer, report, workers = pickle.loads(result.read_bytes())
    assert answer == expected
    assert (report.retries > 0, report.checkpoints > 1, workers) == (True, True, 2)
