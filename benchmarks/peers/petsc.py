"""CG in PETSc to 1e-8, without a preconditioner. `launch.py` starts the ranks.

The matrix is in the format that is named: `aij`, or `sbaij`, which stores one triangle.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import scipy.sparse as sp
from petsc4py import PETSc

from benchmarks.peers.rank import operand, rows_of, serve

folder, kind, world = Path(sys.argv[1]), sys.argv[2], PETSc.COMM_WORLD
given = operand(folder, "b")
mine = rows_of(len(given), world.rank, world.size)
matrix = operand(folder, "A")
panel = (sp.triu(matrix, format="csr") if kind == "sbaij" else matrix)[mine]
csr = panel.indptr.astype(PETSc.IntType), panel.indices.astype(PETSc.IntType), panel.data
sizes = panel.shape, panel.shape  # of our rows and of all, and the same for the columns
A = PETSc.Mat()
A = A.createSBAIJ(sizes, 1, csr=csr) if kind == "sbaij" else A.createAIJ(sizes, csr=csr)
A.setOption(PETSc.Mat.Option.SPD, True)
x, b = A.createVecs()
b.array[:] = given[mine]
solver = PETSc.KSP().create()
solver.setOperators(A)
solver.setType("cg")
solver.getPC().setType("none")
solver.setNormType(PETSc.KSP.NormType.NATURAL)  # the same norm here, and it saves a reduction
solver.setTolerances(max_it=5)
solver.solve(b, x)  # sets up the work vectors and the scatters
solver.setTolerances(rtol=1e-8, max_it=100_000)


def run() -> Any:
    solver.solve(b, x)
    version = ".".join(map(str, PETSc.Sys.getVersion()))
    return x.array, {"iterations": solver.its, "version": version}


serve(folder, world.rank, world.barrier, run)
