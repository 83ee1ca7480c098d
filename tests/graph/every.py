"""Every algorithm as a function of a graph, and a way to choose how its vectors are held."""

import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import hama_ops as hama
from hama_ops.parallel import halo, layout


def gossip(vertex, messages):
    vertex.value = vertex.value / 3 + sum(messages)
    if vertex.superstep < 4:
        vertex.send_to_neighbors(vertex.value / 7)
        vertex.send(vertex.id * 7 % vertex.vertex_count, vertex.value)
    else:
        vertex.vote_to_halt()


def as_if_large(algorithm, limit, value):
    """One partition would take a small graph alone."""

    def run(graph, **settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys.modules[algorithm.__module__], limit, value)
            return algorithm(graph, **settings)

    return run


ALGORITHMS = {
    "betweenness": partial(hama.betweenness, samples=2, weighted=True),
    "bfs": partial(hama.bfs, source=0, predecessors=True),
    "clustering": hama.clustering_coefficient,
    "communities": partial(as_if_large(hama.communities, "GRAIN", 200), weighted=True),
    "components": hama.components,
    "strong components": partial(as_if_large(hama.components, "FEW_EDGES", 3), strong=True),
    "k-core": as_if_large(hama.k_core, "ALONE_EDGES", 0),
    "labels": hama.label_propagation,
    "pagerank": partial(hama.pagerank, weighted=True, iterations=6),
    "sssp": partial(hama.sssp, source=0, predecessors=True),
    "triangles": hama.triangle_count,
    "compiled pregel": partial(hama.pregel, compute=gossip, value=1.0, combine=sum, compiled=True),
}


def tangle(workspace):
    random = np.random.default_rng(1)
    ends = random.integers(0, 120, (2, 300))
    return workspace.graph(*ends, random.random(300), vertices=range(120), partitions=7)


_patch = pytest.MonkeyPatch()


def _choose(shared):
    async def answer(*_):
        return shared

    _patch.undo()
    if shared is not None:
        _patch.setattr(halo, "should_share", answer)
        _patch.setattr(layout.Layout, "is_small", answer)


@contextmanager
def backing(workspace, shared):
    """In this block workers share whole vectors, or else hold nothing that long."""
    workspace.client.run(_choose, shared)
    try:
        yield
    finally:
        workspace.client.run(_choose, None)
