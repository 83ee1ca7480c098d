"""PageRank against Spark's, and the memory that a resident graph takes."""

from __future__ import annotations

import sys
from functools import partial

import numpy as np

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case
from benchmarks.peers import launch
from hama_ops.engines.dag import compute
from hama_ops.engines.stages import pointwise


@case
def pagerank_graphx(bench: Bench) -> None:
    """The peer takes minutes, and so runs once."""
    edges = inputs.rmat(21)
    theirs = launch.graphx(*edges, 20)

    def check(ours: hama.VertexValues, answer: np.ndarray) -> None:
        table, (ids, ranks) = ours.to_arrow(), answer
        np.testing.assert_array_equal(table["id"], ids)
        # GraphX hands out the sinks' rank at the end, so the two meet only in the limit.
        assert np.abs(table["rank"] - ranks / ranks.sum()).sum() < 0.01

    for workspace in bench.workspaces():
        bench.compare(
            "PageRank, R-MAT 21, 20 iterations",
            bench.twice_on_processes(0.025),
            ours=partial(hama.pagerank, workspace.graph(*edges), iterations=20),
            peers={"GraphX": lambda: theirs},
            check=check,
        )


@case
def graph_memory(bench: Bench) -> None:
    sources, targets = inputs.rmat(21)
    weights = np.random.default_rng(0).random(len(sources))
    with hama.connect() as workspace:
        for kind, given, target in (("", None, 16), (" with weights", weights, 28)):
            graph = workspace.graph(sources, targets, given)
            sizes = compute(
                workspace.context.cluster, pointwise("size", sys.getsizeof, graph.parts())
            )
            bench.figure(f"Resident bytes an edge{kind}", sum(sizes) / graph.edge_count, target)


@case
def both_directions_memory(bench: Bench) -> None:
    with hama.connect() as workspace:
        for kind, weights, target in (("", None, 16), (" with weights", (1, 255), 28)):
            graph = workspace.rmat(21, weights=weights)
            hama.pagerank(graph, iterations=0)
            held, cluster = graph.parts() + graph.outward(), workspace.context.cluster
            # The embedded worker hands over its own objects, and both directions share their ids.
            pieces = compute(cluster, held)
            arrays = {id(array): array for piece in pieces for array in vars(piece).values()}
            size = sum(array.nbytes for array in arrays.values() if array is not None)
            size += sum(map(sys.getsizeof, compute(cluster, graph.cached("tiles", list))))
            bench.figure(
                f"Resident bytes an edge{kind}, both directions and ranked",
                size / graph.edge_count,
                target,
            )
