"""What the first run on a new machine pays for compiling kernels."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import hama_ops
from benchmarks.harness import Bench, case

JOBS = {
    "The README's first job": "pagerank links.csv -o ranks.csv",
    "A solve": "solve poisson.mtx b.npy -o x.npy",
    "Communities": "communities edges.csv -o communities.csv",
}


def _write_inputs(folder: Path) -> None:
    (folder / "links.csv").write_text("from,to\nhome,docs\nhome,blog\nblog,docs\ndocs,home\n")
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    scipy.io.mmwrite(folder / "poisson.mtx", sp.kronsum(line, line))
    np.save(folder / "b.npy", np.ones(10_000))
    edges = np.random.default_rng(1).integers(0, 2000, (10_000, 2))
    np.savetxt(folder / "edges.csv", edges, "%d", ",", header="source,target", comments="")


@case
def first_run(bench: Bench) -> None:
    """Whole commands, from a copy of the package that has bytecode but no compiled kernel."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, kernels = Path(hama_ops.__file__).parent, shutil.ignore_patterns("*.nb?")
        shutil.copytree(source, folder / "hama_ops", ignore=kernels)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        _write_inputs(folder)

        def seconds(command: str, cache: str) -> float:
            settings = {**os.environ, "NUMBA_CACHE_DIR": str(folder / cache)}
            arguments, began = (
                [sys.executable, "-m", "hama_ops", *command.split()],
                time.monotonic(),
            )
            subprocess.run(arguments, cwd=folder, env=settings, check=True, capture_output=True)
            return time.monotonic() - began

        ahead = seconds("compile", "ahead")
        for work, command in JOBS.items():
            first, second, prepared = (seconds(command, cache) for cache in (work, work, "ahead"))
            detail = f"first run {first:.1f} s, second {second:.1f} s"
            bench.figure(f"{work}: seconds of compiling", first - second, None, detail)
            detail = f"which took {ahead:.0f} s"
            bench.figure(f"{work}: the same after `hama compile`", prepared - second, None, detail)
