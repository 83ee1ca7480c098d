"""Every public name is documented, and its example runs: in one workspace, in an empty folder.

`ws`, `hama`, `np` and `sp` are given. The store is shared, so an example saves under a name of its
own. `...` in an expected output matches anything. Run one with `-k solve.solve`.
"""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from docs.site import public
from hama_ops.engines.context import Context
from tests.manual.docstring_rules import lacks, run_example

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
    names = {"ws": workspace, "hama": hama, "np": np, "sp": sp}
    try:
        run_example(text, names, path, line)
    finally:
        while Context.current() is not workspace.context:
            Context.current().close()


def test_every_public_name_is_documented_and_typed():
    assert [line for thing in public.package() for line in lacks(thing)] == []


def test_the_rules_find_what_is_missing():
    def bare(a: Any, b: "int | Any", c, d: dict[str, Any]) -> Any:
        """Add.

        Parameters
        ----------
        a, d : int
            Terms.
        """

    assert [line.removeprefix("bare: ") for line in lacks(bare)] == [
        *("a return type", "an example", "Returns", "a type for a"),
        *("a description of b", "a type for b", "a description of c", "a type for c"),
    ]


def test_type_checkers_see_every_public_name():
    """They follow the star imports of `__init__.py`, to where `__all__` is first assigned."""
    seen = set()
    for name in re.findall(r"from (\S+) import \*", (PACKAGE / "__init__.py").read_text()):
        listed = re.search(r"(?ms)^__all__ = (\[.*?\])", inspect.getsource(import_module(name)))
        seen.update(ast.literal_eval(listed[1]))
    assert seen == set(hama.__all__)
