"""Runs the cases beside the scoreboard: the paper's experiments, faults, memory and others."""

from __future__ import annotations

import argparse
import json
import pkgutil
from importlib import import_module
from pathlib import Path

from benchmarks import cases, inputs
from benchmarks.harness import CASES, SETUPS, Bench, Missing, empty_home, machine, versions

PACKAGES = "hama-ops distributed numpy scipy numba pyarrow mpi4py pyspark"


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
        "--size", type=float, default=1.0, help="scales the inputs of the cases that take it"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    if options.repeat < 1:
        parser.error("--repeat must be 1 or more")

    options.out.mkdir(parents=True, exist_ok=True)
    setups = [options.setup] if options.setup else list(SETUPS)
    bench = Bench(options.repeat, setups, options.out, options.size)
    bench.versions.update(versions(PACKAGES))
    record = {"machine": machine(), "versions": bench.versions, "rows": bench.rows}
    print(record["machine"], bench.versions)
    with empty_home():
        for name in options.cases or CASES:
            try:
                CASES[name](bench)
            except Missing as why:
                bench.leave_out(name, why)
            (options.out / "results.json").write_text(json.dumps(record, indent=1))


main()
