"""Getting a graph in from a file, and what a command costs to start."""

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
from benchmarks.harness import Bench, Missing, case, installed
from benchmarks.peers import ranking

DATA = Path(os.environ.get("HAMA_TEST_DATA") or Path(__file__).parents[3] / "shared/data")


@contextmanager
def _edge_list(count: int | None = None) -> Iterator[Path]:
    """R-MAT 21, or its first edges, as CSV in a folder of its own."""
    sources, targets = inputs.rmat(21)
    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        path = Path(folder, "edges.csv")
        csv.write_csv(pa.table({"source": sources, "target": targets})[:count], path)
        yield path


@case
def file_to_ranks(bench: Bench) -> None:
    """Every side has its libraries loaded, and ours a workspace open."""

    def ours(workspace: hama.Workspace, edges: Path) -> Path:
        hama.pagerank(workspace.read_graph(edges)).write(ranks := edges.with_name("ours.csv"))
        return ranks

    def check(*paths: Path) -> None:
        mine, theirs = map(csv.read_csv, paths)
        np.testing.assert_array_equal(mine["id"], theirs["id"])
        assert np.abs(mine["rank"].to_numpy() - theirs["rank"].to_numpy()).sum() < 1e-7

    with _edge_list() as edges:
        peers = {}
        for name, module, method in (
            ("python-graphblas", "graphblas", ranking.by_graphblas),
            ("igraph", "igraph", ranking.by_igraph),
            ("SciPy", "scipy", ranking.by_scipy),
        ):
            try:
                installed(module, name)
                peers[name] = partial(ranking.file_to_file, method, edges, edges.with_name("r.csv"))
            except Missing as why:
                bench.leave_out(f"From a file to ranks in {name}", why)
        for workspace in bench.workspaces():
            work, target = "From R-MAT 21's edge list to a file of ranks", 0.7
            run = partial(ours, workspace, edges)
            bench.compare(work, bench.twice_on_processes(target), run, peers, check)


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


@case
def start_up(bench: Bench) -> None:
    """Whole processes. The run that warms the compiled code is the first `hama pagerank`."""
    edges = DATA / "graphs/wiki-Vote.txt"
    if not edges.exists():
        raise Missing(f"there is no {edges}; set HAMA_TEST_DATA")

    def python(*arguments: str | Path) -> bytes:
        return subprocess.check_output([sys.executable, *arguments])

    def check(printed: bytes, _: bytes) -> None:
        summary = json.loads(printed)
        assert (summary["edges"], summary["top"][0][0]) == (103_689, 4037)

    bench.compare(
        "A second hama pagerank on wiki-Vote",
        3,
        ours=partial(python, "-m", "hama_ops", "pagerank", edges, "--json"),
        peers={
            "importing distributed, numba, scipy.sparse and pyarrow": partial(
                python, "-c", "import distributed, numba, scipy.sparse, pyarrow"
            )
        },
        check=check,
    )
