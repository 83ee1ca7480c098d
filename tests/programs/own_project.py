"""A user's package, which tests edit and reload."""

import importlib.util
import itertools
import os
import sys
import time

import pytest

TIMES = itertools.count(time.time() + 3600, 2)
MODULE = """
import functools
LIMIT = 1
def limit(_=None): return LIMIT + {0}
class Reader:
    def __call__(self): return {0}
@functools.cache
def cached(): return {0}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder := tmp_path_factory.mktemp("modules"))
        yield folder


@pytest.fixture
def edit(folder):
    """Writes a module of a package, and gives the package with that module loaded afresh."""

    def write(text, name="part"):
        (folder / "own_project").mkdir(exist_ok=True)
        path = folder / "own_project" / f"{name}.py"
        later = next(TIMES)
        path.write_text(text)
        os.utime(path, (later, later))  # bytecode is checked by the second
        importlib.invalidate_caches()
        importlib.reload(importlib.import_module(f"own_project.{name}"))
        return sys.modules["own_project"]

    return write
