"""Workers on hosts of their own, with TLS, firewalls and no shared folder, and links are cut.

The hosts are network namespaces that the test makes, joined by a bridge inside a further one.
"""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import hama_ops as hama
from hama_ops.engines.bsp.balance import Balance
from hama_ops.runtime.cut_links import fewest_ends
from hama_ops.runtime.daemons import make_credentials
from hama_ops.stack import cluster_checks
from tests.faults.faults import JOBS, eager_checkpoints
from tests.five_jobs import multiply, run_five_jobs
from tests.support import eventually, missing

SCHEDULER = "tls://10.77.0.1:8786"
DAEMONS = [sys.executable, "-m", "hama_ops.runtime.daemons"]
DASK = [sys.executable, "-m", "dask"]
HIDE = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
FIREWALL = """
table ip wall {{
    set cut {{ type ipv4_addr; }}
    chain input {{
        type filter hook input priority 0
        ip saddr @cut drop
        iif lo accept
        ct state established,related accept
        tcp dport {port} accept
        {otherwise}
    }}
    chain outside {{
        type nat hook prerouting priority -100
        iifname eth0 tcp dport 9100 redirect to :9000
    }}
}}
"""


class Hosts:
    """Host 1 has the bridge, and hosts 2 to 4 are on it. Host 5 has a wire to host 1 alone."""

    def __init__(self, prefix):
        self.prefix = prefix

    def on(self, number):
        return ["ip", "netns", "exec", f"{self.prefix}{number}"]

    def run(self, number, command, **options):
        subprocess.run([*self.on(number), *command.split()], check=True, text=True, **options)

    def cut(self, one, other, verb="add"):
        for host, peer in (one, other), (other, one):
            self.run(host, f"nft {verb} element ip wall cut {{ 10.77.0.{peer} }}")


@pytest.fixture
def hosts():
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nft")):
        missing("network namespaces and their firewalls need root, iproute2 and nftables")
    hosts = Hosts(f"hama-{os.getpid()}-")
    with ExitStack() as stack:
        for number in range(1, 6):
            if subprocess.run(["ip", "netns", "add", name := f"{hosts.prefix}{number}"]).returncode:
                missing("this machine does not allow network namespaces")
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            hosts.run(number, "ip link set lo up")
        hosts.run(1, "ip link add name switch up type bridge")
        hosts.run(1, "ip address add 10.77.0.1/24 dev switch")
        for number in range(2, 6):
            wire = f"type veth peer eth0 netns {hosts.prefix}{number}"
            hosts.run(1, f"ip link add port{number} up {'master switch' * (number < 5)} {wire}")
            hosts.run(number, f"ip address add 10.77.0.{number}/24 dev eth0")
            hosts.run(number, "ip link set eth0 up")
        hosts.run(1, "ip route add 10.77.0.5/32 dev port5")
        hosts.run(1, "tee /proc/sys/net/ipv4/ip_forward", input="0", capture_output=True)
        yield hosts


@pytest.fixture
def start(hosts, tmp_path, monkeypatch):
    """Starts a server on a host. It sees neither the driver's store nor these tests' code."""
    (tmp_path / "store").mkdir()
    make_credentials(tmp_path / "credentials")
    monkeypatch.setenv("HAMA_CREDENTIALS", str(tmp_path / "credentials"))
    hide = ["unshare", "--mount", "sh", "-c", HIDE, tmp_path / "store", Path(__file__).parents[1]]
    with ExitStack() as stack:

        def start(number, *command):
            log = stack.enter_context(open(tmp_path / f"host{number}.log", "w"))
            process = subprocess.Popen(
                [*hosts.on(number), *hide, *command], stderr=log, start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, 9)

        yield start


def drive(hosts, number, driver, folder):
    """Runs `driver(hosts, workspace)` on a host, once there are three workers."""
    on_host = hosts.on(number)
    eventually(lambda: not subprocess.run([*on_host, *DAEMONS, "check", SCHEDULER]).returncode, 120)
    code = f"import sys; from {__name__} import _drive; _drive(*sys.argv[1:])"
    arguments = hosts.prefix, driver.__name__, folder
    subprocess.run([*on_host, sys.executable, "-c", code, *arguments], check=True)
    return pickle.loads((folder / "result").read_bytes())


def _drive(prefix, driver, folder):
    Balance.better = lambda *_: None  # or a loop might leave the worker before its link is cut
    with hama.connect(scheduler=SCHEDULER, store=Path(folder, "store")) as workspace:
        eventually(lambda: len(workspace.context.cluster.workers()) == 3, 120)
        result = globals()[driver](Hosts(prefix), workspace)
    Path(folder, "result").write_bytes(pickle.dumps(result))


def solve_and_cut(workspace, cut):
    """Cuts once the loop has a checkpoint."""
    cuts = [cut]

    def strike(_):
        if job.report.checkpoints and cuts:
            cuts.pop()()

    with workspace.job("cut") as job, eager_checkpoints(), hama.watching(strike):
        answer = JOBS["cg"](workspace)
    assert (job.report.retries > 0, job.report.checkpoints > 1) == (True, True)
    return answer


def behind_firewalls(hosts, workspace):
    def handlers():
        return workspace.client.run(lambda dask_worker: sorted(dask_worker.handlers))

    before, cluster = handlers(), workspace.context.cluster
    with workspace.job("five") as job:
        answers = run_five_jobs(workspace)
    assert (job.report.retries, job.report.bytes_moved > 0) == (0, True)
    assert cluster_checks.links(cluster) == "every worker reaches every other"

    solution = solve_and_cut(workspace, lambda: hosts.cut(2, 3))
    [left] = {worker.address for worker in cluster.workers()} - {"tls://10.77.0.4:9100"}
    with pytest.raises(hama.Unavailable, match=r"0\.2:9000 cannot reach tls://10\.77\.0\.3:9000"):
        cluster_checks.links(cluster)
    hosts.cut(2 if "0.2:" in left else 3, 4)  # and this time no loop is there to notice
    product = multiply(workspace)
    assert (len(cluster.workers()), len(workspace.client.nthreads())) == (1, 3)
    eventually(lambda: handlers() == before)
    return answers, solution, product


@pytest.mark.timeout(400)
def test_a_plain_cluster_with_only_its_own_ports_open(hosts, start, three, undisturbed, tmp_path):
    cert, key = (tmp_path / "credentials" / name for name in ("cert.pem", "key.pem"))
    common = "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key
    common += "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    for number, port, otherwise in (
        (1, 8786, "drop"),
        (2, 9000, "drop"),
        (3, 9000, "reject with tcp reset"),
        (4, 9000, "drop"),
        (5, 0, "drop"),
    ):
        hosts.run(number, "nft -f -", input=FIREWALL.format(port=port, otherwise=otherwise))
    start(1, *DASK, "scheduler", "--host", SCHEDULER, *common)
    for number, options in {
        2: "--host 10.77.0.2 --worker-port 9000",  # with a nanny that nobody can reach
        3: "--host 10.77.0.3 --worker-port 9000 --no-nanny",
        4: "--listen-address tls://10.77.0.4:9000 --no-nanny "
        "--contact-address tls://10.77.0.4:9100",
    }.items():
        own = "--nthreads", "1", "--local-directory", tmp_path / "store"
        start(number, *DASK, "worker", SCHEDULER, *options.split(), *own, *common)
    expected = run_five_jobs(three)
    answers, solution, product = drive(hosts, 5, behind_firewalls, tmp_path)
    assert (answers, solution, product) == (expected, undisturbed("cg"), expected["multiply"])


def lose_a_host(hosts, workspace):
    answer = solve_and_cut(workspace, lambda: hosts.run(1, "ip link set port2 down"))
    with pytest.raises(hama.InputError, match="cannot see the store"):
        workspace.matrix([[1.0]]).save("unseen")
    eventually(lambda: len(workspace.client.nthreads()) == 2)
    return answer


@pytest.mark.long
@pytest.mark.timeout(240)
def test_our_own_cluster_survives_a_host_that_is_cut_off(hosts, start, undisturbed, tmp_path):
    start(1, *DAEMONS, "scheduler", "--host", "10.77.0.1")
    for n in (2, 3, 4):
        start(n, *DAEMONS, "workers", SCHEDULER, "--host", f"10.77.0.{n}", "--threads", "1")
    assert drive(hosts, 1, lose_a_host, tmp_path) == undisturbed("cg")


def test_a_worker_that_reaches_nobody_is_the_only_one_left_out():
    assert fewest_ends([("a", "b"), ("a", "c"), ("a", "d")]) == ["a"]
    assert fewest_ends([("a", "b"), ("c", "d"), ("d", "c")]) == ["d", "b"]
