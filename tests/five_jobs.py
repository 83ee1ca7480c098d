"""Multiply, solve, PageRank, Pregel and MapReduce, small, each checked by another route.

None needs a store that the workers see. Each returns its exact answer, for a comparison with an
undisturbed run.
"""

import numpy as np
import scipy.sparse as sp

import hama_ops as hama

VERTICES = 300
EDGES = np.random.default_rng(3).integers(0, VERTICES, (2, 1500))
EDGES = np.hstack([EDGES, [np.arange(VERTICES), np.roll(np.arange(VERTICES), 1)]])
EDGES = np.unique(EDGES[:, EDGES[0] != EDGES[1]], axis=1)  # every vertex has an out-edge
INWARD = sp.csr_array((np.ones(EDGES.shape[1], int), EDGES[::-1]))
ROUNDS, MODULUS = 20, 1009


def multiply(ws):
    left, right = np.random.default_rng(1).standard_normal((2, 120, 120))
    answer = (ws.matrix(left, block_size=40) @ ws.matrix(right, block_size=60)).to_numpy()
    np.testing.assert_allclose(answer, left @ right, atol=1e-10)
    return answer.tobytes()


def solve(ws):
    matrix = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(80, 80))
    b = np.random.default_rng(2).standard_normal(80)
    distributed = ws.matrix(matrix, partitions=7)
    x = hama.solve(distributed, b, method="cg", preconditioner="jacobi").x.to_numpy()
    np.testing.assert_allclose(x, np.linalg.solve(matrix.toarray(), b), atol=1e-6)
    return x.tobytes()


def pagerank(ws):
    ranks = hama.pagerank(ws.graph(*EDGES, partitions=7), iterations=ROUNDS).to_dict()
    expected = np.full(VERTICES, 1 / VERTICES)
    for _ in range(ROUNDS):
        expected = 0.15 / VERTICES + 0.85 * (INWARD @ (expected / INWARD.sum(axis=0)))
    np.testing.assert_allclose([ranks[vertex] for vertex in range(VERTICES)], expected, rtol=1e-6)
    return ranks


def _mix(vertex, messages):
    vertex.value = (vertex.value + sum(messages)) % MODULUS
    if vertex.superstep < ROUNDS:
        vertex.send_to_neighbors(vertex.value)
    else:
        vertex.vote_to_halt()


def pregel(ws):
    values = hama.pregel(ws.graph(*EDGES, partitions=7), _mix, int).to_dict()
    expected = np.arange(VERTICES)
    for _ in range(ROUNDS):
        expected = (expected + INWARD @ expected) % MODULUS
    assert values == dict(enumerate(expected))
    return values


def _divisors(number):
    return [(d, 1) for d in range(1, 30) if number % d == 0]


def mapreduce(ws):
    counts = hama.mapreduce(range(3000), _divisors, sum, combine=sum, workspace=ws, partitions=4)
    assert counts.to_dict() == {d: len(range(0, 3000, d)) for d in range(1, 30)}
    return list(counts)


FIVE_JOBS = {job.__name__: job for job in (multiply, solve, pagerank, pregel, mapreduce)}


def run_five_jobs(ws):
    """The answers, by the job's name."""
    return {name: job(ws) for name, job in FIVE_JOBS.items()}
