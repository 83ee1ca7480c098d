"""A cached kernel is never stale, and needs no writable folder."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hama_ops
from tests.support import missing

FILES = {
    "__init__": "",
    "constants": "import numpy as np\nSCALE = 1\nTABLE = np.full(2000, 10)\nUNUSED = 0",
    "helpers": """
from numba import njit, types
from numba.extending import intrinsic, overload
from sample.constants import TABLE
@njit
def helper(): return TABLE[1000] + 100
@intrinsic
def instruction(_): return types.int64(), lambda c, *_: c.get_constant(types.int64, 2000)
def stub(): ...
@overload(stub)
def _stub(): return lambda: 30000
""",
    "kernels": """
from hama_ops.kernels.jit import jit
from sample import constants
from sample.helpers import helper, instruction, stub
@jit
def kernel(): return constants.SCALE + helper() + instruction() + stub()
""",
}


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Changes a text in a file. Gives a fresh import's answer, and whether that was cached."""
    (tmp_path / "sample").mkdir()
    for name, text in FILES.items():
        (tmp_path / "sample" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(name="__init__", old="", new="", after_import=False):
        file = tmp_path / "sample" / f"{name}.py"
        text = file.read_text().replace(old, new)
        if not after_import:
            file.write_text(text)
        kernel = importlib.import_module("sample.kernels").kernel
        file.write_text(text)
        answer = kernel()
        for module in [module for module in sys.modules if module.split(".")[0] == "sample"]:
            del sys.modules[module]
        return answer, bool(kernel.stats.cache_hits)

    return run


def test_a_kernel_is_compiled_again_when_what_it_uses_changes_and_only_then(sample):
    assert sample() == (32111, False)
    assert sample("constants", "UNUSED = 0", "UNUSED = 1") == (32111, True)
    assert sample("constants", "SCALE = 1", "SCALE = 2") == (32112, False)
    assert sample("constants", "UNUSED", "TABLE[1000] = 20\nUNUSED") == (32122, False)
    assert sample("helpers", "+ 100", "+ 200") == (32222, False)
    assert sample("helpers", "2000", "3000") == (33222, False)
    assert sample("helpers", "30000", "40000") == (43222, False)
    assert sample() == (43222, True)


def test_a_pull_under_a_running_process_leaves_no_stale_kernel(sample):
    assert sample("helpers", "+ 100", "+ 200", after_import=True) == (32111, False)
    assert sample() == (32211, False)


def test_a_cache_file_that_was_cut_short_is_replaced(sample, tmp_path):
    sample()
    [file] = tmp_path.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:500])
    assert [sample(), sample()] == [(32111, False), (32111, True)]


def test_kernels_compiled_into_the_install_serve_a_user_with_a_folder_of_their_own(
    sample, tmp_path, monkeypatch
):
    sample()
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path / "own"))
    assert sample() == (32111, True)
    assert sample("constants", "SCALE = 1", "SCALE = 2") == (32112, False)
    assert len(list((tmp_path / "own").rglob("*.nbc"))) == 1


def test_one_of_several_processes_compiles_a_new_kernel(sample, tmp_path):
    code = """
import multiprocessing
from sample.kernels import kernel
def run(_):
    together.wait()
    return kernel(), len(kernel.stats.cache_misses)
together = multiprocessing.Barrier(3)
print(sorted(multiprocessing.get_context("fork").Pool(3).map(run, range(3))))
"""
    answers = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert answers == "[(32111, 0), (32111, 0), (32111, 1)]\n"


def stamps():
    found = {}
    for module in pkgutil.walk_packages(hama_ops.__path__, "hama_ops."):
        if module.name.split(".")[1] in ("formats", "graph", "kernels", "linalg", "parallel"):
            for name, value in vars(importlib.import_module(module.name)).items():
                if hasattr(value, "py_func") and hasattr(value._cache, "_stamp"):
                    found[module.name, name] = value._cache._stamp
    return found


def test_our_kernels_have_the_same_stamp_in_every_process():
    code = f"from {__name__} import stamps; print(stamps())"
    assert len(stamps()) > 40
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{stamps()}\n"


def test_a_read_only_install_with_no_home_imports_and_runs(tmp_path):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        missing("a read-only mount needs root")
    source, uncached = Path(hama_ops.__file__).parent, shutil.ignore_patterns("*.nb?")
    shutil.copytree(source, tmp_path / "hama_ops", ignore=uncached)
    code = """
import hama_ops as hama, os
with hama.connect() as ws:
    assert hama.__file__.startswith(os.getcwd())
    assert hama.degrees(ws.graph([1, 3], [2, 2])).to_dict() == {1: 1, 2: 2, 3: 1}
"""
    mount = 'mount --bind -o ro "$0" "$0" && cd "$0" && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", mount, tmp_path, sys.executable, "-c", code]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
    assert subprocess.run(command, env=environment).returncode == 0
