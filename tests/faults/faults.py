"""Faults that strike a worker process at an event, and the jobs that must survive them."""

import gc
import os
import signal
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from distributed.utils import key_split

import hama_ops as hama
from hama_ops.engines import task_cache
from hama_ops.engines.bsp import Outcome
from hama_ops.linalg.matrix import plans
from hama_ops.runtime import gang_worker
from hama_ops.runtime.links import Links
from tests.five_jobs import mapreduce
from tests.support import eventually, state

KILL, STOP = signal.SIGKILL, signal.SIGSTOP


@dataclass
class Fault:
    """Strikes the first worker to meet `event` for the nth time: a stage's start, or "exchange"."""

    event: str
    nth: int
    signal: int
    everyone: bool = False  # it strikes all workers at once
    victims: tuple = ()
    claim: str = ""
    seen: int = 0

    def meet(self, event):
        self.seen += self.event in (event, "exchange" if event == "exchange" else "any stage")
        if self.seen >= self.nth:
            try:
                os.close(os.open(self.claim, os.O_CREAT | os.O_EXCL))
            except OSError:
                return
            for pid in [*({*self.victims} - {os.getpid()}), os.getpid()]:
                with suppress(ProcessLookupError):
                    os.kill(pid, self.signal)

    def transition(self, key, start, finish, **_):  # called by Dask, as on any plugin
        if finish == "executing":
            self.meet(key_split(key))


def _arm(faults, dask_worker):
    for name in [name for name in dask_worker.plugins if name.startswith("fault")]:
        del dask_worker.plugins[name]
    dask_worker.plugins.update({f"fault {i}": fault for i, fault in enumerate(faults)})
    plain = getattr(Links.swap, "plain", Links.swap)

    def swap(*arguments):
        for fault in faults:
            fault.meet("exchange")
        return plain(*arguments)

    swap.plain = plain
    Links.swap = swap


@contextmanager
def striking(workspace, *faults, workers=3):
    """Gives a function that counts the faults that have struck."""
    eventually(lambda: len(workspace.context.cluster.workers()) == workers, 60)
    with tempfile.TemporaryDirectory() as folder:
        for number, fault in enumerate(faults):
            fault.claim = f"{folder}/{number}"
            if fault.everyone:
                fault.victims = tuple(workspace.client.run(os.getpid).values())
        workspace.client.run(_arm, faults)
        yield lambda: len(list(Path(folder).iterdir()))
    # With the folder gone, a fault that is still armed can claim nothing.


@contextmanager
def eager_checkpoints(epoch_seconds=0.05):
    with (
        pytest.MonkeyPatch.context() as patch,
        dask.config.set({"hama.epoch-seconds": epoch_seconds}),
    ):
        patch.setattr(task_cache, "WORK_PER_COST", 1e-9)
        patch.setattr(task_cache, "OPEN_AFTER_SECONDS", 0)
        patch.setattr(plans, "RESUMED_WORK", 0)
        yield


def _tasks(dask_scheduler):
    return [f"{task} for {task.who_wants}" for task in dask_scheduler.tasks.values()]


def _seats():
    return len(gang_worker._members)


def assert_nothing_left(workspace):
    """No task, gang, checkpoint, job record, lock or orphan."""
    gc.collect()
    client, catalog = workspace.client, workspace.catalog
    with suppress(AssertionError):
        eventually(lambda: not client.run_on_scheduler(_tasks))
    assert not (left := client.run_on_scheduler(_tasks)), left
    eventually(lambda: not any(workspace.context.cluster.everywhere(_seats)))
    assert catalog.journal.jobs() == []
    assert catalog.collect(days=1, dry_run=True).removed == []
    for name in catalog.names():
        with catalog.write(name, timeout=0):
            pass
    children = psutil.Process().children(recursive=True)
    eventually(lambda: "stopped" not in map(state, children))


async def count_up(peer, until, seconds=0.0):
    state = peer.restored or {"steps": 0}
    began = state["steps"]
    while state["steps"] < until:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            time.sleep(float(os.environ.get("SLOWED", 0)))
        state["steps"] += await peer.max(1)
        await peer.tick(state, iteration=int(state["steps"]))
    return Outcome(told=(began, os.getpid()))


def multiply(ws):
    left, right = np.random.default_rng(1).standard_normal((2, 240, 240))
    product = ws.matrix(left, block_size=60) @ ws.matrix(right, block_size=80)
    (product + product.T).save("faults/product")
    answer = ws.load("faults/product").to_numpy()
    np.testing.assert_allclose(answer, left @ right + (left @ right).T, atol=1e-10)
    return answer.tobytes()


def laplacian(size):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))


def cg(ws):
    matrix, b = laplacian(80), np.random.default_rng(2).standard_normal(80)
    solution = hama.solve(ws.matrix(matrix, partitions=7), b, method="cg")
    x = solution.x.to_numpy()
    assert np.linalg.norm(b - matrix @ x) <= 1e-8 * np.linalg.norm(b)
    return x.tobytes(), solution.history


def _graph(ws):
    return ws.graph(*np.random.default_rng(3).integers(0, 300, (2, 1500)), partitions=7)


def pagerank(ws):
    ranks = hama.pagerank(_graph(ws), iterations=80).to_dict()
    assert sum(ranks.values()) == pytest.approx(1)
    return ranks


def _mix(vertex, messages):
    vertex.value = (vertex.value + sum(messages)) % 1009
    if vertex.superstep < 40:
        vertex.send_to_neighbors(vertex.value)
    else:
        vertex.vote_to_halt()


def pregel(ws):
    return hama.pregel(_graph(ws), _mix, int).to_dict()


JOBS = {job.__name__: job for job in (multiply, cg, pagerank, pregel, mapreduce)}
