"""Clustering and similarity of a matrix's rows."""

from hama_ops.linalg.mining.kmeans import Clusters, kmeans
from hama_ops.linalg.mining.similarity import similarity

__all__ = ["Clusters", "kmeans", "similarity"]
