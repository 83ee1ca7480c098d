import functools

import pytest

import hama_ops as hama
from tests.faults.faults import JOBS
from tests.faults.team import team_cluster
from tests.servers import hbase, zookeeper  # noqa: F401


@pytest.fixture(scope="module")
def frail(tmp_path_factory):
    """Three worker processes that tests may kill. The workspace replaces them."""
    with hama.connect(workers=3, store=tmp_path_factory.mktemp("store")) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def team(private_home):
    """The Client of a cluster that is not ours. Each test resizes it."""
    with team_cluster() as client:
        yield client


@pytest.fixture(scope="session")
def undisturbed(three):
    return functools.cache(lambda name: JOBS[name](three))
