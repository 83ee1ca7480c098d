"""Solvers of A x = b."""

from hama_ops.linalg.solvers.solve import Solution, solve

__all__ = ["Solution", "solve"]
