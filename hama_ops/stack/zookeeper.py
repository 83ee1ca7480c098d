"""One ZooKeeper server, for locks. HBase runs another inside itself, for its own use."""

from __future__ import annotations

import socket
from dataclasses import dataclass
from pathlib import Path

from hama_ops.stack import java
from hama_ops.stack.processes import LOOPBACK, Process, require_free


@dataclass(frozen=True)
class ZooKeeper:
    """Settings, data and log lie in `folder`. Starting it there again keeps its sessions."""

    folder: Path
    port: int
    bind: str = LOOPBACK

    @property
    def url(self) -> str:
        return f"zookeeper://{LOOPBACK}:{self.port}"

    def start(self) -> Process:
        """Start it. `process.wait_until(server.answers, seconds)` waits for it."""
        require_free(self.port, "ZooKeeper")
        settings = {
            "dataDir": "./data",
            "clientPort": self.port,
            "clientPortAddress": self.bind,
            "tickTime": 500,
            "maxSessionTimeout": 120_000,
            "maxClientCnxns": 0,
            "admin.enableServer": "false",
            "4lw.commands.whitelist": "srvr",
            "autopurge.purgeInterval": 1,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "zoo.cfg").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        command = java.command(
            # Unlike ZooKeeperServerMain, this one purges old logs.
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            "./zoo.cfg",
            heap="256m",
            options=("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
        )
        return Process.start("ZooKeeper", command, self.folder / "zookeeper.log")

    def answers(self) -> bool:
        try:
            with socket.create_connection((LOOPBACK, self.port), timeout=2) as connection:
                connection.sendall(b"srvr")
                return b"Mode: standalone" in connection.makefile("rb").read()
        except OSError:
            return False
