"""Eigenpairs and singular values."""

from hama_ops.linalg.spectral.pairs import Eigenpairs, eigen
from hama_ops.linalg.spectral.singular import SingularTriplets, svd

__all__ = ["Eigenpairs", "SingularTriplets", "eigen", "svd"]
