"""Every graph algorithm loses a worker in the middle of its loop."""

from functools import partial

import pytest

from hama_ops.engines.bsp.balance import Balance
from tests.faults.faults import KILL, Fault, eager_checkpoints, striking
from tests.graph.every import ALGORITHMS, tangle

# Two samples end before the fault strikes.
ALGORITHMS = ALGORITHMS | {"betweenness": partial(ALGORITHMS["betweenness"], samples=None)}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_survives(ws, frail, monkeypatch, name):
    monkeypatch.setattr(Balance, "better", lambda *_: None)
    with striking(frail):
        graph = tangle(frail)
        graph.outward()
    with striking(frail, Fault("exchange", 14, KILL)) as struck, eager_checkpoints(0):
        assert ALGORITHMS[name](graph).to_arrow() == ALGORITHMS[name](tangle(ws)).to_arrow()
        assert struck() == 1
