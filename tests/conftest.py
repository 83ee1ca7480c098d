import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import missing

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
