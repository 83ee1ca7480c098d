"""Different code never shares a digest, and code that reaches outside has none."""

import functools
import json
import logging
import operator
import time

import numpy as np
import pytest

from hama_ops.programs.identity import digest_of, sealed_digest
from tests.programs.own_project import MODULE


def test_a_digest_sees_decorators_attributes_constructors_and_the_date():
    class Scaled:
        def __init__(self, function, factor):
            functools.update_wrapper(self, function)
            self.factor = factor

        def __call__(self):
            return self.factor * self.__wrapped__()

    def variants(number):
        def marked():
            return marked.factor

        class Made:
            def __new__(cls):
                return number

        marked.factor = number
        return list(map(sealed_digest, (Scaled(lambda: 1, number), marked, Made)))

    assert variants(1) == variants(1)
    assert not {*variants(1)} & {"", *variants(2)}
    assert not sealed_digest(lambda: np.datetime64("today"))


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


WHEN, LOADER = "today", operator.attrgetter("load")


@pytest.mark.parametrize(
    "function",
    [
        lambda path: getattr(np, "lo" + "ad")(path),
        lambda path: LOADER(np)(path),
        lambda path: logging.os.stat(path),
        lambda path: np.lib.npyio.DataSource().exists(path),
        lambda _: np.datetime64(WHEN),
        lambda _: time.clock_gettime(0),
    ],
)
def test_an_indirect_way_out_is_not_sealed(function):
    assert not sealed_digest(function)


def test_parsing_and_waiting_are_sealed():
    assert sealed_digest(lambda line: (time.sleep(0), np.array(json.loads(line)).sum()))


def test_a_digest_follows_code_globals_classes_and_closures():
    def digest(limit=1, body="x + LIMIT", method="1", bound=0):
        scope = {"LIMIT": limit, "__name__": "__main__"}
        exec(
            f"class C:\n def m(self): return {method}\n"
            f"def helper(x): return {body}\n"
            "def make(n): return lambda: helper(C().m()) + n\n",
            scope,
        )
        return digest_of(scope["make"](bound))

    assert digest() == digest()
    edits = [{}, {"limit": 2}, {"limit": 1.0}, {"body": "x - LIMIT"}, {"method": "2"}, {"bound": 1}]
    assert len({digest(**edit) for edit in edits}) == len(edits)
