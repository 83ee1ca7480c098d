"""Standalone HBase on the local disk, and its Thrift gateway."""

from __future__ import annotations

import shutil
import socket
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

from hama_ops.errors import Unavailable
from hama_ops.stack import java
from hama_ops.stack.processes import LOOPBACK, Process, require_free
from hama_ops.storage.opening import hbase_extra


@dataclass(frozen=True)
class HBase:
    """Settings, data and logs lie in `folder`. Start the server, then the gateway."""

    folder: Path
    port: int  # the Thrift gateway's
    inner_port: int  # of the ZooKeeper inside HBase, by which the gateway finds the server
    bind: str = LOOPBACK  # for the gateway; the rest is always on loopback

    @property
    def url(self) -> str:
        return f"hbase://{LOOPBACK}:{self.port}"

    def start_server(self) -> Process:
        """Master, region server and their ZooKeeper, in one process."""
        with hbase_extra():
            import_module("hama_ops.storage.hbase")  # or nothing could use it
        require_free(self.inner_port, "HBase's own ZooKeeper")
        command = java.command("org.apache.hadoop.hbase.master.HMaster", "start", heap="3g")
        return Process.start("HBase", command, self.folder / "hbase.log", prepare=self._prepare)

    def start_gateway(self) -> Process:
        require_free(self.port, "HBase's Thrift gateway")
        command = java.command(
            "org.apache.hadoop.hbase.thrift.ThriftServer",
            *("-threadpool", "-b", self.bind, "-p", str(self.port), "--infoport", "-1"),
            heap="1g",
            options=("-XX:+UseParallelGC",),
        )
        return Process.start("HBase's Thrift gateway", command, self.folder / "gateway.log")

    def answers(self) -> bool:
        """Whether our tables exist and can be read. The gateway listens long before that."""
        from hama_ops.storage.hbase import HBaseStore

        store = HBaseStore(LOOPBACK, self.port)
        store.gateway.patience = 5
        try:
            socket.create_connection((LOOPBACK, self.port), timeout=2).close()
            store.check()
        except (OSError, Unavailable):
            return False
        return True

    def _prepare(self) -> None:
        folder = self.folder.absolute()
        # HBase keeps nothing lasting there, and would wait for a killed master's session to end.
        shutil.rmtree(folder / "zookeeper", ignore_errors=True)
        settings = {
            "hbase.cluster.distributed": "false",
            "hbase.rootdir": f"file://{folder}/data",
            "hbase.tmp.dir": folder / "tmp",
            "hadoop.tmp.dir": folder / "tmp",
            "hbase.zookeeper.property.dataDir": folder / "zookeeper",
            # A local disk: write the log as a plain file, and sync it before acknowledging.
            "hbase.unsafe.stream.capability.enforce": "false",
            "hbase.wal.provider": "filesystem",
            "hbase.wal.hsync": "true",
            # Loopback only, on ports of the system's choosing, and no web pages.
            "hbase.zookeeper.quorum": LOOPBACK,
            "hbase.zookeeper.property.clientPort": self.inner_port,
            "hbase.master.ipc.address": LOOPBACK,
            "hbase.regionserver.ipc.address": LOOPBACK,
            "hbase.master.hostname": "localhost",
            "hbase.unsafe.regionserver.hostname": "localhost",
            "hbase.master.port": 0,
            "hbase.regionserver.port": 0,
            "hbase.master.info.port": -1,
            "hbase.regionserver.info.port": -1,
            "hbase.thrift.info.port": -1,
            # With the default of 10 s, a busy or sleeping machine makes HBase abort.
            "zookeeper.session.timeout.localHBaseCluster": 86_400_000,
            "hbase.zookeeper.property.maxSessionTimeout": 86_400_000,
            # That ZooKeeper is lost only at shutdown, where retries would add 20 s.
            "zookeeper.recovery.retry": 0,
            # There is one region server, so there are no others to wait for.
            "hbase.master.wait.on.regionservers.mintostart": 1,
            "hbase.master.wait.on.regionservers.maxtostart": 1,
            "hbase.master.wait.on.regionservers.timeout": 0,
            "hbase.master.wait.on.regionservers.interval": 100,
            "hbase.regionserver.msginterval": 500,
            # Beyond this many connections the gateway queues them, and starts no more threads.
            "hbase.thrift.minWorkerThreads": 256,
            # We retry, so the gateway should not go on for 20 minutes after we have left.
            "hbase.client.operation.timeout": 30_000,
        }
        root = ElementTree.Element("configuration")
        for name, value in settings.items():
            entry = ElementTree.SubElement(root, "property")
            ElementTree.SubElement(entry, "name").text = name
            ElementTree.SubElement(entry, "value").text = str(value)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(folder / "hbase-site.xml", encoding="utf-8")
