"""The loop stage: resident partitions that exchange messages, superstep after superstep.

A loop's program is one `async` function, run once for each partition:

    async def program(peer, data):
        state = peer.restored or {"total": 0.0}
        while state["total"] < 100:
            state["total"] += await peer.sum(data)
            await peer.tick(state)
        return Outcome(kept=..., told=state["total"])

Every partition makes the same `await peer...` calls in the same order. They are coroutines so that
any number of partitions can take turns on a worker's threads.
"""

from hama_ops.engines.bsp.loop import Finished, run_loop
from hama_ops.engines.bsp.member import Outcome, State
from hama_ops.engines.bsp.peer import Peer

__all__ = ["Finished", "Outcome", "Peer", "State", "run_loop"]
