"""Layouts and halos in 7 partitions, some of them empty, against whole NumPy arrays."""

import numpy as np
import pytest

from hama_ops.engines import dag
from hama_ops.engines.bsp import run_loop
from hama_ops.formats.arrays import strings
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout


@pytest.fixture(params=["ws", "three"])
def cluster(request):
    return request.getfixturevalue(request.param).context.cluster


def drawn(size):
    random = np.random.default_rng(size)
    splits = (0, 0, *np.sort(random.integers(0, size + 1, 5)).tolist(), size)
    counts = random.permutation([0, 1, size // 10, size // 10, size, 3 * size, 3 * size]).clip(
        0, 3 * size
    )
    needs = [random.integers(0, max(1, size), count, np.int32) for count in counts]
    return splits, needs, random.standard_normal((size, 2))


def run(cluster, program, splits, needs, *more):
    held = dag.scatter(cluster, "needs", needs)
    return run_loop(cluster, "halo", program, [(splits, need, *more) for need in held]).told


async def use_halo(peer, splits, needs, whole, shared):
    layout = Layout(peer, splits)
    halo, own = Halo(layout, needs, shared), whole[layout.first : layout.stop]
    local = halo.local(needs)
    assert (halo.positions(local) == needs).all()
    seen = [(await halo.spread(own * scale))[local] for scale in (1, 2, 3)]
    flags = (await halo.ghosted(own[:, 0] > 0))[local]
    terms = np.zeros((halo.size, 2))
    np.add.at(terms, local, whole[needs])
    return seen, flags, await halo.reduce(terms), await halo.send(local, whole[needs])


@pytest.mark.parametrize("size", [0, 10, 20_000])
def test_both_backings_update_reduce_and_send_alike(cluster, size):
    splits, needs, whole = drawn(size)
    local, shared = (run(cluster, use_halo, splits, needs, whole, s) for s in (False, True))
    np.testing.assert_equal(local, shared)
    everyones = np.concatenate(needs)
    sums = whole * np.bincount(everyones, minlength=size)[:, None]
    for need, first, stop, (seen, flags, total, sent) in zip(needs, splits, splits[1:], local):  # noqa: B905
        np.testing.assert_array_equal(seen, [whole[need] * scale for scale in (1, 2, 3)])
        np.testing.assert_array_equal(flags, whole[need, 0] > 0)
        np.testing.assert_allclose(total, sums[first:stop])
        ours = everyones[(everyones >= first) & (everyones < stop)]
        np.testing.assert_equal(sent, [ours - first, whole[ours]])


async def use_layout(peer, splits, needs):
    layout = await Layout.of_rows(peer, splits[peer.index + 1] - splits[peer.index])
    names = await layout.fetch(strings([f"v{p}" for p in layout.positions()]), needs)
    senders = np.sort(needs), np.full(len(needs), peer.index)
    last = await layout.reduce(np.full(layout.rows, -1), lambda: senders, np.maximum)
    return names.to_pylist(), last


def test_a_layout_reaches_any_position(cluster):
    splits, needs, _ = drawn(300)
    names, last = zip(*run(cluster, use_layout, splits, needs), strict=True)
    assert list(names) == [[f"v{p}" for p in need] for need in needs]
    expected = np.full(300, -1)
    for sender, need in enumerate(needs):
        expected[need] = sender
    np.testing.assert_array_equal(np.concatenate(last), expected)


async def choose(peer, splits, needs):
    halo = await Halo.of(Layout(peer, splits), needs)
    for _ in range(10):
        await halo.spread(np.ones(halo.layout.rows))
    return halo.shared, halo.size


def test_a_partition_of_a_mesh_holds_and_moves_only_its_ghosts(three):
    splits = tuple(range(0, 600_001, 100_000))
    needs = [np.array([max(0, s - 1), min(599_999, s + 100_000)]) for s in splits[:-1]]
    with three.job("halo") as job:
        told = run(three.context.cluster, choose, splits, needs)
    assert told == [(False, 100_001), *[(False, 100_002)] * 4, (False, 100_001)]
    assert 0 < job.report.bytes_moved < 30_000  # the vector alone has 4.8 MB


def test_partitions_that_read_most_of_a_vector_share_it(three):
    needs = [np.arange(0, 600, 2)] * 6
    assert run(three.context.cluster, choose, range(0, 601, 100), needs) == [(True, 600)] * 6
