"""The built-in graph algorithms, one a file."""

from hama_ops.graph.algorithms.pagerank import pagerank

__all__ = ["pagerank"]
