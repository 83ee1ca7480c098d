"""Users' own programs, against the built-in algorithms and dask.bag."""

from __future__ import annotations

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import dask
import dask.bag
import numpy as np

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case, measured
from examples.pregel import pagerank

ITERATIONS = 20


@case
def pregel_pagerank(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)

    def check(ours: hama.VertexValues, built_in: hama.VertexValues) -> None:
        np.testing.assert_allclose(ours.to_arrow()[1], built_in.to_arrow()[1], rtol=1e-9)

    for ws in bench.workspaces():
        graph = ws.graph(sources, targets)
        hama.pagerank(graph, iterations=1)
        first = measured(partial(pagerank, graph, ITERATIONS, compiled=True)).seconds
        bench.figure("its first run, which compiles and builds the out-edges, seconds", first, None)
        bench.compare(
            "compiled Pregel PageRank, R-MAT scale 21",
            3,
            ours=lambda graph=graph: pagerank(graph, ITERATIONS, compiled=True),
            peers={"built-in": lambda graph=graph: hama.pagerank(graph, iterations=ITERATIONS)},
            check=check,
        )


def corpus(words: int = 16_000_000, vocabulary: int = 200_000) -> Path:
    """Lines of twelve words whose frequencies follow Zipf's law, as in prose."""
    path = inputs.CACHE / f"words-{words}-{vocabulary}.txt"
    if not path.exists():
        random = np.random.default_rng(1)
        letters = random.integers(97, 123, (vocabulary, 12), np.uint8)
        lengths = np.log2(np.arange(vocabulary) + 2) / 2 + random.integers(1, 4, vocabulary)
        names = np.array(
            [bytes(a[: int(n)]) for a, n in zip(letters, lengths, strict=True)], object
        )
        weights = 1 / np.arange(1, vocabulary + 1)
        lines = names[random.choice(vocabulary, (words // 12, 12), p=weights / weights.sum())]
        inputs.CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=inputs.CACHE, delete=False) as file:
            file.writelines(b" ".join(line) + b"\n" for line in lines.tolist())
        Path(file.name).replace(path)
    return path


def _require_equal(ours: dict, peer: dict) -> None:
    assert ours == peer


@case
def word_count(bench: Bench) -> None:
    """The bag has as many pieces as we have maps, and warm processes of its own scheduler, on
    which it is much faster than on a distributed cluster."""
    path = corpus()
    lines = dask.bag.read_text(str(path), blocksize=path.stat().st_size // 8 + 1)
    bag = lines.str.split().flatten().frequencies()

    def words(line):
        for word in line.split():
            yield word, 1

    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        bag.compute(scheduler="processes", pool=pool)
        for _ in bench.workspaces():
            bench.compare(
                f"word count of {path.stat().st_size / 1e6:.0f} MB",
                1,
                ours=lambda: hama.mapreduce(path, words, sum, combine=sum).to_dict(),
                peers={
                    "dask.bag frequencies": lambda: dict(
                        bag.compute(scheduler="processes", pool=pool)
                    )
                },
                check=_require_equal,
            )


@case
def preshuffle(bench: Bench) -> None:
    """Bytes between two workers, with and without combining and placing the map output."""

    def words(line):
        return [(word, 1) for word in line.split()]

    def by_region(day):  # most of a day's events come from one region, as in logs by time zone
        random = np.random.default_rng(day)
        regions = np.where(random.random(20_000) < 0.9, 7 - day // 8, random.integers(0, 8, 20_000))
        return list(zip(regions.tolist(), random.random(20_000).tolist(), strict=True))

    lines = corpus().read_text().splitlines()[: 1 << 19]
    jobs = {
        "word count": lambda: hama.mapreduce(iter(lines), words, sum, combine=sum),
        "events by region": lambda: hama.mapreduce(
            range(64), by_region, max, partitions=8, partition=lambda region, _: region
        ),
    }
    for _ in bench.workspaces():
        for name, job in jobs.items():
            job()
            on, fast, _ = measured(job)
            with dask.config.set({"hama.mapreduce.preshuffle": False}):
                off, slow, _ = measured(job)
            _require_equal(on.to_dict(), off.to_dict())
            moved = [result.figures["moved_bytes"] for result in (on, off)]
            detail = f"{moved[0]:,} bytes in {fast:.2f} s; without, {moved[1]:,} in {slow:.2f} s"
            bench.figure(
                f"bytes moved with pre-shuffling, {name}", moved[0] / moved[1], None, detail
            )
