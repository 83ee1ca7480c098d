"""Runs the benchmarks: all of them, or those that are named."""

from __future__ import annotations

import argparse
import json
import os
import pkgutil
import platform
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

import benchmarks
from benchmarks.harness import CASES, SETUPS, Bench


def main() -> None:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if not module.name.startswith("_"):
            import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeat", type=int, default=5, help="timed runs of each side")
    parser.add_argument("--setup", choices=SETUPS, help="use only this kind of cluster")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")

    versions = {name: version(name) for name in ("distributed", "numpy", "scipy", "numba")}
    memory = psutil.virtual_memory().total / 2**30
    machine = f"{platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    print(f"{machine}; Python {platform.python_version()}; {versions}")
    bench = Bench(options.repeat, [options.setup] if options.setup else list(SETUPS))
    with tempfile.TemporaryDirectory() as home:
        os.environ["HAMA_HOME"] = home
        for name in ("HAMA_STORE", "HAMA_SCHEDULER", "HAMA_LOCKS"):
            os.environ.pop(name, None)
        for name in options.cases or CASES:
            CASES[name](bench)
    if options.json:
        record = {"machine": machine, "versions": versions, "rows": bench.rows}
        options.json.write_text(json.dumps(record, indent=1))


main()
