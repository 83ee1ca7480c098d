"""Eigenpairs and singular values."""

from hama_ops.linalg.eigen.pairs import Eigenpairs, eigen
from hama_ops.linalg.eigen.singular import SingularTriplets, svd

__all__ = ["Eigenpairs", "SingularTriplets", "eigen", "svd"]
