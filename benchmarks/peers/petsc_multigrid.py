"""A solve in PETSc with `hypre` or `gamg`, set-up included. `launch.py` starts the ranks."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from petsc4py import PETSc

from benchmarks.peers.rank import operand, rows_of, serve

folder, kind, world = Path(sys.argv[1]), sys.argv[2], PETSc.COMM_WORLD
matrix, given, modes = (operand(folder, name) for name in ("A", "b", "modes"))
rtol, symmetric, block, dimensions = operand(folder, "settings")
nodes = rows_of(len(given) // int(block), world.rank, world.size)
mine = slice(nodes.start * int(block), nodes.stop * int(block))
panel = matrix[mine]
csr = panel.indptr.astype(PETSc.IntType), panel.indices.astype(PETSc.IntType), panel.data
sizes = panel.shape, panel.shape
A = PETSc.Mat().createAIJ(sizes, csr=csr)
A.setBlockSize(int(block))
A.setOption(PETSc.Mat.Option.SPD, bool(symmetric))
x, b = A.createVecs()
b.array[:] = given[mine]
if modes.size:  # they are orthonormal
    vectors = [PETSc.Vec().createWithArray(mode[mine].copy()) for mode in modes.T]
    A.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
options = PETSc.Options()
options["pc_hypre_boomeramg_coarsen_type"] = "HMIS"
options["pc_hypre_boomeramg_interp_type"] = "ext+i"
options["pc_hypre_boomeramg_P_max"] = 4
options["pc_hypre_boomeramg_strong_threshold"] = 0.25 if dimensions == 2 else 0.5
options["pc_gamg_threshold"] = 0.0 if modes.size else 0.01


def run() -> Any:
    solver = PETSc.KSP().create()
    solver.setOperators(A)
    solver.setType("cg" if symmetric else "bcgs")
    solver.getPC().setType(kind)
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=rtol, max_it=300)
    solver.setFromOptions()
    solver.solve(b, x)
    version = ".".join(map(str, PETSc.Sys.getVersion()))
    return x.array, {"iterations": solver.its, "version": version}


serve(folder, world.rank, world.barrier, run)
