import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
OUTPUTS = {
    "bsp": ["rod: [10, 20, 30, 40, 50, 60, 70, 80, 90]", "centres: [[0, 0], [8, 4]]"],
    "dryad": ["sorted 800000 of 800000: True"],
    "mapreduce": [
        "most frequent: [('of', 3), ('vertices', 2)]",
        "links to b: ['https://a.example/', 'https://a.example/cg']",
        "pages with 'vertices': ['https://a.example/', 'https://a.example/cg']",
        "pages per host: [('a.example', 2), ('b.example', 1)]",
    ],
    "pregel": ["farthest from it: [(8, inf), (9, inf), (1, 2.0)]", "components: 2"],
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_example(name):
    """Two of them have no `__main__` guard."""
    done = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[-len(OUTPUTS[name]) :] == OUTPUTS[name]


def test_classes_and_lambdas_of_a_notebook(three, tmp_path):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    config = Config({"HistoryManager": {"enabled": False}})
    main = sys.modules["__main__"]
    shell = InteractiveShell(str(tmp_path), config=config, user_ns={"ws": three})
    try:
        shell.run_cell(
            "import hama_ops as hama, typing\nclass Key(typing.NamedTuple):\n  odd: int\n"
            "found = list(hama.mapreduce(map(Key, range(5)), lambda k: [(Key(k.odd % 2), k)], max,"
            " workspace=ws))\ngood = found == [(Key(0), Key(4)), (Key(1), Key(3))]"
            " and type(found[0][0]) is Key"
        ).raise_error()
    finally:
        sys.modules["__main__"] = main
    assert shell.user_ns["good"]


JOB = """
import hama_ops as hama
import beside_the_job

def lengths(ws, words):
    return hama.mapreduce(words, beside_the_job.measure, sorted, workspace=ws)

def figures(ws):
    return {"answer": {42}}

def broken(ws):
    return {}["missing"]

def unfinished(ws):
    hama.pagerank(ws.graph([1], [2]), max_iterations=1)
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "beside_the_job.py").write_text("def measure(word): yield len(word), word")
    monkeypatch.chdir(tmp_path)
    yield "job.py"
    for name in ("job", "beside_the_job"):
        sys.modules.pop(name, None)


def test_run_sends_the_users_modules_to_workers_that_lack_them(three, job):
    from hama_ops import jobs

    given = {"function": f"{job}:lengths", "arguments": {"words": ["b", "a", "cc"]}}
    assert jobs.run(three, jobs.JOBS["run"], given, "out.tsv")["pairs"] == 2
    assert Path("out.tsv").read_text().splitlines()[2] == '2\t"[""cc""]"'


def test_run_as_a_command(cli, job):
    status, out, _ = cli("run", "job:figures", "--json")
    assert (status, json.loads(out)["result"]) == (0, {"answer": [42]})
    for arguments, expected, message in [
        ([f"{job}:broken"], 1, "(job.py, line 12, in broken): KeyError"),
        ([f"{job}:unfinished"], 3, "PageRank"),
        ([f"{job}:lengths"], 2, "missing a required argument: 'words'"),
        ([f"{job}:nothing"], 2, "no function 'nothing'"),
        (["absent:f"], 2, "no such module"),
        ([job], 2, "FILE.py:NAME"),
        ([f"{job}:figures", "--arguments", "{a: 1}"], 2, "not JSON"),
    ]:
        status, _, err = cli("run", *arguments)
        assert (status, message in err) == (expected, True), err
