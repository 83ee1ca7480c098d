"""Runs the manual: each page's Python and commands, in order, in a folder and a store of its own.

A comment after `print(...)` that starts with a bracket or a digit is the expected output.

released/ holds the examples of the released manual, page by page, as they were printed. Programs
that follow them must keep working, so never edit those files to make a test pass.
"""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import typer

import hama_ops as hama
from hama_ops.cli import app
from hama_ops.engines.context import Context

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED = sorted(Path(__file__).parent.glob("released/*.txt"))
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
# These start servers or need a terminal, and have tests of their own. Here they are only parsed.
APART = re.compile(r"hama (up|down|status|doctor|shell|jobs --cancel)\b")
NOT_RUN = "# Not run by the tests."  # starts code for a system that we do not have


def write_samples():
    """The files that the pages take for the reader's own."""
    random = np.random.default_rng(0)
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(30, 30))
    scipy.io.mmwrite("stiffness.mtx", line)
    scipy.io.mmwrite("mass.mtx", sp.eye_array(30) * 2)
    np.save("load.npy", np.ones(30))
    for name in ("points.csv", "ratings.csv"):
        np.savetxt(name, random.random((40, 4)), delimiter=",")
    for name in ("edges.txt", "monday.txt", "tuesday.txt"):
        np.savetxt(name, random.integers(0, 40, (600, 2)), "%d")
    Path("books").mkdir()
    Path("books/one.txt").write_text("to be or not to be\n")
    Path("jobs.py").write_text(
        "import hama_ops as hama\n"
        "def count_words(workspace, path):\n"
        "    return hama.mapreduce(path, lambda line: [(w, 1) for w in line.split()], sum)\n"
    )


def run_python(code, page, names, capsys):
    capsys.readouterr()
    exec(compile(code, page.name, "exec"), names)
    printed = capsys.readouterr().out.splitlines()
    for expected in re.findall(r"(?m)print\(.*\)  # ([\[{(\d].*)$", code):
        assert expected in printed


def run_commands(code, cli):
    for line in code.replace("\\\n", "").splitlines():
        if line.startswith("printf "):
            subprocess.run(line, shell=True, check=True)
        elif line.startswith("hama "):
            _, name, *arguments = shlex.split(line, comments=True)
            if APART.match(line):
                typer.main.get_command(app).commands[name].make_context(name, arguments)
            else:
                status, _, error = cli(name, *arguments)
                assert status == 0, f"{line}: {error}"


def examples(page):
    blocks = FENCE.findall(page.read_text())
    return [b for b in blocks if b[0] == "python" or re.search(r"(?m)^(hama|printf) ", b[1])]


# A released page whose examples are still today's would only run twice.
CHANGED = [page for page in RELEASED if examples(page) not in map(examples, PAGES)]


@pytest.mark.parametrize("page", PAGES + CHANGED, ids=lambda page: page.name)
def test_the_examples_run(page, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAMA_HOME", str(tmp_path / "home"))
    write_samples()
    with hama.connect() as workspace:
        names = {"__name__": "page", "np": np, "hama": hama, "ws": workspace}
        try:
            for language, code in examples(page):
                if language != "python":
                    run_commands(code, cli)
                elif page.stem == "airflow" or code.startswith(NOT_RUN):  # DAGs need an Airflow
                    compile(code, page.name, "exec")
                else:
                    run_python(code, page, names, capsys)
        finally:
            while Context.current() is not workspace.context:
                Context.current().close()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], link


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"](docs/{p.name})" not in PAGES[0].read_text()] == []
