"""Workers run a user's module as it is in the driver now, and stop when the job does."""

import cProfile
import importlib.util
import itertools
import os
import random
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import hama_ops as hama
from hama_ops.programs.identity import digest_of, sealed_digest
from tests.support import eventually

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


@pytest.fixture(scope="module")
def one(folder, tmp_path_factory):
    with hama.connect(workers=1, store=tmp_path_factory.mktemp("store")) as workspace:
        yield workspace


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


def test_edits_and_settings_reach_workers_that_are_running(one, edit):
    for version in (10, 20):
        project = edit(MODULE.format(version))
        project.part.LIMIT = version // 10 + 1
        part = project.part
        functions = part.limit, lambda p=project: p.part.limit(), part.Reader(), part.cached
        answers = [hama.stage(function).run(workspace=one)[0] for function in functions]
        assert answers == [version + part.LIMIT] * 2 + [version] * 2


STATEFUL = """
import threading
from random import random
from own_project.base import RATE
MISSING, LOCK, _loads = object(), threading.Lock(), 0
class Table:
    def get(self): return MISSING
def use():
    global _loads
    with LOCK:
        _loads += 1
    return Table().get() is MISSING, RATE, _loads, random()
"""


def test_a_module_keeps_its_own_state_on_a_worker(one, edit):
    edit("RATE = 0", "base")
    module = edit(STATEFUL, "stateful").stateful
    for rate in (1, 2):
        edit(f"RATE = [{rate}] * 20_000", "base")
        use = importlib.reload(module).use
        same, rates, loads, draws = zip(*(hama.stage(use) ^ 3).run(workspace=one), strict=True)
        assert (all(same), rates[0][0], sorted(loads), len({*draws})) == (True, rate, [1, 2, 3], 3)


def test_a_scripts_functions_draw_their_own_random_numbers(one):
    draws = random.random, np.random.random
    drawn = (hama.stage(lambda: [draw() for draw in draws]) ^ 3).run(workspace=one)
    assert len(np.unique(drawn)) == 6


def test_modules_from_a_path_or_from_a_new_folder_reach_the_workers(one, tmp_path, monkeypatch):
    for name in ("hidden", "late"):
        (tmp_path / f"{name}.py").write_text("class A: x = 5\ndef five(): return A.x")
    spec = importlib.util.spec_from_file_location("by_its_path", tmp_path / "hidden.py")
    monkeypatch.setitem(sys.modules, spec.name, hidden := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(hidden)
    monkeypatch.syspath_prepend(tmp_path)
    for module in (hidden, importlib.import_module("late")):
        assert hama.stage(module.five).run(workspace=one) == [5]
    cloudpickle.unregister_pickle_by_value(hidden)


def test_a_module_that_a_worker_cannot_import_is_named(one, edit, folder):
    function = edit("def two(_): return [(2, 2)]", "broken").broken.two
    (folder / "own_project" / "broken.py").write_text("def (")
    with pytest.raises(hama.InputError, match=r"SyntaxError.*broken\.py"):
        hama.mapreduce([1], function, workspace=one)


def test_a_profiler_still_works_after_a_job(ws):
    assert ws.identity(2).to_numpy().sum() == 2
    assert cProfile.Profile().runcall(lambda: 1) == 1


def test_a_digest_takes_arrays_and_reads_shared_values_once():
    nested = [np.arange(3)]
    for _ in range(60):
        nested = [nested, nested]
    assert sealed_digest(nested) not in ("", sealed_digest(nested[0]))


def test_a_digest_follows_packages_caches_and_any_container(edit):
    def digests(project):
        table = dict.fromkeys(range(200), project.part.limit)
        users = lambda: project.part.limit(), project.part.cached, project.part.Reader(), table
        return list(map(sealed_digest, users))

    before = digests(edit(MODULE.format(1)))
    assert all(before)
    assert before == digests(edit(MODULE.format(1)))
    assert not {*before} & {*digests(edit(MODULE.format(2)))}
    assert not any(digests(edit(MODULE.format("len(open('rates').read())"))))
    first, second = (lambda: 1), (lambda: 2)
    assert digest_of([first, second, first]) != digest_of([first, second, second])


def test_a_function_that_never_ends_is_interrupted_with_its_job(one, tmp_path):
    def spin(path=tmp_path / "spinning"):
        Path(path).touch()
        while True:
            with suppress(Exception):
                sum(range(1000))

    def stop(_):
        if (tmp_path / "spinning").exists():
            raise KeyboardInterrupt

    pids = one.client.run(os.getpid)
    with hama.watching(stop), pytest.raises(KeyboardInterrupt):
        hama.stage(spin).run(workspace=one)
    assert hama.stage(lambda: 7).run(workspace=one) == [7]
    assert one.client.run(os.getpid) == pids


def test_a_function_gets_no_input_from_the_terminal(one):
    with pytest.raises(hama.ProgramError, match="EOFError"):
        hama.stage(input).run(workspace=one)


def test_an_exception_that_holds_a_lock_is_still_told(one):
    def fail():
        raise ValueError("locked", threading.Lock())

    with pytest.raises(hama.ProgramError, match="locked"):
        hama.stage(fail).run(workspace=one)


def test_a_worker_that_a_function_ends_is_replaced(one, tmp_path):
    def leave(path=tmp_path / "left"):
        if not path.exists():
            path.touch()
            os._exit(1)
        return "back"

    assert hama.stage(leave).run(workspace=one) == ["back"]
    eventually(lambda: len(one.client.nthreads()) == 1)
