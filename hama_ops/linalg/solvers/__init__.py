"""Solvers of A x = b."""

from hama_ops.linalg.preconditioners.block_jacobi import BlockJacobi, block_jacobi
from hama_ops.linalg.solvers.solution import Solution
from hama_ops.linalg.solvers.solve import solve

__all__ = ["BlockJacobi", "Solution", "block_jacobi", "solve"]
