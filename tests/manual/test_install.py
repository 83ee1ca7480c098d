"""The ways to install, each into a clean environment outside the checkout, with no extras."""

import ast
import csv
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet", "--no-config"]


def call(*command, cwd, status=0):
    ours = ("PYTHONPATH", "VIRTUAL_ENV", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    env["HAMA_HOME"] = str(cwd / "home")
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the files as they stand, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("hama_ops", "dags", "plugins"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        call(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git-on-the-lowest-versions"])
def installed(request, repository, tmp_path_factory):
    """Runs the installed `hama`, in the folder that is its attribute `folder`."""
    folder = tmp_path_factory.mktemp(request.param)
    package = f"hama-ops @ git+{repository.as_uri()}"
    if request.param == "wheel":  # by way of the source distribution
        call(*UV, "build", "--python", sys.executable, "-o", "dist", repository, cwd=folder)
        [package] = folder.glob("dist/*.whl")
    call(*UV, "venv", "--python", sys.executable, "env", cwd=folder)
    pins = ["--constraints", ROOT / "requirements.txt"]
    if request.param != "wheel":
        lowest = "--resolution", "lowest-direct", "--only-binary", ":all:"
        declared = "--requirements", repository / "pyproject.toml"
        call(*UV, "pip", "install", "--python", "env", *lowest, *declared, cwd=folder)
        pins = ["--no-deps"]
    call(*UV, "pip", "install", "--python", "env", *pins, package, cwd=folder)
    if request.param == "wheel":  # it has our versions, so our compiled kernels fit
        [packages] = folder.glob("env/lib/*/site-packages")
        for kernel in ROOT.glob("hama_ops/**/*.nbc"):
            (copy := packages / kernel.relative_to(ROOT)).parent.mkdir(exist_ok=True)
            shutil.copy(kernel, copy)

    def hama(*arguments, status=0):
        return call(folder / "env/bin/hama", *arguments, cwd=folder, status=status)

    hama.folder = folder
    yield hama
    shutil.rmtree(folder / "env")


def test_the_main_job(installed):
    folder = installed.folder
    (folder / "edges.csv").write_text("src,dst\na,b\n")
    installed("pagerank", "edges.csv", "-o", "ranks.csv")
    ranks = csv.DictReader((folder / "ranks.csv").read_text().splitlines())
    expected = {"a": 20 / 57, "b": 37 / 57}
    assert {row["id"]: float(row["rank"]) for row in ranks} == pytest.approx(expected)

    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(30, 30))
    scipy.io.mmwrite(folder / "a.mtx", line)
    np.save(folder / "b.npy", line @ line @ np.arange(30.0))
    installed("multiply", "a.mtx", "a.mtx", "-o", "hama://square", "--workers", 1)
    solved = installed("solve", "hama://square", "b.npy", "-o", "x.npy", "--rtol", 1e-12, "--json")
    assert json.loads(solved)["method"] == "cg"
    np.testing.assert_allclose(np.load(folder / "x.npy"), np.arange(30.0), atol=1e-4)


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("shell", "shell"),
        ("plot", "sparsity a.mtx --plot a.png"),
        ("hbase", "ls --store hbase://{address} --locks zookeeper://{address}"),
        ("airflow", "up --airflow"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(installed, extra, command):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        command = command.format(address=f"127.0.0.1:{unused.getsockname()[1]}")
        [line] = installed(*command.split(), status=2).splitlines()
    assert f'pip install ".[{extra}]"' in line


def test_files_that_are_not_python_are_installed(installed):
    [package] = installed.folder.glob("env/lib/*/site-packages/hama_ops")
    wanted = {
        path.relative_to(ROOT / "hama_ops")
        for path in (ROOT / "hama_ops").rglob("*.*")
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    wanted |= {Path("bundled/dags", path.name) for path in ROOT.glob("dags/*.py")}
    assert [path for path in wanted if not (package / path).exists()] == []


def test_whatever_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {re.match(r"[\w-]+", line)[0] for lines in lists for line in lines}
    imported = set()
    for path in (ROOT / "hama_ops").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    # These come with dask[distributed], apache-airflow and happybase.
    imported -= {"hama_ops", "distributed", "airflow", "Hbase_thrift", *sys.stdlib_module_names}
    imported -= {"networkx", "polars"}  # imported only once the user has, to make what they pass
    makers = metadata.packages_distributions()
    assert [name for name in imported if not declared & set(map(str.lower, makers[name]))] == []
