"""Runs HBase or ZooKeeper in the foreground, as `hama up` would start it: for containers."""

from __future__ import annotations

import argparse
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from hama_ops.stack.hbase import HBase
from hama_ops.stack.processes import LOOPBACK, free_ports
from hama_ops.stack.services import PORTS, Service, hbase_services, zookeeper_services
from hama_ops.stack.zookeeper import ZooKeeper


def serve(services: list[Service]) -> None:
    """Return at SIGTERM or Ctrl-C. Exit with an error if a process ends by itself."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        processes = []
        for service in services:
            processes.append(service.start())
            running.callback(processes[-1].stop, service.grace)
        logs = subprocess.Popen(["tail", "-n", "+1", "-F", *(p.log for p in processes)])
        running.callback(logs.terminate)
        while not (ended := [process.name for process in processes if not process.alive()]):
            time.sleep(1)
        sys.exit(f"{ended[0]} has ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=["hbase", "zookeeper"])
    parser.add_argument("--folder", type=Path, default=Path.cwd(), help="for data and logs")
    parser.add_argument("--host", default=LOOPBACK)
    parser.add_argument("--port", type=int)
    parser.add_argument("--check", action="store_true", help="exit with 0 if it answers")
    options = parser.parse_args()
    folder, port = options.folder.absolute(), options.port or PORTS[f"{options.server}_port"]
    if options.server == "hbase":
        services = hbase_services(HBase(folder, port, free_ports(1)[0], options.host))
    else:
        services = zookeeper_services(ZooKeeper(folder, port, options.host))
    if options.check:
        sys.exit(not services[-1].answers())
    serve(services)


if __name__ == "__main__":
    main()
