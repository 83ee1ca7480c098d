"""Real HBase and ZooKeeper on free loopback ports, started once for a whole test run.

Import the fixtures into a conftest.py, then `open_catalog(hbase.url, zookeeper.url)`.
The tests of a run share the servers, so each should use names of its own.
"""

import importlib.util
import shutil

import pytest

from hama_ops.errors import HamaError
from hama_ops.stack import java
from hama_ops.stack.hbase import HBase
from hama_ops.stack.processes import free_ports
from hama_ops.stack.zookeeper import ZooKeeper
from tests.support import missing

RUNNING = pytest.StashKey[dict]()


class Running:
    """A server whose processes a test may kill and start again."""

    def __init__(self, server, /, **starters):
        self.server = server
        self.url = server.url
        self.port = server.port
        self.starters = starters
        self.processes = {}

    def start(self):
        """Start whatever is not running, and wait until the server answers."""
        for part, start in self.starters.items():
            if part not in self.processes:
                self.processes[part] = start()
        self.processes["server"].wait_until(self.server.answers, 180)

    def kill(self, *parts):
        """SIGKILL the named processes, or all of them."""
        for part in parts or list(self.processes):
            self.processes.pop(part).stop(grace=0)

    def end(self):
        self.kill()
        shutil.rmtree(self.server.folder, ignore_errors=True)


def require_java():
    if not all(map(importlib.util.find_spec, ["happybase", "kazoo"])):
        missing("the hbase extra is not installed")
    try:
        java.java()
        java.jars()
    except HamaError as error:
        missing(str(error))


def shared(config, name, make):
    # pytest sets a fixture up again for each conftest.py that imports it.
    running = config.stash.setdefault(RUNNING, {})
    if name not in running:
        require_java()
        running[name] = make()
        config.add_cleanup(running[name].end)
    running[name].start()
    return running[name]


@pytest.fixture(scope="session")
def hbase(pytestconfig, tmp_path_factory):
    def make():
        server = HBase(tmp_path_factory.mktemp("hbase"), *free_ports(2))
        return Running(server, server=server.start_server, gateway=server.start_gateway)

    return shared(pytestconfig, "hbase", make)


@pytest.fixture(scope="session")
def zookeeper(pytestconfig, tmp_path_factory):
    def make():
        server = ZooKeeper(tmp_path_factory.mktemp("zookeeper"), *free_ports(1))
        return Running(server, server=server.start)

    return shared(pytestconfig, "zookeeper", make)
