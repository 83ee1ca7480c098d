import os
import threading
import traceback

import pytest

import hama_ops as hama
from hama_ops.errors import ProgramError


def numbers(count):
    return hama.stage(lambda index: index, indexed=True) ^ count


def listed(count=1):
    return hama.stage(lambda *inputs: list(inputs)) ^ count


def test_the_operators_wire_what_dryad_says(where):
    jobs = [
        (numbers(3) >= listed(3), [[0], [1], [2]]),
        (numbers(5) >= listed(2), [[0, 2, 4], [1, 3]]),
        (numbers(2) >= listed(3), [[0], [1], [0]]),
        (numbers(3) >> listed(2), [[0, 1, 2], [0, 1, 2]]),
        (numbers(3).connect(listed(2), [(2, 0), (0, 0), (1, 1)]), [[2, 0], [1]]),
        ((numbers(2) >= listed()) ^ 2, [[0, 1], [2, 3]]),
        (numbers(5).tree(lambda *parts: list(parts), fan_in=3), [[[0, 1, 2], [3, 4]]]),
        (hama.source([{"a": [1]}, (2,)]) >> listed(), [[{"a": [1]}, (2,)]]),
    ]
    whole = jobs[0][0]
    for graph, _ in jobs[1:]:
        whole |= graph
    assert whole.run(**where) == [output for _, outputs in jobs for output in outputs]


def test_methods_are_the_operators(here):
    a, b, c = (hama.stage(lambda *x, n=n: [n, *x]) for n in "abc")
    by_name = a.clone(2).all_to_all(b).pointwise(c).merge(a)
    assert by_name.run(**here) == (((a ^ 2) >> b >= c) | a).run(**here)


def test_a_merge_shares_vertices_and_makes_a_bypass(here):
    calls = []
    first = hama.stage(lambda: calls.append(1) or 10)
    last = listed()
    graph = ((first >= hama.stage(lambda x: x + 1)) >= last) | (first >= last)
    assert graph.run(**here) == [[11, 10]]
    assert calls == [1]


def test_a_split_result_is_dealt_out(where):
    deal = hama.stage(lambda i: (f"{i}{j}" for j in range(3)), indexed=True, split=True) ^ 2
    assert (deal >> listed(3)).run(**where) == [["00", "10"], ["01", "11"], ["02", "12"]]
    with pytest.raises(hama.InputError, match="must return a list of 2 items"):
        (deal >> listed(2)).run(**where)


def test_a_vertex_that_changes_its_input_changes_a_copy(where):
    def grow(items):
        items.append(0)
        return len(items)

    assert (hama.source([[1]]) >> (hama.stage(grow) ^ 6)).run(**where) == [2] * 6


def test_places(three, steady):
    pid = hama.stage(os.getpid)
    assert len(set((pid ^ 3).run(workspace=three))) == 3
    assert len(set((pid ^ 2).at(0.9).run(workspace=three))) == 1


def test_no_edge_is_dropped_in_silence():
    a, b, c = (hama.stage(print, name) for name in "abc")
    for build, message in [
        (lambda: a >= b >= c, "two comparisons"),
        (lambda: a >= a, "cycle"),
        (lambda: (a >= b) | (b >= c) | (c >= a), "cycle, . -> . -> . -> ."),
        (lambda: a ^ 2 >> b, r"write \(a \^ 4\) >> b"),
        (lambda: a >= print, "hama.stage"),
        (lambda: a ^ 0, "1 or more"),
        (lambda: a.connect(b, [(0, 1)]), "does not join"),
        (lambda: a.connect(b, [(0, 0), (0, 0)]), "twice"),
        (lambda: a >= hama.source([1]), "nothing can feed"),
        (lambda: a.at(1), "below 1"),
    ]:
        with pytest.raises(hama.InputError, match=message):
            build()


def test_an_error_shows_the_users_own_line(where):
    def divide(index):
        return 1 / (index - 2)

    with pytest.raises(ProgramError, match=r"divide\[2\] failed \(test_dryad.py, line") as caught:
        (numbers(3) >= (hama.stage(divide) ^ 3)).run(**where)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "return 1 / (index - 2)" in "".join(traceback.format_exception(caught.value))


def test_an_exception_that_cannot_travel_is_still_told(three):
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def fail():
        raise Odd(1, 2)

    with pytest.raises(ProgramError, match="Odd: 1 and 2"):
        hama.stage(fail).run(workspace=three)


def test_a_function_that_cannot_travel_is_refused(three):
    lock = threading.Lock()
    with pytest.raises(hama.InputError, match="cannot be sent to the workers"):
        hama.stage(lambda: lock.locked()).run(workspace=three)
