"""Solvers of A x = b."""

from hama_ops.linalg.matrix_free import MatrixFree
from hama_ops.linalg.preconditioners.amg import Multigrid, amg, fieldsplit
from hama_ops.linalg.preconditioners.block_jacobi import block_jacobi
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.solvers.factorized import Factorized, factorized
from hama_ops.linalg.solvers.solution import Solution
from hama_ops.linalg.solvers.solve import solve

__all__ = [
    "Factorized",
    "MatrixFree",
    "Multigrid",
    "Preconditioner",
    "Solution",
    "amg",
    "block_jacobi",
    "factorized",
    "fieldsplit",
    "solve",
]
