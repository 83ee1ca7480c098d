"""Two loops: heat along a rod, by peers that swap their ends, and k-means as a nested map.

python examples/bsp.py
"""

import numpy as np

import hama_ops as hama


async def heat(peer, cells, left, right):
    """Average neighbouring cells until nothing changes. The rod's ends stay at their warmth."""
    cells = cells if peer.restored is None else peer.restored
    while True:
        if peer.index > 0:
            peer.send(peer.index - 1, ("right", cells[0]))
        if peer.index < peer.count - 1:
            peer.send(peer.index + 1, ("left", cells[-1]))
        ends = {"left": left, "right": right} | dict(await peer.sync())
        padded = np.concatenate([[ends["left"]], cells, [ends["right"]]])
        before, cells = cells, (padded[:-2] + padded[2:]) / 2
        if await peer.max(np.abs(cells - before).max()) < 1e-4:
            return cells
        await peer.tick(cells)  # a lost worker costs only the steps since a tick


def assign(points, centres):
    """For each centre, the sum and the number of the points that are nearest to it."""
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    return np.eye(len(centres))[nearest].T @ np.column_stack([points, np.ones(len(points))])


def move(centres, parts):
    total = sum(parts)
    return total[:, :-1] / total[:, -1:]


with hama.connect() as ws:
    rod = np.concatenate(hama.bsp(heat, np.split(np.zeros(9), 3), 0.0, 100.0))
    print("rod:", rod.round().astype(int).tolist())

    points = np.random.default_rng(0).normal(size=(4000, 2)) + np.tile([[0, 0], [8, 4]], (2000, 1))
    data = ws.matrix(points, partitions=4)
    found = hama.iterate(assign, data, points[:2], update=move, until=np.allclose)
    print("centres:", found.state.round().astype(int).tolist())
