"""Saving and loading a 1 GB dense matrix, in a folder and in HBase, and the driver's memory."""

from __future__ import annotations

import itertools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import hama_ops as hama
from benchmarks.harness import Bench, Measured, case, measured
from hama_ops.stack.hbase import HBase
from hama_ops.stack.processes import LOOPBACK, free_ports
from hama_ops.stack.services import hbase_services, zookeeper_services
from hama_ops.stack.zookeeper import ZooKeeper

SIDE = 11_180  # 1.0 GB of float64


class Ours:
    def __init__(self, ws: hama.Workspace, values: np.ndarray) -> None:
        self.ws = ws
        self.values = values
        self.matrix = ws.matrix(values).persist()

    def save(self) -> Any:
        return self.matrix.save("benchmark")

    def load(self) -> Any:
        return self.ws.load("benchmark").persist()

    def check_saved(self, version: Any, peer_bytes: int) -> None:
        assert version.nbytes == peer_bytes == self.values.nbytes

    def check_loaded(self, matrix: Any, peer_values: np.ndarray) -> None:
        assert np.array_equal(matrix.to_numpy(), self.values)
        assert np.array_equal(peer_values, self.values)


@case
def local_store(bench: Bench) -> None:
    values = np.random.default_rng(0).random((SIDE, SIDE))
    with tempfile.TemporaryDirectory() as folder:
        for ws in bench.workspaces(store=Path(folder, "store")):
            _compare_local(bench, Ours(ws, values), Path(folder, "peer.npy"))


def _compare_local(bench: Bench, ours: Ours, file: Path) -> None:
    def numpy_save() -> int:
        with file.open("xb") as output:
            np.save(output, ours.values)
            output.flush()
            os.fsync(output.fileno())
        return ours.values.nbytes

    def make_room() -> tuple[()]:
        file.unlink(missing_ok=True)
        ours.ws.catalog.collect(days=0)
        return ()

    bench.compare(
        "Save 1 GB in a folder",
        2,
        ours=ours.save,
        peers={"numpy.save and fsync": numpy_save},
        check=ours.check_saved,
        prepare=make_room,
    )
    bench.compare(
        "Load 1 GB from a folder",
        2,
        ours=ours.load,
        peers={"numpy.load": lambda: np.load(file)},
        check=ours.check_loaded,
    )
    _driver_memory(bench, ours, "a folder")


@case
def hbase_store(bench: Bench) -> None:
    bench = replace(bench, repeat=min(bench.repeat, 3))  # HBase keeps every run's gigabytes
    values = np.random.default_rng(0).random((SIDE, SIDE))
    with _servers() as (hbase, zookeeper, server):
        peer = Happybase(hbase.port, values)
        for ws in bench.workspaces(store=hbase.url, locks=zookeeper.url):
            _compare_hbase(bench, Ours(ws, values), peer, server)


def _compare_hbase(bench: Bench, ours: Ours, peer: Happybase, server: psutil.Process) -> None:
    def check_loaded(matrix: Any, chunks: list[bytes]) -> None:
        ours.check_loaded(matrix, np.frombuffer(b"".join(chunks)).reshape(SIDE, SIDE))

    def settled(work: Callable[[], Any]) -> Measured:
        # A save leaves flushes and compactions behind, which would be charged to the other side.
        while server.cpu_percent(interval=0.5) > 10:
            pass
        return measured(work)

    def compare(work: str, our_work: Any, peer_work: Any, check: Any) -> None:
        peer_work()  # as ours is run first, this leaves both tables as much to compact
        peers = {"happybase": partial(settled, peer_work)}
        bench.compare(work, 1.3, partial(settled, our_work), peers, check)

    compare("Save 1 GB in HBase", ours.save, peer.save, ours.check_saved)
    compare("Load 1 GB from HBase", ours.load, peer.load, check_loaded)
    _driver_memory(bench, ours, "HBase")


class Happybase:
    """The same bytes in the same cells and calls, on two threads, and nothing else."""

    def __init__(self, port: int, values: np.ndarray) -> None:
        import happybase

        from hama_ops.storage.hbase import CHUNK, CHUNKS_PER_CALL

        with closing(happybase.Connection(LOOPBACK, port)) as connection:
            connection.create_table("peer", {"d": {"max_versions": 1, "bloom_filter_type": "ROW"}})
        self.connect = lambda: closing(happybase.Connection(LOOPBACK, port))
        data = values.reshape(-1).view(np.uint8).data
        chunks = [(start, data[start : start + CHUNK]) for start in range(0, len(data), CHUNK)]
        calls = [chunks[i : i + CHUNKS_PER_CALL] for i in range(0, len(chunks), CHUNKS_PER_CALL)]
        self.halves = calls[: len(calls) // 2], calls[len(calls) // 2 :]
        self.run = 0

    def save(self) -> int:
        self.run += 1
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(self._put, self.halves))

    def load(self) -> list[bytes]:
        with ThreadPoolExecutor(2) as pool:
            return list(itertools.chain(*pool.map(self._get, self.halves)))

    def _put(self, calls: list[Any]) -> int:
        with self.connect() as connection:
            for call in calls:
                with connection.table("peer").batch() as batch:
                    for start, chunk in call:
                        batch.put(f"{start}:{self.run}", {"d:": bytes(chunk)})
        return sum(len(chunk) for call in calls for _, chunk in call)

    def _get(self, calls: list[Any]) -> list[bytes]:
        with self.connect() as connection:
            table = connection.table("peer")
            found = [table.rows([f"{start}:{self.run}" for start, _ in call]) for call in calls]
        return [cells[b"d:"] for rows in found for _, cells in rows]


def _driver_memory(bench: Bench, ours: Ours, store: str) -> None:
    if ours.ws.context.cluster.embedded:  # then the driver is the worker
        return
    driver, done = psutil.Process(), threading.Event()
    sizes = [driver.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(driver.memory_info().rss)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            ours.save()
            ours.load()
        finally:
            done.set()
    growth = max(sizes) - sizes[0]
    work = f"Driver's growth over the matrix's size, saving and loading in {store}"
    bench.figure(work, growth / ours.values.nbytes, 0.01, f"{growth / 1e6:.1f} MB")


@contextmanager
def _servers() -> Iterator[tuple[HBase, ZooKeeper, psutil.Process]]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        lock_port, *ports = free_ports(3)
        hbase, zookeeper = HBase(Path(folder, "h"), *ports), ZooKeeper(Path(folder, "z"), lock_port)
        services, started = zookeeper_services(zookeeper) + hbase_services(hbase), {}
        for service in services:
            started[service.name] = service.start()
            running.callback(started[service.name].stop, 0)
        for service in services:
            started[service.name].wait_until(service.answers, 180)
        yield hbase, zookeeper, started["hbase"].find()
