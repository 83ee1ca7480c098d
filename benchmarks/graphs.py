"""The built-in graph algorithms on resident graphs, and getting a graph in."""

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
import scipy.sparse as sp
from pyarrow import csv
from scipy.sparse import csgraph

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import SETUPS, Bench, case, timed
from hama_ops.engines.dag import fetch


def _target(bench: Bench, default: float) -> float:
    """Worker processes may take twice as long as the default's threads."""
    return default if bench.setup == "default" else 2 * default


def _same_distances(ours: hama.VertexValues, theirs: np.ndarray) -> None:
    np.testing.assert_array_equal(ours.to_arrow()["distance"], theirs)


@case
def traversals(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)
    weights = np.random.default_rng(0).integers(1, 256, len(sources)).astype(float)
    present = np.bincount(np.append(sources, targets)) > 0
    ids, position = np.flatnonzero(present), np.cumsum(present, dtype=np.int32) - 1
    matrix = sp.csr_array((weights, (position[sources], position[targets])), shape=(len(ids),) * 2)
    start = np.random.default_rng(0).choice(np.flatnonzero(np.diff(matrix.indptr)))

    def same_components(ours: hama.VertexValues, theirs: tuple[int, np.ndarray]) -> None:
        smallest = ids[np.unique(theirs[1], return_index=True)[1]]
        np.testing.assert_array_equal(ours.to_arrow()["component"], smallest[theirs[1]])

    def same_levels(ours: hama.VertexValues, theirs: tuple[np.ndarray, np.ndarray]) -> None:
        hops, (order, parents) = ours.to_arrow()["distance"].to_numpy(), theirs
        assert (hops[start], ours.reached) == (0, len(order))
        assert len(order) > len(ids) / 2
        np.testing.assert_array_equal(hops[order[1:]], hops[parents[order[1:]]] + 1)

    for workspace in bench.workspaces():
        graph = workspace.graph(sources, targets, weights)
        bench.figure("Out-edges of R-MAT 21 with weights, seconds", timed(graph.outward)[1], None)
        bench.compare(
            "Components, R-MAT 21",
            "scipy.sparse.csgraph",
            _target(bench, 0.05),
            ours=partial(hama.components, graph),
            peer=partial(csgraph.connected_components, matrix, connection="weak"),
            check=same_components,
        )
        bench.compare(
            "BFS, R-MAT 21",
            "scipy.sparse.csgraph",
            _target(bench, 0.15),
            ours=partial(hama.bfs, graph, ids[start]),
            peer=partial(csgraph.breadth_first_order, matrix, start),
            check=same_levels,
        )
        bench.compare(
            "Shortest paths, R-MAT 21",
            "scipy.sparse.csgraph",
            _target(bench, 0.4),
            ours=partial(hama.sssp, graph, ids[start]),
            peer=partial(csgraph.dijkstra, matrix, indices=start),
            check=_same_distances,
        )


@case
def grid_paths(bench: Bench) -> None:
    random, side = np.random.default_rng(0), 1000
    weights = random.integers(1, 256, 2 * side * (side - 1)).astype(float)
    for name, ids in (("", np.arange(side**2)), (", shuffled", random.permutation(side**2))):
        ids = ids.astype(np.int32).reshape(side, side)
        sources, targets = np.append(ids[:, :-1], ids[:-1]), np.append(ids[:, 1:], ids[1:])
        matrix = sp.csr_array((weights, (sources, targets)), shape=(side**2, side**2))
        matrix += matrix.T  # so that SciPy need not transpose it in every search
        for workspace in bench.workspaces():
            graph, seconds = timed(
                partial(workspace.graph, directed=False), sources, targets, weights
            )
            bench.figure(f"Preparing a 1000 x 1000 grid{name}, seconds", seconds, None)
            bench.compare(
                f"Shortest paths, 1000 x 1000 grid{name}",
                "scipy.sparse.csgraph",
                _target(bench, 1.0),
                ours=partial(hama.sssp, graph, ids[0, 0]),
                peer=partial(csgraph.dijkstra, matrix, indices=ids[0, 0]),
                check=_same_distances,
            )


@case
def both_directions_memory(bench: Bench) -> None:
    with hama.connect() as workspace:
        for kind, weights, target in (("", None, 16), (" with weights", (1, 255), 28)):
            graph = workspace.rmat(21, weights=weights)
            hama.pagerank(graph, iterations=0)
            held = graph.parts() + graph.outward() + graph.cached("tiles", list)
            # The embedded worker hands over its own objects, and both directions share their ids.
            pieces = fetch(workspace.context.cluster, held)
            arrays = {id(array): array for piece in pieces for array in vars(piece).values()}
            size = sum(a.nbytes for a in arrays.values() if a is not None) / graph.edge_count
            bench.figure(f"Resident bytes an edge{kind}, both directions and ranked", size, target)


# A child's peak starts at its parent's size, so a small process stands between us and the command.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << (sys.platform != "darwin") * 10)
"""


@case
def graph_import(bench: Bench) -> None:
    """The whole command, from starting Python to the stored graph."""
    sources, targets = inputs.rmat(21)
    peaks = []

    def ours(path: Path, options: list[str]) -> int:
        command = [sys.executable, "-m", "hama_ops", "import", path, "g", "--graph", "--json"]
        printed = subprocess.check_output([sys.executable, "-c", _PEAK, *command, *options])
        *summary, peak = printed.splitlines()
        peaks.append(int(peak))
        return json.loads(b"".join(summary))["edges"]

    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        path = Path(folder) / "edges.csv"
        csv.write_csv(pa.table({"source": sources, "target": targets}), path)
        for setup in bench.setups:
            bench.setup = setup
            options = [f"--{name}={value}" for name, value in SETUPS[bench.setup].items()]
            bench.compare(
                "Importing the edge list of R-MAT 21",
                "pyarrow's parse",
                _target(bench, 6),
                ours=partial(ours, path, [*options, f"--store={folder}/store"]),
                peer=lambda: csv.read_csv(path).num_rows,
                check=np.testing.assert_equal,
            )
            if not options:  # one process holds everything
                bench.figure(
                    "Its peak bytes an edge", max(peaks[-bench.repeat :]) / len(sources), 48
                )
        bench.setup = ""
