"""Jobs on four times the data that the workers' memory holds."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import hama_ops as hama
from benchmarks import memory
from benchmarks.fault_injection import worker_pids
from benchmarks.harness import Bench, Missing, case

MEMORY = 500 * 10**6  # of each of two workers
DATA = 4 * 2 * MEMORY


@contextmanager
def _small_workers(bench: Bench, work: str) -> Iterator[hama.Workspace]:
    """Reports the workers' peak over their limit. Dask's nanny would restart one at 0.95."""
    with hama.connect(workers=2, memory=MEMORY) as workspace:
        pids, started = worker_pids(workspace), time.perf_counter()
        yield workspace
        seconds = time.perf_counter() - started
        assert worker_pids(workspace) == pids
        peak = max(memory.status(pid, "VmHWM") for pid in pids)
    if not peak:
        raise Missing("only Linux tells a process's peak")
    bench.figure(f"{work}: a worker's peak over its limit", peak / MEMORY, 0.95, f"{seconds:.0f} s")


@case
def large_multiply(bench: Bench) -> None:
    size = 13_000
    assert 3 * 8 * size**2 >= DATA  # the operands and the result
    with _small_workers(bench, "Dense multiply") as workspace:
        A, B = (workspace.random((size, size), seed=seed).persist() for seed in (0, 1))
        product, probe = (A @ B).persist(), np.random.default_rng(0).random(size)
        expected = (A @ (B @ probe).to_numpy()).to_numpy()
        np.testing.assert_allclose((product @ probe).to_numpy(), expected, rtol=1e-10)


@case
def large_pagerank(bench: Bench) -> None:
    """Reading a weighted graph from a file, and five iterations that each stream all of it."""
    count, pieces = 500_000, []
    for seed in range(320):
        random = np.random.default_rng(seed)
        ends = (count * random.random((2, 1 << 20)) ** 2).astype(np.int32)
        pieces.append((*ends, random.integers(1, 100, 1 << 20, np.int8)))

    outgoing = sum(np.bincount(sources, weights, count) for sources, _, weights in pieces)
    assert outgoing.all()
    expected = np.full(count, 1 / count)
    for _ in range(5):
        shares = 0.85 * expected / outgoing
        expected = 0.15 / count + sum(np.bincount(t, shares[s] * w, count) for s, t, w in pieces)

    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        for index, piece in enumerate(pieces):
            table = pa.table(list(piece), ["source", "target", "weight"])
            path = Path(folder, f"part-{index:03}.parquet")
            parquet.write_table(table, path, compression=None, use_dictionary=False)
        with _small_workers(bench, "Import and PageRank") as workspace:
            graph = workspace.read_graph(folder)
            assert sum(workspace.context.cluster.sizes([p.future for p in graph.parts()])) >= DATA
            ranks = hama.pagerank(graph, weighted=True, iterations=5).to_arrow()["rank"]
            np.testing.assert_allclose(ranks, expected, rtol=1e-10)
