"""What a loop shows while it runs: in Dask's dashboard, and in its job's record."""

import time

import dask
import pytest
from distributed.dashboard.components.scheduler import TaskProgress

import hama_ops as hama
from hama_ops.engines.bsp import run_loop
from hama_ops.engines.job import CURVE_POINTS
from hama_ops.runtime.progress import Progress


async def four_steps(peer, foreseen, nap=0):
    for step in range(1, 5):
        time.sleep(nap * (peer.index == 0))
        await peer.tick(None, step / 5 if foreseen else None, iteration=step, residual=1 / step)


@pytest.fixture(autouse=True)
def an_epoch_a_step():
    with dask.config.set({"hama.epoch-seconds": 0}):
        yield


@pytest.mark.parametrize(
    ("foreseen", "name", "expected"),
    [
        (True, "four %", [None, "20 / 100", "40 / 100", "60 / 100"]),
        (False, "four steps", [None, "1 / 2", "2 / 3", "3 / 4"]),
    ],
)
def test_the_progress_panel_advances_with_no_task_and_is_left_as_it_was(
    ws, foreseen, name, expected
):
    scheduler, seen = ws.client.cluster.scheduler, []
    panel = TaskProgress(scheduler)

    async def bar():
        panel.update()
        assert not any(name in str(key) for key in scheduler.tasks)
        return dict(zip(panel.source.data["name"], panel.source.data["done"], strict=True))

    with hama.watching(lambda _: seen.append(ws.client.sync(bar).get(name))):
        run_loop(ws.context.cluster, "four", four_steps, [(foreseen,)] * 2)
    assert seen == expected
    assert name not in scheduler.task_prefixes


def test_a_jobs_record_has_the_curve_and_each_workers_pace(three, steady):
    with three.job("paces") as job:
        run_loop(three.context.cluster, "four", four_steps, [(True, 0.1)] * 7)
    record = job.describe()
    assert [point[1:] for point in record["curve"]] == [(n, 1 / n) for n in range(1, 5)]
    assert {pace["address"] for pace in record["workers"]} == set(three.client.nthreads())
    assert sum(pace["partitions"] for pace in record["workers"]) == 7
    napping = record["workers"][0]
    assert napping["seconds"] >= 0.1
    assert napping["cpu_share"] < 0.5


def test_the_curve_of_a_long_loop_stays_short_and_the_next_loop_has_its_own(ws):
    with ws.job("long") as job:
        for iteration in range(5 * CURVE_POINTS):
            job.advance(Progress("cg", None, {"iteration": iteration}))
        iterations = [point[1] for point in job.describe()["curve"]]
        assert len(iterations) <= CURVE_POINTS
        assert (iterations[0], iterations[-1]) == (0, 5 * CURVE_POINTS - 1)
        job.advance(Progress("cg", None, {"iteration": 3}))
        assert len(job.describe()["curve"]) == 1
