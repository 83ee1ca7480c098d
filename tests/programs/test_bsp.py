import threading

import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.errors import ProgramError
from tests.support import restarting


def test_messages_and_collectives(where):
    async def program(peer, word, suffix):
        for target in range(peer.count):
            peer.send(target, f"{word}{target}")
        peer.send(0, suffix)
        return (
            await peer.sync(),
            await peer.all_reduce(word, lambda a, b: a + b),
            await peer.sum((1, peer.index)),
            (await peer.min(peer.index), await peer.max(peer.index)),
            await peer.all_gather(word),
        )

    results = hama.bsp(program, list("abcd"), "!", **where)
    assert results[0][0] == ["a0", "!", "b0", "!", "c0", "!", "d0", "!"]
    assert results[3] == (["a3", "b3", "c3", "d3"], "abcd", (4, 6), (0, 3), list("abcd"))


def test_peers_share_no_object(where):
    async def program(peer, shared):
        shared.append(peer.index)
        peer.send(0, shared)
        shared.append("later")
        gathered = await peer.all_gather([])
        gathered[0].append(peer.index)
        return await peer.sync(), gathered[0]

    given = []
    first, *_, last = hama.bsp(program, 4, given, **where)
    assert (first, last, given) == (([[0], [1], [2], [3]], [0]), ([], [3]), [])


def test_a_matrix_comes_as_bands_of_rows(ws):
    async def program(peer, rows):
        return rows

    dense = np.arange(35.0).reshape(7, 5)
    bands = hama.bsp(program, ws.matrix(dense, block_size=3), debug=True)
    np.testing.assert_array_equal(np.vstack(bands), dense)
    bands = hama.bsp(program, ws.matrix(sp.eye_array(7), partitions=2), debug=True)
    np.testing.assert_array_equal(sp.vstack(bands).toarray(), np.eye(7))


def test_debug_stays_in_this_thread(here):
    seen = []

    async def program(peer):
        await peer.barrier()
        seen.append(threading.current_thread())

    hama.bsp(program, 3, **here)
    assert seen == [threading.current_thread()] * 3


async def unused(peer):
    peer.sync()


async def then_another(peer):
    peer.barrier()
    await peer.sum(1)


async def used(peer):
    return peer.sum(1) + 1


async def unsent(peer):
    peer.send(0, 1)


async def nobody(peer):
    peer.send(9, 1)


async def apart(peer):
    if peer.index:
        await peer.barrier()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda peer: 0, "async def"),
        (unused, "write `await peer.sync"),
        (then_another, "write `await peer.barrier"),
        (used, "write `await peer.sum"),
        (unsent, "messages unsent"),
        (nobody, "no peer 9"),
        (apart, "same calls"),
    ],
)
def test_mistakes_are_named(here, program, message):
    with pytest.raises(hama.InputError, match=message):
        hama.bsp(program, 2, **here)


def test_the_first_peer_that_disagrees_is_named(where):
    async def program(peer, call):
        await getattr(peer, call)(1)

    with pytest.raises(hama.InputError, match="peer 0 calls sum while peer 2 calls min:"):
        hama.bsp(program, ["sum", "sum", "min", "max", "min", "sum"], **where)


@pytest.mark.timeout(60)
def test_peers_on_different_workers_that_disagree_do_not_hang(three):
    with pytest.raises(hama.HamaError, match="same calls"):
        hama.bsp(apart, 3, workspace=three)

    async def mixed(peer):
        return await (peer.sum(1) if peer.index else peer.max(1))

    with pytest.raises(hama.HamaError, match="same calls"):
        hama.bsp(mixed, 3, workspace=three)


def test_an_error_names_the_peer(where):
    async def program(peer):
        await peer.barrier()
        await peer.sum(1 / (peer.index - 2))

    with pytest.raises(ProgramError, match=r"on peer 2 \(test_bsp.py.*ZeroDivisionError"):
        hama.bsp(program, 3, **where)


def test_the_nested_map_finds_a_root(where):
    def run(**options):
        return hama.iterate(
            lambda part, x: part / x,
            [0.5, 1.0, 0.5],
            1.0,
            update=lambda x, parts: (x + sum(parts)) / 2,
            **options,
            **where,
        )

    found = run(until=lambda old, new: abs(new - old) < 1e-9)
    assert (found.state, found.iterations) == (pytest.approx(2**0.5), 5)
    assert run(max_iterations=2).state == pytest.approx(17 / 12)
    with pytest.raises(hama.NotConverged) as caught:
        run(until=lambda old, new: False, max_iterations=1)
    assert caught.value.result.state == 1.5


def test_loops_go_on_from_a_checkpoint(three):
    async def program(peer):
        steps = peer.restored or {(0, 1): np.zeros(1)}
        while len(steps) < 4:
            steps[len(steps), peer.index] = await peer.sum(np.ones(1))
            await peer.tick(steps)
        return list(steps), peer.restored is not None

    with restarting():
        ends = hama.bsp(program, 2, workspace=three)
        job = {"update": lambda x, parts: sum(parts), "max_iterations": 3, "workspace": three}
        found = hama.iterate(lambda _, x: x, 2, 1, **job)
    assert ends[1] == ([(0, 1), (1, 1), (2, 1), (3, 1)], True)
    assert (found.state, found.iterations) == (8, 3)
