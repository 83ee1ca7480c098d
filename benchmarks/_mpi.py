"""The MPI peer: `mpiexec -n 2 python -m benchmarks._mpi multiply|cg SIZE`, one rank to a core.

Rows are split evenly. Each rank prints its process id and waits for the file that is named last, so
that the caller can slow it down first. Rank 0 then prints the seconds and a figure to check.
"""

from __future__ import annotations

import os
import sys
import time

import mpi4py
import numpy as np

from benchmarks import inputs

mpi4py.rc.threads = False


def multiply(world: object, size: int) -> object:
    left, right = np.random.default_rng(0).random((2, size, size))
    mine = slice(size * world.rank // world.size, size * (world.rank + 1) // world.size)

    def run() -> float:
        whole = np.empty_like(right)
        world.Allgather(right[mine], whole)
        return world.allreduce((left[mine] @ whole).sum())

    return run


def cg(world: object, side: int) -> object:
    from mpi4py import MPI

    matrix, plane = inputs.poisson(side), side * side
    b = np.random.default_rng(0).standard_normal(side**3)
    start, stop = (plane * (side * rank // world.size) for rank in (world.rank, world.rank + 1))
    low, high = max(0, start - plane), min(side**3, stop + plane)
    panel = matrix[start:stop, low:high]
    below = world.rank - 1 if world.rank else MPI.PROC_NULL
    above = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL

    def run() -> float:
        from scipy.linalg.blas import daxpy

        padded = np.zeros(high - low)
        p = padded[start - low : stop - low]
        x, r = np.zeros_like(p), b[start:stop].copy()
        p[:] = r
        rho = first = world.allreduce(r @ r)
        while rho > 1e-16 * first:
            world.Sendrecv(p[:plane], below, recvbuf=padded[stop - low :], source=above)
            world.Sendrecv(p[-plane:], above, recvbuf=padded[: start - low], source=below)
            q = panel @ padded
            alpha = rho / world.allreduce(p @ q)
            daxpy(p, x, a=alpha)
            daxpy(q, r, a=-alpha)
            last, rho = rho, world.allreduce(r @ r)
            p *= rho / last
            p += r
        return world.allreduce(x @ x)

    return run


if __name__ == "__main__":
    from mpi4py import MPI

    work, size, go = sys.argv[1:]
    world = MPI.COMM_WORLD
    run = {"multiply": multiply, "cg": cg}[work](world, int(size))
    pids = world.gather(os.getpid())
    if pids:
        print(*pids, flush=True)
    while not os.path.exists(go):
        time.sleep(0.01)
    world.Barrier()
    started = time.perf_counter()
    figure = run()
    if pids:
        print(time.perf_counter() - started, figure, flush=True)
