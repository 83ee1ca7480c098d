"""A multiply, a MapReduce job or a Dryad graph stops, and the same job keeps its finished work."""

import json
import math
import os
import re
import subprocess
import sys
import time
from collections import Counter, namedtuple
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy import loadtxt as table

import hama_ops as hama
from hama_ops.engines import task_cache
from hama_ops.engines.job import Job
from hama_ops.programs.identity import sealed_digest
from tests.faults.faults import assert_nothing_left, eager_checkpoints
from tests.support import eventually

DRIVER = """
import sys, time
import hama_ops as hama
from hama_ops.engines import task_cache
from tests.faults.test_task_cache import slow_count

task_cache.OPEN_AFTER_SECONDS, task_cache.WORK_PER_COST = 0, 5
ws = hama.connect(store=sys.argv[1], scheduler=sys.argv[2])
with ws.job("mapreduce"):
    slow_count(ws)
    time.sleep(100)  # however late the kill, the job has not succeeded
"""


@pytest.fixture(autouse=True)
def clean(frail):
    yield
    for job in frail.catalog.journal.jobs():
        frail.catalog.journal.cancel(job["id"])
    assert frail.catalog.journal.saved() == []


@contextmanager
def failing(workspace):
    """The work is done, but the job that it belongs to fails."""
    with eager_checkpoints(), suppress(InterruptedError), workspace.job("failing"):
        yield
        raise InterruptedError


def rerun(workspace, work):
    with eager_checkpoints(), workspace.job("again") as job:
        answer = work(workspace)
    return answer, (job.report.resumed or {}).get("vertices", 0)


def _slow_digit(number):
    time.sleep(0.2)
    return [(number % 10, number)]


def slow_count(workspace):
    return hama.mapreduce(range(16), _slow_digit, sum, workspace=workspace).to_dict()


def test_a_killed_drivers_maps_are_kept_for_another_cluster(apart, frail, cli):
    journal, store = frail.catalog.journal, frail.catalog.url
    with subprocess.Popen([sys.executable, "-c", DRIVER, store, apart.address]) as driver:
        eventually(lambda: any(map(journal.contents, journal.saved())), 60)
        driver.kill()
    [listed] = json.loads(cli("jobs", "--store", store, "--json")[1])["jobs"]
    assert (listed["name"], listed["state"]) == ("mapreduce", "resumable")
    sums, resumed = rerun(frail, slow_count)
    assert sums == {digit: sum(range(digit, 16, 10)) for digit in range(10)}
    assert resumed >= listed["figures"]["vertices"] > 0
    assert_nothing_left(frail)


@pytest.mark.parametrize("engine", ["dag", "mapreduce"])
@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_a_multiply_takes_only_the_blocks_whose_operands_are_the_same(frail, ws, engine, kind):
    left, right = np.random.default_rng(0).standard_normal((2, 60, 60))

    def product(workspace):
        A, B = (workspace.matrix(kind(m), block_size=20) for m in (left, right))
        return hama.multiply(A, B, engine=engine).to_numpy()

    with failing(frail):
        product(frail)
    left[0, 0] += 1
    answer, resumed = rerun(frail, product)
    assert resumed == 6
    np.testing.assert_allclose(answer, left @ right, atol=1e-12)
    assert answer.tobytes() == product(ws).tobytes()
    assert_nothing_left(frail)


def _words(line):
    hama.count("lines")
    return [(word, 1) for word in line.split()]


def test_a_corrected_reduce_keeps_the_maps_and_a_changed_file_does_not(frail, tmp_path):
    path = tmp_path / "text"
    path.write_text("a b a\n" * 1000 + "c")

    def count(workspace, reduce=sum):
        pairs = hama.mapreduce(path, _words, reduce, workspace=workspace)
        return pairs.to_dict(), pairs.counters

    for last, resumed in [("c", 1), ("d", 0)]:
        with eager_checkpoints(), pytest.raises(hama.ProgramError):
            count(frail, lambda values: 1 / 0)
        before = path.stat()
        path.write_text("a b a\n" * 1000 + last)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert rerun(frail, count) == (({"a": 2000, "b": 1000, last: 1}, {"lines": 1001}), resumed)


def test_a_map_that_changes_its_records_is_stored_under_what_it_was_given(frail):
    def bump(record):
        record[0] += 1
        return [(record[0], 1)]

    def keys(first):
        return lambda w: list(hama.mapreduce([[first]], bump, sum, workspace=w).to_dict())

    with failing(frail):
        keys(0)(frail)
    assert rerun(frail, keys(1)) == ([2], 0)
    assert rerun(frail, keys(0)) == ([1], 2)


def test_a_map_that_opens_files_never_resumes(frail, tmp_path):
    def sizes(workspace):
        def read(name):
            with open(name) as file:
                return [(file.read(), 1)]

        return hama.mapreduce([str(tmp_path / "a")], read, sum, workspace=workspace).to_dict()

    (tmp_path / "a").write_text("old")
    with failing(frail):
        sizes(frail)
    (tmp_path / "a").write_text("new")
    assert rerun(frail, sizes) == ({"new": 1}, 0)


def test_a_dryad_graph_keeps_its_plain_results_and_redoes_damaged_ones(frail):
    graph = hama.source([2, 3]) >= (hama.stage(np.arange) ^ 2)
    graph = graph >> hama.stage(lambda *runs: Counter(np.concatenate(runs).tolist()))
    for damaged in (0, 1):
        with failing(frail):
            graph.run(workspace=frail)
        blocks = list(Path(frail.catalog.url).rglob("*.block"))
        assert len(blocks) == 2
        for block in blocks[:damaged]:
            block.write_bytes(b"damaged")
        answer = rerun(frail, lambda workspace: graph.run(workspace=workspace))
        assert answer == ([{0: 2, 1: 2, 2: 1}], 2 - damaged)
        assert_nothing_left(frail)


def _draw(*_):
    return [(np.random.default_rng().random(), 1)]


def test_equal_vertices_that_draw_random_numbers_keep_their_own(frail, steady):
    def draws(workspace):
        mapped = hama.mapreduce([0] * 4, _draw, sum, workspace=workspace).to_dict()
        cloned = (hama.stage(_draw) ^ 4).run(workspace=workspace)
        return {*mapped, *(number for [(number, _)] in cloned)}

    with failing(frail):
        first = draws(frail)
    assert len(first) == 8
    assert rerun(frail, draws)[0] == first


def _stubborn(number):
    try:
        for _ in range(6000):
            time.sleep(0.01)
    except BaseException:
        return 0
    return number


def test_a_function_that_swallows_its_interrupt_is_not_saved(frail):
    def stop(_):
        if any(frail.client.run(_executing).values()):
            raise InterruptedError

    graph = hama.source([7]) >= hama.stage(_stubborn)
    with failing(frail):
        hama.stage(_draw).run(workspace=frail)  # so that the cache is kept
        with hama.watching(stop), pytest.raises(InterruptedError):
            graph.run(workspace=frail)
        eventually(lambda: not any(frail.client.run(_executing).values()))
    assert [job["figures"] for job in frail.catalog.journal.jobs()] == [{"vertices": 1}]


def _executing(dask_worker):
    return len(dask_worker.state.executing)


def test_a_damaged_note_hides_only_its_own_result(frail):
    graph = hama.stage(_draw) ^ 2
    with failing(frail):
        graph.run(workspace=frail)
    next(Path(frail.catalog.url).rglob("*.note")).write_text("damaged")
    assert [job["figures"] for job in frail.catalog.journal.jobs()] == [{"vertices": 1}]
    assert frail.catalog.collect(days=1).removed == []
    assert rerun(frail, lambda workspace: graph.run(workspace=workspace))[1] == 1


def test_a_damaged_note_of_a_running_job_hides_no_other_job(frail):
    journal = frail.catalog.journal
    with journal.running("a") as first, journal.running("b") as second:
        first.put("job", {"id": "a"})
        next(Path(frail.catalog.url).rglob("*.note")).write_text("damaged")
        second.put("job", {"id": "b"})
        assert [job["id"] for job in journal.jobs()] == ["b"]


def test_jobs_of_one_kind_side_by_side_leave_nothing(frail):
    journal, job = frail.catalog.journal, Job(frail.context.cluster, "beside", False)
    with eager_checkpoints(), frail.job("first"):
        hama.stage(_draw).run(workspace=frail)
        beside = task_cache.TaskCache(journal, job.describe, sealed_digest("stage", _draw))
    assert journal.jobs() == []
    beside.close(succeeded=True)
    assert journal.saved() == []


def test_a_short_job_or_a_cheap_vertex_stores_nothing(frail, monkeypatch):
    monkeypatch.setattr(task_cache, "OPEN_AFTER_SECONDS", 60)
    monkeypatch.setattr(task_cache, "WORK_PER_COST", 1e-9)
    with frail.job("short") as job:
        slow_count(frail)
    assert job.report.checkpoints == 0
    monkeypatch.setattr(task_cache, "OPEN_AFTER_SECONDS", 0)
    monkeypatch.setattr(task_cache, "WORK_PER_COST", 1000)  # a stall of a second is no costly work
    with frail.job("cheap") as job:
        hama.mapreduce(range(16), lambda n: [(n, 1)], workspace=frail)
    assert job.report.checkpoints == 0


def test_a_task_cache_is_listed_only_once_it_holds_a_result(frail):
    journal, job = frail.catalog.journal, Job(frail.context.cluster, "empty", False)
    with eager_checkpoints():
        opened = task_cache.TaskCache(journal, job.describe, "kind")
    assert (len(journal.saved()), journal.jobs()) == (1, [])
    opened.close(succeeded=False)


WORD, Point = re.compile(r"\w+"), namedtuple("Point", "x y")


@dataclass
class Scaled:
    factor: float

    def __call__(self, line):
        return [(word, self.factor * math.log(len(word))) for word in WORD.findall(line)]


def _imports(name):
    import sqlite3

    return sqlite3


@pytest.mark.parametrize(
    "function",
    [
        sum,
        np.sum,
        sha256,
        _slow_digit,
        np.vectorize(_words),
        Scaled(2),
        _words,
        lambda line: Point(*Counter(json.loads(line))),
    ],
)
def test_functions_that_only_compute_are_sealed(function):
    assert sealed_digest(function) == sealed_digest(function) != ""


@pytest.mark.parametrize(
    "function",
    [
        open,
        np.load,
        _imports,
        lambda stamp: stamp > time.time(),
        lambda path: np.save(path, 0),
        np.vectorize(lambda name: open(name)),  # noqa: SIM115
        lambda name: table(name),
        lambda name: [np.fromfile(n) for n in name],
        lambda name: Path(name).stat(),
        lambda path: path.read_text(),
        lambda name: os.environ[name],
        lambda name: subprocess.check_output(name),
    ],
)
def test_functions_that_may_look_outside_are_not(function):
    assert sealed_digest(function) == ""
