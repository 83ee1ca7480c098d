"""Runs the benchmarks: all of them, or those that are named."""

from __future__ import annotations

import argparse
import json
import os
import pkgutil
import platform
import re
import tempfile
from contextlib import suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from benchmarks import cases, inputs
from benchmarks.harness import CASES, SETUPS, Bench, Missing

PACKAGES = "hama-ops distributed numpy scipy numba pyarrow mpi4py python-graphblas igraph pyspark"


def main() -> None:
    for module in pkgutil.iter_modules(cases.__path__):
        import_module(f"{cases.__name__}.{module.name}")
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeat", type=int, default=5, help="timed runs of each side")
    parser.add_argument("--setup", choices=SETUPS, help="use only this kind of cluster")
    parser.add_argument(
        "--out", type=Path, default=inputs.CACHE, help="the folder for results.json and the plots"
    )
    parser.add_argument(
        "--size", type=float, default=1.0, help="scales many-vertices, worker-share and modes"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    if options.repeat < 1:
        parser.error("--repeat must be 1 or more")

    options.out.mkdir(parents=True, exist_ok=True)
    setups = [options.setup] if options.setup else list(SETUPS)
    bench = Bench(options.repeat, setups, options.out, options.size)
    bench.versions.update(Python=platform.python_version())
    bench.versions.update((name, _version(name)) for name in PACKAGES.split())
    record = {"machine": _machine(), "versions": bench.versions, "rows": bench.rows}
    print(record["machine"], bench.versions)
    with tempfile.TemporaryDirectory() as home:
        os.environ["HAMA_HOME"] = home
        for name in ("HAMA_STORE", "HAMA_SCHEDULER", "HAMA_LOCKS"):
            os.environ.pop(name, None)
        for name in options.cases or CASES:
            try:
                CASES[name](bench)
            except Missing as why:
                bench.leave_out(name, why)
            (options.out / "results.json").write_text(json.dumps(record, indent=1))


def _version(package: str) -> str:
    with suppress(PackageNotFoundError):
        return version(package)
    return "not installed"


def _machine() -> str:
    model = platform.machine()
    with suppress(OSError):
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        model = " ".join([*names[:1], model])
    return f"{model}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"


main()
