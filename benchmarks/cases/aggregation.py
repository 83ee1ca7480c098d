"""Summing by key from file to file, and whether the examples' drivers grow with their input."""

from __future__ import annotations

import os
import runpy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import hama_ops as hama
from benchmarks import memory
from benchmarks.harness import Bench, case, installed

FILES = 10
ROOT = Path(__file__).parents[2]


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def write_sales(folder: Path, rows: int, keys: int) -> None:
    random = np.random.default_rng(0)
    folder.mkdir()
    for part in range(FILES):
        users = _named("user-", random.integers(keys, size=rows // FILES))
        table = pa.table({"user": users, "amount": random.random(len(users))})
        parquet.write_table(table, folder / f"part-{part}.parquet")


def with_hama(workspace: hama.Workspace, sales: Path) -> Path:
    sums = hama.mapreduce(sales, lambda batch: batch, "sum", batches=True, workspace=workspace)
    sums.write(output := sales.with_name("ours.parquet"))
    return output


def with_duckdb(sales: Path) -> Path:
    query = f"select user, sum(amount) as amount from '{sales}/*.parquet' group by user"
    with installed("duckdb", "duckdb").connect() as database:
        database.sql(query).write_parquet(str(output := sales.with_name("duckdb.parquet")))
    return output


def with_dask(sales: Path) -> Path:
    """On Dask's threads, which move no data between processes."""
    frame = installed("dask.dataframe", "pandas").read_parquet(sales)
    sums = frame.groupby("user")["amount"].sum().reset_index()
    output = sales.with_name("dask")
    sums.to_parquet(
        output, write_index=False, overwrite=True, compute_kwargs={"scheduler": "threads"}
    )
    return output


@case
def sum_by_key(bench: Bench) -> None:
    """Only our rows come out sorted."""

    def check(*paths: Path) -> None:
        mine, theirs = parquet.read_table(paths[0]), parquet.read_table(paths[1]).sort_by("user")
        assert mine["user"].equals(theirs["user"].cast(mine["user"].type))
        np.testing.assert_allclose(mine["amount"], theirs["amount"], rtol=1e-12)

    rows, keys = int(10**7 * bench.size), int(3 * 10**6 * bench.size)
    with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
        write_sales(sales := Path(folder, "sales"), rows, keys)
        for workspace in bench.workspaces():
            for name, peer, target in (
                ("DuckDB", with_duckdb, 2),
                ("dask.dataframe", with_dask, 0.5),
            ):
                bench.compare(
                    f"Summing {rows:,} Parquet rows by {keys:,} string keys, over {name}",
                    target,
                    partial(with_hama, workspace, sales),
                    {name: partial(peer, sales)},
                    check,
                )


def write_events(folder: Path, rows: int) -> None:
    """Households of four users on four devices, a few visits elsewhere, a hub, and nulls."""
    random, count = np.random.default_rng(0), rows // FILES
    for day in range(FILES):
        users = random.integers(rows // 5, size=count)
        devices, draw = users // 4 * 4 + random.integers(4, size=count), random.random(count)
        devices = np.where(draw < 0.02, random.integers(rows // 5, size=count), devices)
        devices[draw > 0.99] = -1
        table = pa.table({"user": pa.array(users, mask=abs(draw - 0.5) < 0.01), "device": devices})
        (folder / f"day={day}").mkdir(parents=True)
        parquet.write_table(table, folder / f"day={day}" / "part-0.parquet")


def write_ratings(folder: Path, rows: int) -> None:
    """Twenty ratings a user, who mostly keeps to one of twenty genres of 5,000 items."""
    random, count = np.random.default_rng(0), rows // FILES
    folder.mkdir()
    for part in range(FILES):
        users = random.integers(rows // 20, size=count)
        genres = np.where(random.random(count) < 0.8, users % 20, random.integers(20, size=count))
        items = genres * 250 + random.integers(250, size=count)
        stars = random.integers(1, 6, count).astype(np.float32)
        table = pa.table({"user": _named("user-", users), "item": items, "stars": stars})
        parquet.write_table(table, folder / f"part-{part}.parquet")


def drive(name: str, source: str) -> None:
    """Run an example on three worker processes, and print this process's peak in bytes."""
    example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name]
    with hama.connect(workers=3, store=f"{source}-store") as workspace:
        if name == "identity":
            example(workspace, source, ["user:1"], "identity").save("identity")
        else:
            example(workspace, source, f"{source}-picks.parquet")
    print(memory.status(os.getpid(), "VmHWM"))


@case
def driver_memory(bench: Bench) -> None:
    """Each run has a new driver, so that its peak is its own."""
    rows = int(10**6 * bench.size)
    for name, write in ("identity", write_events), ("recommend", write_ratings):
        peaks = []
        for count in (rows, 10 * rows):
            with tempfile.TemporaryDirectory(dir=os.environ["HAMA_HOME"]) as folder:
                write(source := Path(folder, "input"), count)
                code = f"import sys, {__name__} as case; case.drive(*sys.argv[1:])"
                printed = subprocess.check_output(
                    [sys.executable, "-c", code, name, source], cwd=ROOT
                )
                peaks.append(int(printed.split()[-1]) / 1e6)
        detail = f"{peaks[0]:.0f} MB for {rows:,} rows, {peaks[1]:.0f} MB for {10 * rows:,}"
        work = f"The driver's peak memory at ten times the input: {name}.py"
        bench.figure(work, peaks[1] / peaks[0], 1.1, detail)
