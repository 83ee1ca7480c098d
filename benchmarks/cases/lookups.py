"""Looking up one id in a stored table, and in one ten times the size."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np

import hama_ops as hama
from benchmarks.cases.storage import _servers
from benchmarks.harness import Bench, case
from hama_ops.formats.arrays import join, text
from hama_ops.jobs.lookup import look_up

ROWS = 1_000_000  # of the smaller table
LOOKUPS = 100  # in a timed run, each of one id and with nothing kept from the one before
TARGET = 1.5


@case
def lookups(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _compare(bench, "a folder", {"store": folder})


@case
def hbase_lookups(bench: Bench) -> None:
    with _servers() as (hbase, zookeeper, _):
        _compare(bench, "HBase", {"store": hbase.url, "locks": zookeeper.url})


def _compare(bench: Bench, place: str, where: dict[str, Any]) -> None:
    small = 2 * max(LOOKUPS, int(ROWS * bench.size / 2))
    sizes = {"small": small, "large": 10 * small}
    with hama.connect(**where) as ws:
        for name, rows in sizes.items():
            _table(ws, rows).save(name)

        def by_function(name: str) -> list[dict[str, Any]]:
            users = np.random.default_rng(0).integers(sizes[name] // 2, size=LOOKUPS)
            return [look_up(ws.catalog, name, [f"user-{k}"]).rows()[0] for k in users]

        def by_command(name: str) -> list[dict[str, Any]]:
            options = [f"--{option}={value}" for option, value in where.items()]
            command = [sys.executable, "-m", "hama_ops", "get", name, "user-77", "--json", *options]
            return json.loads(subprocess.check_output(command))["rows"]

        for work, run in ((f"{LOOKUPS} calls of look_up", by_function), ("hama get", by_command)):
            bench.compare(
                f"{work} in {place}: {sizes['large']:,} rows against {small:,}",
                TARGET,
                ours=partial(run, "large"),
                peers={"the smaller table": partial(run, "small")},
                check=_check,
            )


def _table(ws: hama.Workspace, rows: int) -> hama.VertexValues:
    """Each user has one device."""
    numbers = text(np.arange(rows // 2))
    graph = ws.graph(join("user-", numbers), join("device-", numbers))
    return hama.join(component=hama.components(graph), degree=hama.degrees(graph))


def _check(*answers: list[dict[str, Any]]) -> None:
    for row in (row for rows in answers for row in rows):
        assert (row["component"], row["degree"]) == (row["id"].replace("user", "device"), 1)
