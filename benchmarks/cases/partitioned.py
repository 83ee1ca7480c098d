"""A graph with many vertices and string ids: what it costs each worker, and the driver."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from distributed import Client, LocalCluster
from pyarrow import parquet
from scipy.sparse import csgraph

import hama_ops as hama
from benchmarks import memory
from benchmarks.harness import Bench, Missing, case

VERTICES, EDGES = 6_000_000, 8_000_000
FILE_EDGES = 1_000_000


class Input(NamedTuple):
    edges: Path
    source: str
    facts: dict[str, int]  # as SciPy finds them


class Cost(NamedTuple):
    peak: int  # of the fullest worker
    growth: int  # of the worker that grew most
    driver: int  # its growth
    detail: str


def _names(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("user-", pa.array(numbers).cast(pa.string()), "")


def _generate(folder: Path, size: float) -> Input:
    """Random edges, of which some pair up all the vertices, so that each has one."""
    count, random = 2 * int(size * VERTICES / 2), np.random.default_rng(0)
    pairs = random.permutation(count).astype(np.int32).reshape(2, -1)
    more = random.integers(count, size=(2, int(size * EDGES) - count // 2), dtype=np.int32)
    sources, targets = random.permutation(np.hstack([pairs, more]), axis=1)
    folder.mkdir()
    for start in range(0, len(sources), FILE_EDGES):
        ends = [_names(column[start : start + FILE_EDGES]) for column in (sources, targets)]
        parquet.write_table(pa.table(ends, ["source", "target"]), folder / f"{start}.parquet")
    matrix = sp.csr_array((np.ones(len(sources), bool), (sources, targets)), (count, count))
    source = int(np.diff(matrix.indptr).argmax())
    facts = {
        "vertices": count,
        "components": csgraph.connected_components(matrix, connection="weak")[0],
        "reached": len(csgraph.breadth_first_order(matrix, source, return_predecessors=False)),
    }
    return Input(folder, f"user-{source}", facts)


@contextmanager
def _inputs(size: float) -> Iterator[tuple[Input, Input]]:
    """A small one to warm up on, and the real one. Another process makes them, since memory that
    the driver had freed would hide its growth."""
    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            small, real = pool.map(_generate, [Path(folder, name) for name in "ab"], [0.002, size])
        yield small, real


def _longest_walk(vertex: Any, messages: Any) -> None:
    for length in messages:
        vertex.value = max(vertex.value, length)
    if vertex.superstep < 5:
        vertex.send_to_neighbors(vertex.value + 1)
    vertex.vote_to_halt()


def _run(
    workspace: hama.Workspace, given: Input, done: Callable[[str], None], **split: int
) -> None:
    graph = workspace.read_graph(given.edges, **split)
    assert graph.vertex_count == given.facts["vertices"]
    done("import")
    jobs: dict[str, Callable[[], Any]] = {
        "components": lambda: hama.components(graph),
        "PageRank": lambda: hama.pagerank(graph, iterations=20),
        "BFS": lambda: hama.bfs(graph, given.source),
        "communities": lambda: hama.communities(graph),
        "Pregel": lambda: hama.pregel(graph, _longest_walk, value=0, combine=max, compiled=True),
    }
    for name, job in jobs.items():
        result = job()
        assert name != "components" or result.count == given.facts["components"]
        assert name != "BFS" or result.reached == given.facts["reached"]
        done(name)
        path = given.edges.with_name("result.parquet")
        result.write(path)
        assert parquet.read_metadata(path).num_rows == graph.vertex_count
        del result
        done("writing")


def _cost(inputs: tuple[Input, Input], workers: int, limit: float) -> Cost:
    """Under Dask's nannies, which restart a worker at 95% of its limit."""
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    size = {"n_workers": workers, "threads_per_worker": 1, "memory_limit": int(limit)}
    with (
        LocalCluster(host="127.0.0.1", **size, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        hama.connect(scheduler=client) as workspace,
    ):
        pids, notes = client.run(os.getpid), []
        while len(workspace.context.cluster.workers()) < workers:  # some are importing the package
            time.sleep(0.1)
        _run(workspace, inputs[0], lambda _: None, partitions=workers)
        driver, *growths = (memory.growth([pid]) for pid in (os.getpid(), *pids.values()))
        started = time.perf_counter()

        def done(step: str) -> None:
            assert client.run(os.getpid) == pids, f"a worker was restarted in {step}"
            most = max(grown() for grown in growths)
            notes.append(f"{step} {time.perf_counter() - started:.0f} s +{most / 1e6:.0f} MB")

        _run(workspace, inputs[1], done)
        if not (peak := max(memory.status(pid, "VmHWM") for pid in pids.values())):
            raise Missing("only Linux tells a process's peak")
        return Cost(peak, max(grown() for grown in growths), driver(), ", ".join(notes))


@case
def many_vertices(bench: Bench) -> None:
    """On 4 workers of 600 MB; past `--size 1`, on 8 with 200 MB for each unit of size."""
    workers, limit = (4, 600e6) if bench.size <= 1 else (8, max(600e6, 200e6 * bench.size))
    with _inputs(bench.size) as inputs:
        cost = _cost(inputs, workers, limit)
    work = f"{bench.size * VERTICES:,.0f} vertices on {workers} workers of {limit / 1e6:.0f} MB"
    bench.figure(f"{work}: a worker's peak over its limit", cost.peak / limit, 0.95, cost.detail)
    bench.figure(f"{work}: the driver's growth in MB", cost.driver / 1e6, 100)


@case
def worker_share(bench: Bench) -> None:
    """The same jobs with so much memory that nothing is spilled."""
    with _inputs(bench.size) as inputs:
        few, many = (_cost(inputs, workers, 4e9 * max(1, bench.size)) for workers in (2, 8))
    detail = f"on 2: {few.detail}; on 8: {many.detail}"
    bench.figure("The fullest worker's growth, 8 over 2", many.growth / few.growth, 0.4, detail)
