"""From a table of string ids to a table of components, and what a frame costs the driver."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from pyarrow import dataset, parquet
from scipy.sparse.csgraph import connected_components

import hama_ops as hama
from benchmarks import memory
from benchmarks.harness import Bench, case, installed

EDGES = 10_000_000
PART_ROWS = 1_000_000


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    """Sixteen hexadecimal digits that look random, as hashed ids do."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    digits = np.frombuffer(mixed.tobytes().hex().encode(), "S16")
    return pc.binary_join_element_wise(prefix, pa.array(digits).cast(pa.string()), "")


def _logins(count: int) -> Iterator[pa.Table]:
    """Users on devices: for every ten logins, three users and two devices."""
    generator = np.random.default_rng(0)
    for start in range(0, count, PART_ROWS):
        rows = min(PART_ROWS, count - start)
        users, devices = (generator.integers(0, count * n // 10, rows) for n in (3, 2))
        yield pa.table({"user": _ids("u-", users), "device": _ids("d-", devices)})


def write_logins(folder: Path, count: int) -> Path:
    folder.mkdir()
    for number, table in enumerate(_logins(count)):
        parquet.write_table(table, folder / f"part-{number}.parquet")
    return folder


def by_hama(workspace: hama.Workspace, edges: Path) -> Path:
    graph = workspace.read_graph(edges, source="user", target="device")
    hama.components(graph).write(path := edges.with_name("ours.parquet"))
    return path


def by_duckdb(edges: Path) -> Path:
    """DuckDB numbers the ids and names the components, and SciPy finds them."""
    path = edges.with_name("theirs.parquet")
    with installed("duckdb", "duckdb").connect() as db:
        db.read_parquet(f"{edges}/*.parquet").create_view("edges")
        db.sql("SET preserve_insertion_order = false")
        db.sql("CREATE TABLE ids AS SELECT user AS id FROM edges UNION SELECT device FROM edges")
        ends = db.sql(
            "SELECT a.rowid::INT AS a, b.rowid::INT AS b "
            "FROM edges JOIN ids a ON a.id = user JOIN ids b ON b.id = device"
        ).fetchnumpy()
        [[count]] = db.sql("SELECT count(*) FROM ids").fetchall()
        links = np.ones(len(ends["a"]), bool), (ends["a"], ends["b"])
        _, labels = connected_components(sp.csr_array(links, (count, count)), directed=False)
        db.register("labels", pa.table({"label": labels}))
        db.sql(
            "WITH both_ AS (FROM ids POSITIONAL JOIN labels), "
            "names AS (SELECT label, min(id) AS component FROM both_ GROUP BY label) "
            "SELECT id, component FROM both_ JOIN names USING (label)"
        ).write_parquet(str(path))
    return path


@case
def string_components(bench: Bench) -> None:
    """Both sides name a component by its smallest id. Only ours sorts the rows."""

    def check(ours: Path, theirs: Path) -> None:
        mine = parquet.read_table(ours)
        assert mine.equals(parquet.read_table(theirs).sort_by("id").cast(mine.schema))

    installed("duckdb", "duckdb")
    count = int(EDGES * bench.size)
    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        edges = write_logins(Path(folder, "edges"), count)
        peers = {"DuckDB with SciPy": partial(by_duckdb, edges)}
        for workspace in bench.workspaces():
            work = f"From {count:,} edges with string ids in Parquet to components in Parquet"
            run = partial(by_hama, workspace, edges)
            bench.compare(work, bench.twice_on_processes(0.5), run, peers, check)


@case
def frames_on_the_driver(bench: Bench) -> None:
    """The driver's peak while it builds a graph, at one size and at five times that."""
    duckdb, polars = installed("duckdb", "duckdb"), installed("polars", "polars")
    frames = {
        "a Dask DataFrame": installed("dask.dataframe", "pandas").read_parquet,
        "a pyarrow dataset": dataset.dataset,
        "a DuckDB relation": lambda folder: duckdb.read_parquet(f"{folder}/*.parquet"),
        "a Polars query": polars.scan_parquet,
    }
    count = int(EDGES * bench.size)
    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        inputs = [write_logins(Path(folder, str(n)), n) for n in (count // 5, count)]
        with hama.connect(workers=2) as workspace:
            for name, frame in frames.items():
                peaks = []
                for edges in inputs:
                    grown = memory.growth([os.getpid()])
                    workspace.graph(frame(edges), source="user", target="device")
                    peaks.append(grown() / 1e6)
                work = f"MB by which the driver grows for {count:,} edges from {name}"
                bench.figure(work, peaks[1], None, f"{peaks[0]:.0f} MB for a fifth of them")
