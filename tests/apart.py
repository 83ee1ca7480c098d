"""A scheduler and workers started with Dask's own commands, as a team would."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from distributed import Client

from hama_ops.stack.processes import free_ports

HTTP = "--dashboard-address", "127.0.0.1:0", "--no-dashboard"


@dataclass
class Apart:
    address: str
    scheduler: subprocess.Popen


@contextmanager
def started_apart(workers, folder):
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with ExitStack() as stack:

        def dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *HTTP]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler = dask("scheduler", "--host", address)
        options = (
            "--no-nanny",
            "--nthreads",
            "1",
            "--host",
            "127.0.0.1",
            "--local-directory",
            folder,
        )
        for _ in range(workers):
            dask("worker", address, *options)
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield Apart(address, scheduler)
