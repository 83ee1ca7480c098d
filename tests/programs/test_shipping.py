"""Workers run a user's module as it is in the driver now, and stop when the job does."""

import cProfile
import importlib.util
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import date
from pathlib import Path

import cloudpickle
import dask
import numpy as np
import pytest

import hama_ops as hama
from tests.programs.own_project import MODULE
from tests.support import eventually


@pytest.fixture(scope="module")
def one(folder, tmp_path_factory):
    with hama.connect(workers=1, store=tmp_path_factory.mktemp("store")) as workspace:
        yield workspace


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


SETTINGS = """
import dataclasses, enum
import numpy as np
class Mode(enum.Enum): SLOW, FAST = 1, 2
@dataclasses.dataclass
class Config: limit: int = 1
class Model: depth = 1
VALUE, MODE, CONFIG = "the file's", Mode.SLOW, Config()
def seen(): return VALUE, MODE.name, CONFIG.limit, Model.depth
"""


def test_settings_of_every_plain_kind_reach_the_workers(one, edit):
    module = edit(SETTINGS, "kinds").kinds
    module.MODE, module.CONFIG.limit, module.Model.depth = module.Mode.FAST, 2, 3
    for module.VALUE in (np.float32(0.5), np.arange(3), date(2020, 2, 29), {"a": (Path("b"),)}):
        for function in (module.seen, lambda: (getattr(module, "VALUE", 0), "FAST", 2, 3)):
            [(value, *rest)] = hama.stage(function).run(workspace=one)
            assert (repr(value), rest) == (repr(module.VALUE), ["FAST", 2, 3])
    module.VALUE = threading.Lock()
    assert hama.stage(module.seen).run(workspace=one)[0][0] == "the file's"


def test_a_reload_reads_a_modules_own_files_again(one, edit, tmp_path):
    rates = tmp_path / "rates"
    rates.write_text("1")
    text = (
        f"import io\nTEXT = io.StringIO(open({str(rates)!r}).read())\nget = lambda: TEXT.getvalue()"
    )
    module = edit(text + "\ndef read(): return get()", "reader").reader
    for rate in "12":
        rates.write_text(rate)
        assert hama.stage(importlib.reload(module).read).run(workspace=one) == [rate]


def test_classes_that_come_with_the_data_are_fresh_too(one, edit):
    async def program(peer, doc):
        return doc.get()

    for version in (1, 2, 3):
        doc = edit(f"class Doc:\n  def get(self): return {version}", "docs").docs.Doc()
        if version == 1:
            found = hama.mapreduce([doc], lambda d: [(0, d.get())], workspace=one).to_dict()[0]
        elif version == 2:
            found = hama.bsp(program, [doc], workspace=one)
        else:
            found = (hama.source([doc]) >= hama.stage(lambda d: d.get())).run(workspace=one)
        assert found == [version]
    assert hama.source([doc]).run(workspace=one)[0].get() == 3


def test_a_loop_does_not_resume_with_an_edited_class_in_its_data(one, edit):
    def run(step, limit):
        text = f"from dataclasses import *\n@dataclass\nclass Shard:\n  def step(_): return {step}"
        with pytest.raises(hama.NotConverged) as stopped:
            hama.iterate(
                lambda shard, _: shard.step(),
                [edit(text, "shards").shards.Shard()],
                0,
                update=lambda state, parts: state + parts[0],
                until=lambda *_: False,
                max_iterations=limit,
                workspace=one,
            )
        return stopped.value.result.state

    assert (run(100, 3), run(1, 5)) == (300, 5)


def test_a_result_is_rebuilt_with_the_functions_as_they_were(one):
    factor = 1
    first = hama.mapreduce([1, 2], lambda n: [(n, n * factor)], sum, workspace=one)
    factor = 100
    [pid] = one.client.run(os.getpid).values()
    os.kill(pid, signal.SIGKILL)
    assert first.to_dict() == {1: 1, 2: 2}


def test_a_new_worker_refuses_a_file_that_was_edited_and_not_reloaded(one, edit, folder):
    module = edit("def get(): return 1", "drift").drift
    assert hama.stage(module.get).run(workspace=one) == [1]
    (folder / "own_project" / "drift.py").write_text("def get(): return 22")
    assert hama.stage(module.get).run(workspace=one) == [1]
    [pid] = one.client.run(os.getpid).values()
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(hama.InputError, match=r"drift\.py is not the version.*reload"):
        hama.stage(module.get).run(workspace=one)
    assert hama.stage(importlib.reload(module).get).run(workspace=one) == [22]


def test_a_loop_keeps_its_settings_while_other_jobs_run_between_its_epochs(one, edit):
    part = edit(MODULE.format(0)).part

    async def program(peer):
        seen = []
        for _ in range(3):
            seen.append(part.limit())
            await peer.tick()
        return seen

    def other_job(_):
        if part.LIMIT == 1:
            part.LIMIT = 2
            assert hama.stage(part.limit).run(workspace=one) == [2]

    with dask.config.set({"hama.epoch-seconds": 0}), hama.watching(other_job):
        assert hama.bsp(program, 1, workspace=one) == [[1, 1, 1]]
    assert part.LIMIT == 2


def test_each_driver_of_a_shared_cluster_gets_its_own_modules_and_files(apart, tmp_path):
    script = f"""
import hama_ops as hama, utils
with hama.connect(scheduler={apart.address!r}):
    print(*(hama.stage(utils.get) ^ 2).run())
"""
    source = "import io\nRATE = io.StringIO(open(__file__.replace('utils.py', 'rate')).read())"
    for project in "ab":
        (tmp_path / project).mkdir()
        get = f"def get(): return {project!r} + RATE.getvalue()"
        (tmp_path / project / "utils.py").write_text(f"{source}\n{get}")
    for project, rate in ("a1", "b1", "b2"):
        (tmp_path / project / "rate").write_text(rate)
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / project)
        assert printed.decode().split() == [project + rate] * 2


def test_a_result_does_not_overwrite_the_class_that_it_came_from(where):
    factor = 1

    class Doc:
        def get(self):
            return factor

    [(_, [doc])] = hama.mapreduce([0], lambda _: [(0, Doc())], **where)
    factor = 2
    assert (type(doc), doc.get()) == (Doc, 2)


def test_a_profiler_still_works_after_a_job(ws):
    assert ws.identity(2).to_numpy().sum() == 2
    assert cProfile.Profile().runcall(lambda: 1) == 1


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


def test_each_partition_of_a_worker_has_its_own_copy_of_a_closure(one):
    scratch = np.zeros(1)

    async def program(peer):
        scratch[0] = peer.index + 1
        await peer.sync()
        return await peer.sum(scratch[0])

    assert hama.bsp(program, 4, workspace=one) == [1 + 2 + 3 + 4] * 4


def test_a_text_does_not_make_workers_import_the_module_of_that_name(one, edit):
    edit(f"import os\nassert os.getpid() == {os.getpid()}", "plots")
    project = edit(MODULE.format(0))
    assert hama.stage(lambda: (project.part.limit(), "plots")).run(workspace=one) == [(1, "plots")]


def test_a_module_that_an_input_brings_along_is_not_imported_twice(one, edit):
    module = edit("class Doc: pass\ndef check(doc): return [(0, type(doc) is Doc)]", "mail").mail
    assert hama.mapreduce([module.Doc()], module.check, workspace=one).to_dict() == {0: [True]}


def test_the_limit_of_a_setting_is_for_all_that_it_holds(one, edit):
    module = edit(SETTINGS, "sizes").sizes
    module.VALUE = [np.zeros(100_000), np.zeros(100_000)]
    assert hama.stage(module.seen).run(workspace=one)[0][0] == "the file's"


def test_a_module_in_nested_folders_without_init_files_is_reloaded(one, folder):
    (folder / "outer" / "inner").mkdir(parents=True)
    for text in ("1", "22"):
        (folder / "outer" / "inner" / "deep.py").write_text(f"def get(): return {text}")
        importlib.invalidate_caches()
        module = importlib.reload(importlib.import_module("outer.inner.deep"))
        assert hama.stage(module.get).run(workspace=one) == [int(text)]
