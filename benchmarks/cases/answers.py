"""Steps in time with `factorized`, and how multigrid grows with the problem."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import hama_ops as hama
from benchmarks import systems
from benchmarks.harness import Bench, case

VECTORS = 6  # of CG


@case
def time_steps(bench: Bench) -> None:
    """100 implicit steps of the heat equation."""
    matrix = systems.diffusion(np.ones((152, 152))) + sp.eye_array(152 * 152)
    start, factors = np.random.default_rng(0).random(152 * 152), spl.splu(matrix.tocsc())

    def march(step: Callable[[Any], Any]) -> Any:
        x = start
        for _ in range(100):
            x = step(x)
        return x

    def with_a_round(client: Any, x: np.ndarray) -> np.ndarray:
        client.submit(int, pure=False).result()
        return factors.solve(x)

    for workspace in bench.workspaces():
        step = hama.factorized(workspace.matrix(matrix))
        bench.compare(
            "A step of factorized, 23,000 unknowns",
            1.2,
            ours=lambda step=step: march(step).to_numpy(),
            peers={"splu and a Dask task": partial(march, partial(with_a_round, workspace.client))},
            check=np.testing.assert_allclose,
        )


@case
def multigrid_growth(bench: Bench) -> None:
    """Iterations and memory, neither of which depends on what else the machine does."""
    with hama.connect() as workspace:

        def iterations(side: int, partitions: int | None = None) -> int:
            A, b = workspace.poisson([side] * 3, partitions=partitions), workspace.random(side**3)
            return hama.solve(A, b, preconditioner="amg").iterations

        for work, before, after in (
            ("1 to 64 partitions", iterations(100, 1), iterations(100, 64)),
            ("100,000 to 10 M unknowns", iterations(47), iterations(216)),
        ):
            bench.figure(f"Iterations, {work}", after / before, 1.5, f"{before} to {after}")

        for name, shape in (("Poisson 100^3", (100,) * 3), ("Poisson 1000^2", (1000,) * 2)):
            matrix = systems.diffusion(np.ones(shape))
            tracemalloc.start()
            hama.solve(workspace.matrix(matrix), b := np.ones(matrix.shape[0]))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            over = (peak - VECTORS * b.nbytes) / (12 * matrix.nnz + 4 * len(b))
            bench.figure(
                f"Multigrid's peak less {VECTORS} vectors, over the CSR bytes, {name}", over, 3
            )
