"""Summing by key from file to file, and whether the examples' drivers grow with their input."""

from __future__ import annotations

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import hama_ops as hama
from benchmarks.harness import Bench, case, installed

FILES = 10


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
