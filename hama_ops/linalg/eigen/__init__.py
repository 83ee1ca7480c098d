"""Eigenpairs, singular values, and the exponential."""

from hama_ops.linalg.eigen.exponential import expm_multiply
from hama_ops.linalg.eigen.krylov_schur import eigs
from hama_ops.linalg.eigen.pairs import eigen
from hama_ops.linalg.eigen.search import Eigenpairs
from hama_ops.linalg.eigen.singular import SingularTriplets, svd

__all__ = ["Eigenpairs", "SingularTriplets", "eigen", "eigs", "expm_multiply", "svd"]
