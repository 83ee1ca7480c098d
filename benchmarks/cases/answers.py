"""The time to a solution with default settings, from a resident matrix, set-up included."""

from __future__ import annotations

import statistics
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import hama_ops as hama
from benchmarks import systems
from benchmarks.harness import Bench, Measured, case, installed, measured, median_seconds
from benchmarks.peers import launch

VECTORS = 6  # of CG


class Model(NamedTuple):
    make: Callable[[], Any]  # the matrix, or that and its rigid motions
    dimensions: int
    symmetric: bool = True
    rtol: float = 1e-8


MODELS = {
    "Poisson 100^3": Model(lambda: systems.diffusion(np.ones((100,) * 3)), 3),
    "Poisson 1000^2": Model(lambda: systems.diffusion(np.ones((1000, 1000))), 2),
    "porous flow 80^3": Model(partial(systems.porous, 80), 3),
    "convection 700^2": Model(partial(systems.convection, 700), 2, symmetric=False),
    "elastic beam, 212,000": Model(partial(systems.beam, 20), 3, rtol=1e-7),
    "anisotropy 700^2": Model(lambda: systems.diffusion(np.ones((700, 700)), (1, 1e-3)), 2),
    "tetrahedra, 216,000": Model(partial(systems.tetrahedra, 62), 3),
    "graph Laplacian, 500,000": Model(partial(systems.neighbours, 500_000), 2),
}


def _pyamg(matrix: sp.csr_array, b: np.ndarray, modes: Any, model: Model, classical: bool) -> Any:
    pyamg = installed("pyamg", "pyamg")
    if classical:
        levels = pyamg.ruge_stuben_solver(matrix)
    else:
        levels = pyamg.smoothed_aggregation_solver(matrix, modes, improve_candidates=None)
    method = spl.cg if model.symmetric else spl.bicgstab
    return method(matrix, b, rtol=model.rtol, M=levels.aspreconditioner(), maxiter=100)[0]


def _petsc(folder: Path, kind: str) -> Measured:
    (x, _), seconds, peak = launch.petsc(folder, kind, "petsc_multigrid")
    return Measured(x, seconds, peak)


@case
def time_to_answer(bench: Bench) -> None:
    """Every peer runs once, and the fastest to reach the tolerance then as often as we do."""
    ratios = defaultdict(list)
    for name, model in MODELS.items():
        made = model.make()
        matrix, modes = made if isinstance(made, tuple) else (made, None)
        b = np.ones(matrix.shape[0]) + np.random.default_rng(1).standard_normal(matrix.shape[0])
        block, basis = (1, np.empty((0, 0))) if modes is None else (3, np.linalg.qr(modes)[0])
        settings = np.array([model.rtol, model.symmetric, block, model.dimensions])

        def is_right(x: np.ndarray, matrix: Any = matrix, b: Any = b, model: Any = model) -> bool:
            return np.linalg.norm(b - matrix @ x) <= 2 * model.rtol * np.linalg.norm(b)

        with launch.operands(A=matrix, b=b, modes=basis, settings=settings) as folder:
            blocked = matrix if modes is None else matrix.tobsr((3, 3))
            peers = {
                "hypre": partial(_petsc, folder, "hypre"),
                "GAMG": partial(_petsc, folder, "gamg"),
                "pyamg": partial(_pyamg, blocked, b, modes, model, model.dimensions == 2),
            }
            if model.dimensions == 2 and matrix.shape[0] < 500_000:  # or it takes minutes
                peers["SuperLU"] = partial(spl.spsolve, matrix, b, "MMD_AT_PLUS_A")
            tried = {peer: measured(solve) for peer, solve in peers.items()}
            runs = {peer: [run] for peer, run in tried.items() if is_right(run.answer)}
            best = min(runs, key=lambda peer: runs[peer][0].seconds)
            runs[best] += [measured(peers[best]) for _ in range(bench.repeat - 1)]

        for workspace in bench.workspaces():
            solve = partial(hama.solve, b=b, rtol=model.rtol, near_nullspace=modes)
            ours = [
                measured(lambda A, solve=solve: solve(A).x.to_numpy(), workspace.matrix(matrix))
                for _ in range(1 + bench.repeat)
            ][1:]
            assert all(is_right(run.answer) for run in ours)
            target = 1 if bench.setup == "default" else 1.5
            bench.ratio(f"Solve, {name}", target, {"ours": ours, **runs})
            ratios[bench.setup].append(median_seconds(ours) / median_seconds(runs[best]))
    for _ in bench.each_setup():
        mean = statistics.geometric_mean(ratios[bench.setup])
        bench.figure("Solve, geometric mean", mean, 0.5 if bench.setup == "default" else 0.8)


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

        for name in ("Poisson 100^3", "Poisson 1000^2"):
            matrix = MODELS[name].make()
            tracemalloc.start()
            hama.solve(workspace.matrix(matrix), b := np.ones(matrix.shape[0]))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            over = (peak - VECTORS * b.nbytes) / (12 * matrix.nnz + 4 * len(b))
            bench.figure(
                f"Multigrid's peak less {VECTORS} vectors, over the CSR bytes, {name}", over, 3
            )
