import pytest

from tests.programs.own_project import edit, folder  # noqa: F401


@pytest.fixture(params=["this thread", "3 processes"])
def where(request):
    """The options that run a program in each of the two ways."""
    if request.param == "this thread":
        return {"workspace": request.getfixturevalue("ws"), "debug": True}
    return {"workspace": request.getfixturevalue("three")}


@pytest.fixture
def here(ws):
    return {"workspace": ws, "debug": True}
