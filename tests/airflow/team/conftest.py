"""One installation and one browser for all these tests. The last test ends the installation."""

import shutil

import numpy as np
import pytest

import hama_ops as hama
from tests.airflow.team.driving import PATIENCE, QUIET, Api
from tests.airflow.team.installation import installation
from tests.support import missing


@pytest.fixture(scope="package")
def stack(tmp_path_factory):
    home = tmp_path_factory.mktemp("a home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAMA_HOME", str(home))
        with installation(home) as status:
            yield status


@pytest.fixture(scope="package")
def api(stack):
    return Api(stack, "admin")


@pytest.fixture(scope="package")
def on_stack(stack):
    with hama.connect() as ws:
        ws.rmat(10, partitions=2).save("g")
        ws.matrix(np.arange(1.0, 61), partitions=2).save("b")
        yield ws


@pytest.fixture(scope="package", autouse=True)
def unattended(api, on_stack):
    """Runs that need nobody. They mostly wait for Airflow, so they go on beside the other tests."""
    # Plain CG takes as many iterations as the matrix has distinct eigenvalues.
    on_stack.matrix(np.diag(np.tile(np.arange(1.0, 5), 15)), partitions=2).save("four")
    for _ in range(2):
        on_stack.identity(3).save("replaced")
    assert api("/dags/hama_collect_garbage")["is_paused"]
    api.unpause("hama_daily_pagerank")
    rounds = {"a": "hama://four", "round": 1, "limit": 99, "target": "hama://rounds"}
    return {
        "rounds": api.trigger("probe_solve", **rounds),
        "garbage": api.trigger("hama_collect_garbage", days=0, list_only=True),
        "timeout": api.trigger("probe_timeout"),
    }


@pytest.fixture(scope="module")
def new_page():
    """Opens a page of Chromium, with cookies of its own."""
    from playwright.sync_api import sync_playwright

    def new_page():
        context = browser.new_context(viewport={"width": 1280, "height": 860}, locale="en-US")
        context.set_default_timeout(PATIENCE * 1000)
        return context.new_page()

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield new_page
        browser.close()
