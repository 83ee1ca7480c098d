"""What tests share besides fixtures."""

import os
import time
from contextlib import contextmanager, suppress

import psutil
import pytest


def missing(reason):
    """Data or a server is absent: a skip on a user's machine, a failure in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def eventually(condition, seconds=30):
    """Wait for something that happens in the background, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def restarting():
    """In this block, every loop is stopped after each superstep, and goes on from its state."""
    import dask

    return dask.config.set({"hama.epoch-seconds": 0, "hama.restart-every-epoch": True})


@contextmanager
def small_shares(nbytes, whole=0):
    """In this block, tables of ids are split as if they were large."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hama_ops.parallel.shuffle.SHARE_BYTES", nbytes)
        patch.setattr("hama_ops.engines.stages.BAND_BYTES", 4 * nbytes)
        patch.setattr("hama_ops.parallel.directory.SAMPLE_STEP", 4)
        patch.setattr("hama_ops.parallel.directory.WHOLE_SHARE", whole)
        yield


def state(process):
    """A process's status, where one that has ended or only waits to be reaped is "ended"."""
    with suppress(psutil.NoSuchProcess):
        if process.is_running() and (status := process.status()) != psutil.STATUS_ZOMBIE:
            return status
    return "ended"


def living(processes):
    return [process for process in processes if state(process) != "ended"]
