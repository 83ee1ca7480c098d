"""Seeded random schedules of faults. `make chaos` runs a hundred, and CI the first few."""

import os
import random

import pytest

import hama_ops as hama
from tests.faults.faults import (
    JOBS,
    KILL,
    STOP,
    Fault,
    assert_nothing_left,
    eager_checkpoints,
    striking,
)

SCHEDULES = int(os.environ.get("HAMA_CHAOS", 5))
# About how often a worker meets each event in each job, so that most faults strike.
REACH = {
    "multiply": {"any stage": 25},
    "cg": {"any stage": 25, "exchange": 350},
    "pagerank": {"any stage": 30, "exchange": 220},
    "pregel": {"any stage": 25, "exchange": 60},
    "mapreduce": {"any stage": 3},
}


@pytest.fixture(scope="module")
def frail_on_hbase(hbase, zookeeper):
    with hama.connect(workers=3, store=hbase.url, locks=zookeeper.url) as workspace:
        yield workspace


@pytest.mark.timeout(180)
@pytest.mark.parametrize("seed", range(SCHEDULES))
def test_a_schedule_gives_the_undisturbed_answer(request, undisturbed, seed):
    draw = random.Random(seed)
    workspace = request.getfixturevalue("frail_on_hbase" if seed % 7 == 6 else "frail")
    job = list(JOBS)[seed % len(JOBS)]
    faults = [
        Fault(event, draw.randint(1, reach), draw.choices([KILL, STOP], [3, 1])[0])
        for event, reach in draw.choices(list(REACH[job].items()), k=draw.randint(1, 3))
    ]
    expected = undisturbed(job)
    with striking(workspace, *faults) as struck, eager_checkpoints(draw.choice([0.02, 0.1, 1])):
        for _ in range(40):  # a schedule counts only once something has struck
            assert JOBS[job](workspace) == expected, faults
            if struck():
                break
        assert struck(), faults
    assert_nothing_left(workspace)
