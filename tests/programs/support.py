from collections import Counter

import pytest

from hama_ops.engines.bsp import Peer


def resumed(job, tick):
    """The result of a job in this process that starts from the states of an earlier run's tick."""
    ticks, states = Counter(), {}
    real_tick, real_init = Peer.tick, Peer.__init__

    def record(peer, state=None, *arguments, **figures):
        ticks[peer.index] += 1
        if ticks[peer.index] == tick:
            states[peer.index] = {name: array.copy() for name, array in state().items()}
        return real_tick(peer, state, *arguments, **figures)

    def restore(peer, *arguments):
        real_init(peer, *arguments)
        peer.restored = states[peer.index]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Peer, "tick", record)
        job()
        whole, tick = ticks[0], None
        ticks.clear()
        patch.setattr(Peer, "__init__", restore)
        result = job()
    assert ticks[0] < whole
    return result
