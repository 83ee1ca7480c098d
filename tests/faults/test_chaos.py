"""Seeded random schedules of faults. `make chaos` runs a hundred, and CI the first few.

Each stands alone, so they can be spread over test processes.
"""

import os
import random
import signal
import threading
from contextlib import ExitStack, contextmanager, suppress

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
from tests.faults.team import adapt, count, resize
from tests.support import eventually

SCHEDULES = int(os.environ.get("HAMA_CHAOS", 3))
# The kinds of schedule, with their workers. With 5 jobs, 35 seeds give every pair.
KINDS = [
    ("our own", 3),
    ("a guest", 3),
    ("all lost", 3),
    ("a guest", 1),
    ("scaled to zero", 2),
    ("all lost on our own", 3),
    ("our own on HBase", 3),
]
# About how often a worker meets each event in each job, so that most faults strike.
REACH = {
    "multiply": {"any stage": 25},
    "cg": {"any stage": 25, "exchange": 350},
    "pagerank": {"any stage": 30, "exchange": 220},
    "pregel": {"any stage": 25, "exchange": 60},
    "mapreduce": {"any stage": 3},
}
FROZEN_SECONDS = 4.5  # long enough to be left out, most of the time
NO_SIGNAL = 0


@pytest.fixture(scope="module")
def frail_on_hbase(hbase, zookeeper):
    with hama.connect(workers=3, store=hbase.url, locks=zookeeper.url) as workspace:
        yield workspace


@contextmanager
def as_the_owner(client, struck, scales):
    """What only the cluster's owner may do: thaw frozen workers, or scale to zero and adapt."""
    pids, over = client.run(os.getpid).values(), threading.Event()

    def thaw():
        while True:
            ended = over.wait(FROZEN_SECONDS)
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
            if ended:
                return

    def scale():
        eventually(lambda: struck() or over.is_set(), 170)
        client.cluster.scale(0)
        eventually(lambda: not (count(client) or client.cluster.workers), 60)
        adapt(client, 2)

    owner = threading.Thread(target=scale if scales else thaw)
    owner.start()
    try:
        yield
    finally:
        over.set()
        owner.join()


@pytest.mark.timeout(180)
@pytest.mark.parametrize("seed", range(SCHEDULES))
def test_a_schedule_gives_the_undisturbed_answer(request, undisturbed, tmp_path, seed):
    draw = random.Random(seed)
    (kind, workers), job = KINDS[seed % len(KINDS)], list(JOBS)[seed % len(JOBS)]
    events = {e: reach for e, reach in REACH[job].items() if workers > 1 or e != "exchange"}
    faults = [
        Fault(event, draw.randint(1, reach), draw.choices([KILL, STOP], [3, 1])[0])
        for event, reach in draw.choices(list(events.items()), k=draw.randint(1, 3))
    ]
    if "all lost" in kind:
        faults[0].signal, faults[0].everyone = KILL, True
    if "all lost" in kind or "zero" in kind:
        del faults[1:]
    if "zero" in kind:
        faults[0].signal = NO_SIGNAL  # it only gives the cue to scale
    expected = undisturbed(job)
    with ExitStack() as stack:
        if "our own" in kind:
            workspace = request.getfixturevalue("frail_on_hbase" if "HBase" in kind else "frail")
        else:
            resize(team := request.getfixturevalue("team"), workers)
            workspace = stack.enter_context(hama.connect(scheduler=team, store=tmp_path))
        with ExitStack() as storm:
            struck = storm.enter_context(striking(workspace, *faults, workers=workers))
            storm.enter_context(eager_checkpoints(draw.choice([0.02, 0.1, 1])))
            if "our own" not in kind:
                storm.enter_context(as_the_owner(team, struck, scales="zero" in kind))
            for _ in range(40):  # a schedule counts only once something has struck
                assert JOBS[job](workspace) == expected, (kind, faults)
                if struck():
                    break
            assert struck(), (kind, faults)
        assert_nothing_left(workspace)
