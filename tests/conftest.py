import gc
import os
import signal
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import hama_ops as hama
from hama_ops import cli as hama_cli
from tests.apart import started_apart
from tests.s3 import bucket, s3, s3_port  # noqa: F401
from tests.support import missing

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("HAMA_EXAMPLES", 15)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules happen to be imported, so that a
# seeded test would depend on the tests before it.
providers._get_local_constants = lambda: providers._local_constants
# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests stop.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test sees the user's own store or cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAMA_HOME", str(tmp_path_factory.mktemp("home")))
        for name in ("HAMA_STORE", "HAMA_SCHEDULER", "HAMA_LOCKS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public test files."""
    folder = Path(os.environ.get("HAMA_TEST_DATA") or Path(__file__).parents[2] / "shared/data")
    if not folder.is_dir():
        missing(f"no public test files in {folder}; set HAMA_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def ws(private_home):
    """The default workspace: one threaded worker in this process."""
    with hama.connect() as workspace:
        yield workspace


@pytest.fixture(scope="session")
def three(private_home):
    """Three worker processes."""
    with hama.connect(workers=3) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def apart(tmp_path_factory):
    """A scheduler with two workers, which hama-ops did not start."""
    with started_apart(2, tmp_path_factory.mktemp("apart")) as cluster:
        yield cluster


@pytest.fixture(params=["one partition", "7 partitions on 3 processes"])
def split(request):
    """A workspace and the `partitions=` to use on it. Every algorithm must pass both ways."""
    if request.param == "one partition":
        return request.getfixturevalue("ws"), 1
    return request.getfixturevalue("three"), 7


@pytest.fixture
def steady(monkeypatch):
    """Work stays where it was placed, and runs once, even if a busy machine holds a worker up."""
    monkeypatch.setattr("hama_ops.engines.run.GraphRun._back_up", lambda _: None)
    monkeypatch.setattr("hama_ops.engines.bsp.balance.Balance.better", lambda *_: None)
    monkeypatch.setattr(
        "distributed.stealing.WorkStealing.steal_time_ratio", lambda *_: (None, None)
    )


@pytest.fixture
def cli(capsys):
    """Runs `hama` in this process. Gives the exit status, standard output and standard error."""

    def run(*arguments):
        status = hama_cli.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


SAME_PROCESS = {"stack": "storage", "runtime": "engines", "jobs": "cli"}
# Longest first, so that the test processes end together.
SLOWEST = ["airflow", "faults", "guests", "manual", "storage", "cli", "engines", "programs"]
GUESTS = {"test_gateway.py", "test_guest.py", "test_network.py", "test_room.py"}  # of faults/


def group_of(item):
    parts = item.path.relative_to(Path(__file__).parent).parts
    folder = parts[1] if parts[0] == "linalg" else parts[0]
    return "guests" if parts[-1] in GUESTS else SAME_PROCESS.get(folder, folder)


def function_of(item):
    return item.nodeid.partition("[")[0]


def mark_unsampled(variants):
    """Of a `sampled(n)` test, n evenly spread variants stay in `make test`, with the last."""
    if marker := variants[0].get_closest_marker("sampled"):
        [count] = marker.args
        kept = {-1 - step * len(variants) // count for step in range(count)}
        for index, item in enumerate(variants, -len(variants)):
            if index not in kept:
                item.add_marker(pytest.mark.long)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through Airflow and every other import


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several test processes, a folder's tests stay together, and so start servers once."""
    for _, variants in groupby(sorted(items, key=function_of), function_of):
        mark_unsampled(list(variants))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda item: [*SLOWEST, group_of(item)].index(group_of(item)))
