"""Runs the examples in the package's docstrings, in one workspace, each in an empty folder.

`ws`, `hama`, `np` and `sp` are given. The store is shared, so an example saves under a name of its
own. `...` in an expected output matches anything. Run one with `-k solve.solve`.
"""

import ast
import doctest
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.engines.context import Context

PACKAGE = Path(hama.__file__).parent


def examples_under(node, name, path):
    if ">>>" in (text := ast.get_docstring(node) or ""):
        yield pytest.param(text, path, node.body[0].lineno - 1, id=name)
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from examples_under(child, f"{name}.{child.name}", path)


EXAMPLES = [
    example
    for path in sorted(PACKAGE.rglob("*.py"))
    # tests/airflow runs the provider's, since Airflow needs its settings before it is imported.
    if PACKAGE / "airflow" not in path.parents and ">>>" in (source := path.read_text())
    for example in examples_under(ast.parse(source), path.stem, path)
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with hama.connect(store=tmp_path_factory.mktemp("store")) as ws:
        yield ws


@pytest.mark.parametrize(("text", "path", "line"), EXAMPLES)
def test_example(text, path, line, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", "ws": workspace, "hama": hama, "np": np, "sp": sp}
    example = doctest.DocTestParser().get_doctest(text, names, path.stem, str(path), line)
    flags, report = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, []
    try:
        result = doctest.DocTestRunner(verbose=False, optionflags=flags).run(
            example, out=report.append
        )
    finally:
        while Context.current() is not workspace.context:
            Context.current().close()
    if result.failed:
        pytest.fail("".join(report), pytrace=False)
