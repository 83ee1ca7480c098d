"""`hama compile`: the built-in jobs on sample inputs, so that their kernels are on disk."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyarrow import csv

from hama_ops import api as hama
from hama_ops.engines.context import Context
from hama_ops.settings import Settings

GRAPH_JOBS = (
    hama.pagerank,
    hama.components,
    hama.communities,
    hama.label_propagation,
    hama.k_core,
    hama.triangle_count,
)


def compile_kernels() -> None:
    """Whole in this process, then split over worker processes, which takes further kernels."""
    for workers, partitions in (None, 1), (2, 4):
        with tempfile.TemporaryDirectory() as folder:
            settings = Settings(f"{folder}/store", None, None, workers)  # never the user's cluster
            with hama.Workspace(Context(settings)) as workspace:
                _graph_jobs(workspace, partitions, Path(folder, "edges.csv"))
                _matrix_jobs(workspace, partitions)


def _graph_jobs(workspace: hama.Workspace, partitions: int, file: Path) -> None:
    sources, targets = np.random.default_rng(0).integers(0, 3000, (2, 20_000))
    numbered = {"source": sources, "target": targets, "weight": 1.5 + sources % 3}
    named = {end: np.char.add("v", numbered[end].astype(str)) for end in ("source", "target")}
    for edges, start in (named, f"v{sources[0]}"), (numbered, int(sources[0])):
        csv.write_csv(pa.table(edges), file)
        graph = workspace.read_graph(file, partitions=partitions)
        for job in GRAPH_JOBS:
            job(graph).write(file.with_name("result.csv"))
        hama.bfs(graph, start)
        hama.sssp(graph, start)


def _matrix_jobs(workspace: hama.Workspace, partitions: int) -> None:
    random = np.random.default_rng(0)
    poisson = workspace.poisson((80, 80)).to_scipy()
    b = np.ones(poisson.shape[0])
    scale = sp.diags_array(1 + random.random(len(b)))
    for entries in poisson, scale @ poisson @ scale, poisson + sp.triu(poisson) / 3:
        A = workspace.matrix(entries, partitions=partitions)
        for preconditioner in "auto", "amg":
            hama.solve(A, b, preconditioner=preconditioner)
    hama.similarity((A @ A).persist(), k=5).persist()
    hama.eigen(workspace.matrix(poisson, partitions=partitions), k=2)
    points = workspace.matrix(random.random((2000, 40)), partitions=partitions)
    hama.svd(points, k=3)
    hama.kmeans(points, k=5)
