"""Importing a large edge list: its peak memory, and how its time grows."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case


@contextmanager
def _edge_list(count: int | None = None) -> Iterator[Path]:
    """R-MAT 21, or its first edges, as CSV in a folder of its own."""
    sources, targets = inputs.rmat(21)
    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        path = Path(folder, "edges.csv")
        csv.write_csv(pa.table({"source": sources, "target": targets})[:count], path)
        yield path


# A child's peak starts at its parent's size, so a small process stands between us and the command.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << (sys.platform != "darwin") * 10)
"""


@case
def graph_import(bench: Bench) -> None:
    """The whole command, from starting Python to the stored graph."""
    peaks = []

    def ours(path: Path, options: list[str]) -> int:
        command = [sys.executable, "-m", "hama_ops", "import", path, "g", "--graph", "--json"]
        printed = subprocess.check_output([sys.executable, "-c", _PEAK, *command, *options])
        *summary, peak = printed.splitlines()
        edges = json.loads(b"".join(summary))["edges"]
        peaks.append(int(peak) / edges)
        return edges

    with _edge_list() as path:
        for settings in bench.each_setup():
            options = [f"--{name}={value}" for name, value in settings.items()]
            bench.compare(
                "Importing the edge list of R-MAT 21",
                bench.twice_on_processes(6),
                ours=partial(ours, path, [*options, f"--store={path.with_name('store')}"]),
                peers={"pyarrow's parse": lambda: csv.read_csv(path).num_rows},
                check=np.testing.assert_equal,
            )
            if not options:  # one process holds everything
                bench.figure("Its peak bytes an edge", max(peaks[-bench.repeat :]), 48)


@case
def import_scaling(bench: Bench) -> None:
    """In an open workspace, so that no start-up time pads the smaller side."""
    counts = 32_000_000, 3_200_000

    def store(workspace: hama.Workspace, path: Path) -> int:
        graph = workspace.read_graph(path)
        graph.save("edges")
        workspace.catalog.remove("edges")
        return graph.edge_count

    with _edge_list(counts[0]) as large, _edge_list(counts[1]) as small:
        for workspace in bench.workspaces():
            bench.compare(
                "Importing ten times the edges, R-MAT 21",
                13,
                ours=partial(store, workspace, large),
                peers={"a tenth": partial(store, workspace, small)},
                check=lambda *found: np.testing.assert_equal(found, counts),
            )
