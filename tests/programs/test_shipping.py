"""Workers run a user's module as it is in the driver now, and stop when the job does."""

import cProfile
import importlib.util
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path

import dask
import dask.array
import dask.bag
import numpy as np
import pytest
from distributed import Client, LocalCluster, UploadFile

import hama_ops as hama
from hama_ops.engines.shipping import Cargo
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


def test_a_module_keeps_its_state_on_a_worker_for_one_job(one, edit):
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


def test_a_global_that_cannot_travel_is_named(one, edit):
    text = "import sqlite3\nDB = sqlite3.connect(':memory:')\ndef use(): return DB\nX = 1"
    module = edit(text, "database").database
    with pytest.raises(hama.InputError, match=r"the global DB of use.*inside your function"):
        hama.stage(module.use).run(workspace=one)
    with pytest.raises(hama.InputError, match=r"database\.DB was not sent"):
        hama.stage(lambda: getattr(module, "db".upper(), None)).run(workspace=one)
    assert hama.stage(lambda: getattr(module, "x".upper(), None)).run(workspace=one) == [1]
    module.DB.close()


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


@pytest.mark.long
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


def test_a_function_that_raises_keyboard_interrupt_ends_no_worker(one):
    def stop():
        raise KeyboardInterrupt

    pids = one.client.run(os.getpid)
    with pytest.raises(hama.ProgramError, match="KeyboardInterrupt"):
        hama.stage(stop).run(workspace=one)
    assert one.client.run(os.getpid) == pids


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


def test_a_module_that_an_input_brings_along_is_not_imported_twice(one, edit):
    module = edit("class Doc: pass\ndef check(doc): return [(0, type(doc) is Doc)]", "mail").mail
    assert hama.mapreduce([module.Doc()], module.check, workspace=one).to_dict() == {0: [True]}


def test_a_module_in_nested_folders_without_init_files_is_reloaded(one, folder):
    (folder / "outer" / "inner").mkdir(parents=True)
    for text in ("1", "22"):
        (folder / "outer" / "inner" / "deep.py").write_text(f"def get(): return {text}")
        importlib.invalidate_caches()
        module = importlib.reload(importlib.import_module("outer.inner.deep"))
        assert hama.stage(module.get).run(workspace=one) == [int(text)]


@pytest.mark.parametrize("keys", [6_000, 400_000])
def test_a_modules_dict_arrives_at_any_size(three, edit, keys):
    text = "TABLE = {}\nclass Key(int):\n  def value(self): return TABLE.get(self, 0)\n"
    module = edit(text + "def look(n): return [(n % 2, Key(n))]", "table").table
    module.TABLE.update((n, 3 * n) for n in range(keys))
    found = hama.mapreduce(range(100), module.look, workspace=three)
    assert found.figures["shuffled_bytes"] < 100_000  # the table is not in every object
    total = hama.mapreduce(found, lambda pair: [(0, k.value()) for k in pair[1]], sum)
    assert total.to_dict() == {0: 3 * 4950}


LARGE = """
TABLE = bytes(range(256)) * 8000
def look(): return TABLE[7]
def compute(vertex, messages):
    vertex.value = [TABLE[vertex.id]]
    vertex.vote_to_halt()
"""


def test_a_large_global_is_not_passed_on_with_each_task(edit):
    cargo = Cargo()
    packed, cargo.apart = cargo.code("look", edit(LARGE, "large").large.look), True
    on_a_private_scheduler = pickle.loads(pickle.dumps(packed))
    assert len(pickle.dumps(on_a_private_scheduler)) < 1000


def test_a_loop_with_a_large_global_runs_again_after_its_result_was_read(one, edit):
    values = hama.pregel(one.graph([1], [2]), edit(LARGE, "large").large.compute, value=None)
    assert values.to_dict() == {1: [1], 2: [2]}
    [pid] = one.client.run(os.getpid).values()
    os.kill(pid, signal.SIGKILL)
    assert values.to_dict() == {1: [1], 2: [2]}


KINDS = """
import abc, collections, contextlib, copy, dataclasses, enum, functools, typing
import numba
T = typing.TypeVar("T")
Id = typing.NewType("Id", int)
class Colour(enum.Enum): RED, BLUE = 1, 2
class Shape(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def area(self): ...
@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    colour: Colour
    size: Id = Id(0)
Span = collections.namedtuple("Span", "start stop")
class Square(Shape[int]):
    def __init__(self): super().__init__(); self.span = Span(0, fib(4))
    @functools.cached_property
    def side(self): return self.span.stop
    def area(self): return self.side ** 2
class Refused(Exception): pass
@functools.lru_cache(100)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@functools.singledispatch
def size(thing): return 0
@size.register
def _(thing: Shape): return thing.area()
@contextlib.contextmanager
def doubling(): yield twice
@numba.njit
def twice(n): return 2 * n
def deal(n):
    with doubling() as double:
        yield Key(Colour(1 + double(n) // 2 % 2)), copy.deepcopy(copy.copy(Square()))
def gather(key, shapes):
    assert key.colour is Colour.RED or key == Key(Colour.BLUE)
    return Span(sum(map(size, shapes)), shapes[0])
def again(pair): return [(pair[0].colour is Colour.RED, isinstance(pair[1].stop, Square))]
def refuse(): raise Refused(Colour.RED)
def paint(vertex, messages):
    vertex.value = Key(Colour.RED, len([m for m in messages if m is Colour.BLUE]))
    if not vertex.superstep: vertex.send_to_neighbors(Colour.BLUE)
    vertex.vote_to_halt()
def step(): return 5
def compiled(vertex, messages):
    vertex.value = step()
    vertex.vote_to_halt()
"""


def test_a_modules_classes_are_the_same_everywhere_and_no_worker_imports_it(apart, edit, tmp_path):
    def imports():
        return list(sys.path), [name for name in sys.modules if name.startswith("own_project")]

    m = edit(KINDS, "everything").everything
    red, blue, methods = m.Key(m.Colour.RED), m.Key(m.Colour.BLUE), dict(vars(m.Square))
    with hama.connect(scheduler=apart.address, store=tmp_path) as ws:
        before = ws.client.run(imports)
        pairs = hama.mapreduce(range(40), m.deal, m.gather, partitions=3, workspace=ws)
        found = pairs.to_dict()
        assert (found[red].start, found[blue].start, type(found[red].stop)) == (180, 180, m.Square)
        assert hama.mapreduce(pairs, m.again).to_dict() == {False: [True], True: [True]}
        graph = ws.graph([1, 2, 3, 3], [2, 3, 1, 2], partitions=3)
        painted = hama.pregel(graph, m.paint, value=None)
        assert painted.to_dict() == {n: m.Key(m.Colour.RED, 1 + (n == 2)) for n in (1, 2, 3)}
        assert hama.mapreduce(painted, lambda p: [(p[1].colour is m.Colour.RED, 1)], sum).top() == [
            (True, 3)
        ]
        assert hama.pregel(graph, m.compiled, value=0, compiled=True).to_dict()[1] == 5
        dealt = hama.stage(lambda: {red: m.Square()}).at(0.1)
        assert (dealt >= hama.stage(lambda d: m.size(d[red])).at(0.9)).run(workspace=ws) == [9]
        with pytest.raises(hama.ProgramError) as failure:
            hama.stage(m.refuse).run(workspace=ws)
        cause = failure.value.__cause__
        assert (type(cause), cause.args) == (m.Refused, (m.Colour.RED,))
        assert ws.client.run(imports) == before
    assert {name: vars(m.Square)[name] for name in methods} == methods


IDIOMS = """
import dataclasses, enum, struct, threading
from os import environ
HEADER, LOCAL, MADE = struct.Struct("<ii"), threading.local(), []
@dataclasses.dataclass(frozen=True)
class Cell:
    row: int
    def price(self): return PRICES.get(self)
PRICES = {Cell(1): 5}
Cell.CORNERS = frozenset({Cell(0)})
class Planet(enum.Enum):
    EARTH = TERRA = 6, 9.8
    def __init__(self, mass, gravity): self.mass, self.lambda_ = mass, gravity
class Access(enum.Flag): READ, WRITE, BOTH = 1, 2, 3
class Noted(type):
    def __init__(cls, name, bases, members, **_): MADE.append(members["label"])
class Unit(metaclass=Noted):
    label = "unit"
    def __init_subclass__(cls, metres): cls.metres = metres
class Mile(Unit, metres=1609): label = "mile"
class Secret:
    __slots__ = ("__value",)
    def __init__(self): self.__value = 7
    def get(self): return self.__value
def op_double(n): return 2 * n
def table(): return Cell(1).price(), Cell(0) in Cell.CORNERS
def enums(): return Planet["TERRA"].mass, Planet.EARTH.lambda_, Access["BOTH"].value
def hooks(): return [unit.metres for unit in Unit.__subclasses__()], MADE
def dispatch(): return globals().get("op_" + "double", int)(4)
def others(): return HEADER.size, vars(LOCAL), Secret().get(), environ.get("DRIVERS_SECRET")
"""


def test_a_modules_idioms_mean_on_a_worker_what_an_import_would(one, edit, monkeypatch):
    monkeypatch.setenv("DRIVERS_SECRET", "1")
    m = edit(IDIOMS, "idioms").idioms
    for function, expected in {
        m.table: (5, True),
        m.enums: (6, 9.8, 3),
        m.hooks: ([1609], ["unit", "mile"]),
        m.dispatch: 8,
        m.others: (8, {}, 7, None),
    }.items():
        assert hama.stage(function).run(workspace=one) == [expected]


MEETING = """
import pathlib, time
RATE = 0
class Model:
    def rate(self): return RATE
def meet(folder, me):
    pathlib.Path(folder, str(me)).touch()
    while len(list(pathlib.Path(folder).iterdir())) < 2: time.sleep(0.01)
    return RATE, Model().rate()
"""


def test_two_jobs_on_one_threaded_worker_have_their_own_globals(edit, tmp_path):
    module, met = edit(MEETING, "meeting").meeting, tmp_path / "met"
    met.mkdir()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        hama.connect(scheduler=cluster.scheduler_address, store=tmp_path / "store") as ws,
        ThreadPoolExecutor(2) as drivers,
    ):
        jobs = []
        for module.RATE in (1, 2):
            stage = hama.stage(partial(module.meet, met, module.RATE))
            jobs.append(drivers.submit(stage.run, workspace=ws))
            eventually((met / str(module.RATE)).exists)
        assert [job.result() for job in jobs] == [[(1, 1)], [(2, 2)]]


def test_another_tenants_work_is_the_same_beside_and_after_ours(apart, tmp_path):
    """Their module has the name of ours, and a state that they set on the workers."""
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "rates.py").write_text("RATE = 1\ndef scale(x): return RATE * x")
    (tmp_path / "rates.py").write_text("RATE = 7\ndef scale(x): return [(0, RATE * x)]")
    ours = f"""
import hama_ops as hama, rates
with hama.connect(scheduler={apart.address!r}) as ws:
    for _ in range(3):
        assert hama.mapreduce(range(10), rates.scale, sum).to_dict() == {{0: 315}}
"""

    def scale(x):
        return importlib.import_module("rates").scale(x)

    with Client(apart.address, set_as_default=False) as client:

        def answers():
            bag = dask.bag.range(10, npartitions=4).map(scale).sum()
            array = dask.array.arange(10, chunks=3).map_blocks(scale, meta=np.zeros(0, int)).sum()
            return client.compute([bag, array], sync=True)

        client.register_plugin(UploadFile(str(tmp_path / "theirs" / "rates.py")), "theirs")
        client.run(lambda: setattr(importlib.import_module("rates"), "RATE", 2))
        with subprocess.Popen([sys.executable, "-c", ours], cwd=tmp_path) as driver:
            while driver.poll() is None:
                assert answers() == [90, 90]
        assert (driver.returncode, answers()) == (0, [90, 90])
        client.unregister_worker_plugin("theirs")


def test_importing_the_package_changes_no_other_library():
    code = """
import importlib, logging, pkgutil, sys, warnings
import cloudpickle, dask, distributed, numba, numpy, pyarrow, scipy.sparse
from numba.core.rewrites import rewrite_registry
numba.njit(lambda: 1)()
def state():
    tops = "cloudpickle", "dask", "distributed", "numba", "numpy", "pickle", "pyarrow", "scipy"
    modules = [m for name, m in list(sys.modules.items()) if name.split(".")[0] in tops]
    found = {(m.__name__, n): v for m in modules for n, v in vars(m).items() if callable(v)}
    classes = [v for v in found.values() if isinstance(v, type)]
    return found | {(c, n): v for c in classes for n, v in vars(c).items() if callable(v)}
def settings():
    rewrites = [r for some in rewrite_registry.rewrites.values() for r in some]
    registry = cloudpickle.list_registry_pickle_by_value()
    return repr([rewrites, registry, dask.config.config, logging.getLogger("distributed").level])
before, set_before = state(), settings()
import hama_ops
for module in pkgutil.walk_packages(hama_ops.__path__, "hama_ops."):
    if module.name.split(".")[1] not in ("__main__", "airflow"):
        importlib.import_module(module.name)
after = state()
print([key for key in before if after[key] is not before[key]], settings() == set_before)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] True\n"
