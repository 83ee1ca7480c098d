"""How an import grows with its file, and what a command costs to start."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case

DATA = Path(os.environ.get("HAMA_TEST_DATA") or Path(__file__).parents[2] / "shared/data")


@case
def import_scaling(bench: Bench) -> None:
    """In an open workspace, so that no start-up time pads the smaller side."""
    sources, targets = inputs.rmat(21)
    table = pa.table({"source": sources, "target": targets})
    counts = len(table) // 10 * 10, len(table) // 10

    def store(workspace: hama.Workspace, path: Path) -> int:
        graph = workspace.read_graph(path)
        graph.save("edges")
        workspace.catalog.remove("edges")
        return graph.edge_count

    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        large, small = (Path(folder) / f"{count}.csv" for count in counts)
        for path, count in zip((large, small), counts, strict=True):
            csv.write_csv(table[:count], path)
        for workspace in bench.workspaces():
            bench.compare(
                "Importing ten times the edges, R-MAT 21",
                "a tenth",
                13,
                ours=partial(store, workspace, large),
                peer=partial(store, workspace, small),
                check=lambda *found: np.testing.assert_equal(found, counts),
            )


@case
def start_up(bench: Bench) -> None:
    """Whole processes. The run that warms the compiled code is the first `hama pagerank`."""
    edges = DATA / "graphs/wiki-Vote.txt"
    if not edges.exists():
        print(f"start-up is left out: there is no {edges}; set HAMA_TEST_DATA")
        return

    def python(*arguments: str | Path) -> bytes:
        return subprocess.check_output([sys.executable, *arguments])

    def check(printed: bytes, _: bytes) -> None:
        summary = json.loads(printed)
        assert (summary["edges"], summary["top"][0][0]) == (103_689, 4037)

    bench.compare(
        "A second hama pagerank on wiki-Vote",
        "importing distributed, numba, scipy.sparse and pyarrow",
        3,
        ours=partial(python, "-m", "hama_ops", "pagerank", edges, "--json"),
        peer=partial(python, "-c", "import distributed, numba, scipy.sparse, pyarrow"),
        check=check,
    )
