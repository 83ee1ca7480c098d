"""Multiply and CG on mpi4py, with rows split evenly. `launch.py` starts the ranks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpi4py
import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import daxpy

from benchmarks.peers.rank import operand, rows_of, serve

mpi4py.rc.threads = False
DENSE_ENOUGH = 0.25  # from here on, BLAS on the zeros too is faster than SciPy's sparse product


def multiply(world: Any, folder: Path) -> Callable[[], Any]:
    """Square operands of even size. Sparse ones go to BLAS, and the product stays dense."""
    whole = [operand(folder, name) for name in ("left", "right")]
    size = whole[0].shape[0]
    panels = [matrix[rows_of(size, world.rank, world.size)].copy() for matrix in whole]

    def run() -> Any:
        left, right = (panel.toarray() if sp.issparse(panel) else panel for panel in panels)
        gathered = np.empty((size, size))
        world.Allgather(right, gathered)
        return left @ gathered, {}

    return run


def cg(world: Any, folder: Path) -> Callable[[], Any]:
    """To 1e-8. A rank's rows may reach only into its neighbours'."""
    from mpi4py import MPI

    matrix, b = operand(folder, "A"), operand(folder, "b")
    mine = rows_of(len(b), world.rank, world.size)
    start, stop, used = mine.start, mine.stop, matrix[mine].indices
    reach = world.allreduce(max(start - used.min(), used.max() + 1 - stop), MPI.MAX)
    low, high = max(0, start - reach), min(len(b), stop + reach)
    panel = matrix[mine, low:high]
    if panel.nnz > DENSE_ENOUGH * np.prod(panel.shape):
        panel = panel.toarray()
    below = world.rank - 1 if world.rank else MPI.PROC_NULL
    above = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL

    def run() -> Any:
        padded = np.zeros(high - low)
        p = padded[start - low : stop - low]
        x, r = np.zeros_like(p), b[mine].copy()
        p[:] = r
        rho = first = world.allreduce(r @ r)
        count = 0
        while rho > 1e-16 * first:
            world.Sendrecv(p[:reach], below, recvbuf=padded[stop - low :], source=above)
            world.Sendrecv(p[-reach:], above, recvbuf=padded[: start - low], source=below)
            q = panel @ padded
            alpha = rho / world.allreduce(p @ q)
            daxpy(p, x, a=alpha)
            daxpy(q, r, a=-alpha)
            last, rho = rho, world.allreduce(r @ r)
            p *= rho / last
            p += r
            count += 1
        return x, {"iterations": count}

    return run


if __name__ == "__main__":
    from mpi4py import MPI

    folder, work, warm = sys.argv[1:]
    world = MPI.COMM_WORLD
    run = {"multiply": multiply, "cg": cg}[work](world, Path(folder))
    if warm:
        run()
    serve(Path(folder), world.rank, world.Barrier, run)
