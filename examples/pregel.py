"""Three Pregel programs. Each runs as plain Python, or compiled with the same result.

python examples/pregel.py [EDGES]
"""

import math
import sys

import hama_ops as hama


def pagerank(graph, iterations=20, damping=0.85, **options):
    def compute(vertex, messages):
        share = 1 / vertex.vertex_count
        if vertex.superstep == 0:
            vertex.value = share
        else:
            received = sum(messages) + vertex.aggregated("sunk") * share
            vertex.value = (1 - damping) * share + damping * received
        if vertex.superstep == iterations:
            vertex.vote_to_halt()
        elif vertex.out_degree:
            vertex.send_to_neighbors(vertex.value / vertex.out_degree)
        else:
            vertex.aggregate("sunk", vertex.value)  # a vertex without edges gives to all

    return hama.pregel(graph, compute, 0.0, combine=sum, aggregators={"sunk": sum}, **options)


def shortest_paths(graph, source, **options):
    def compute(vertex, messages):
        best = 0.0 if vertex.superstep == 0 and vertex.id == source else math.inf
        for distance in messages:
            best = min(best, distance)
        if best < vertex.value:
            vertex.value = best
            for neighbor, weight in vertex.edges:
                vertex.send(neighbor, best + weight)
        vertex.vote_to_halt()

    return hama.pregel(graph, compute, math.inf, combine=min, **options)


def components(graph, **options):
    """Of an undirected graph: every vertex ends with the smallest id that it can reach."""

    def compute(vertex, messages):
        if vertex.superstep == 0 or min(messages) < vertex.value:
            vertex.value = min(messages) if messages else vertex.id
            vertex.send_to_neighbors(vertex.value)
        vertex.vote_to_halt()

    return hama.pregel(graph, compute, 0, combine=min, **options)


if __name__ == "__main__":
    with hama.connect() as ws:
        if len(sys.argv) > 1:
            graph = ws.read_graph(sys.argv[1], directed=False)
        else:
            graph = ws.graph([1, 1, 2, 3, 8], [2, 3, 3, 4, 9], [1, 5, 1, 2, 1], directed=False)
        [(hub, rank)] = pagerank(graph, compiled=True).top(1)
        print(f"vertex {hub} has the highest rank, {rank:.3f}")
        print("farthest from it:", shortest_paths(graph, hub).top(3))
        print("components:", len(set(components(graph).to_dict().values())))
