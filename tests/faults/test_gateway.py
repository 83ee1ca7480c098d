"""A real Dask Gateway, with its local back end on loopback, scaling from zero."""

import ipaddress
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from dask_gateway import BasicAuth, Gateway

import hama_ops as hama
from hama_ops.runtime.release import PLUGIN
from hama_ops.stack.processes import free_ports, is_free
from tests.five_jobs import run_five_jobs
from tests.support import eventually

CONFIG = """
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.DaskGateway.address = "127.0.0.1:{api}"
c.Proxy.address = "127.0.0.1:{proxy}"
c.SimpleAuthenticator.password = {password!r}
c.LocalBackend.clusters_directory = {folder!r}
c.ClusterConfig.scheduler_cmd = [{python!r}, "-m", "dask", "scheduler", "--no-dashboard"]
c.ClusterConfig.worker_cmd = [{python!r}, "-m", "dask", "worker", "--host", "127.0.0.1"]
c.ClusterConfig.environment = {{"PYTHONPATH": {path!r}}}
c.ClusterConfig.adaptive_period = 0.5
"""


@pytest.fixture
def gateway(tmp_path):
    api, proxy = free_ports(2)
    password, config = os.urandom(16).hex(), tmp_path / "config.py"
    places = {"folder": str(tmp_path), "python": sys.executable, "path": os.getcwd()}
    config.write_text(CONFIG.format(api=api, proxy=proxy, password=password, **places))
    command = [sys.executable, "-m", "dask_gateway_server", "--config", config]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.STDOUT) as server:
        try:
            eventually(lambda: not (is_free(api) or is_free(proxy)), 90)
            with Gateway(f"http://127.0.0.1:{proxy}", auth=BasicAuth("team", password)) as client:
                eventually(lambda: answers(client))
                yield client, server
        finally:
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def answers(gateway):
    with suppress(Exception):  # the proxy learns its routes a moment after it listens
        return gateway.list_clusters() == []


@pytest.mark.timeout(300)
def test_five_jobs_on_a_gateway(gateway):
    gateway, server = gateway
    with gateway.new_cluster() as cluster, cluster.get_client(set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=2)
        with hama.connect(scheduler=client) as workspace:
            run_five_jobs(workspace)
            cluster.scale(2)  # so that loops have links, whatever adapting chose
            eventually(lambda: len(workspace.context.cluster.workers()) == 2, 90)
            run_five_jobs(workspace)
            for process in [server, *server.children(recursive=True)]:
                for socket in process.net_connections("inet"):
                    assert ipaddress.ip_address(socket.laddr.ip).is_loopback
        assert PLUGIN not in client.run_on_scheduler(
            lambda dask_scheduler: [*dask_scheduler.plugins]
        )
        cluster.adapt(minimum=0, maximum=2)
        eventually(lambda: not client.nthreads(), 60)
