"""The built-in graph algorithms, one a file."""

from hama_ops.graph.algorithms.betweenness import betweenness
from hama_ops.graph.algorithms.bfs import bfs
from hama_ops.graph.algorithms.communities import communities
from hama_ops.graph.algorithms.components import components
from hama_ops.graph.algorithms.degrees import degrees
from hama_ops.graph.algorithms.k_core import k_core
from hama_ops.graph.algorithms.label_propagation import label_propagation
from hama_ops.graph.algorithms.pagerank import pagerank
from hama_ops.graph.algorithms.sssp import sssp
from hama_ops.graph.algorithms.triangles import clustering_coefficient, triangle_count

__all__ = [
    "betweenness",
    "bfs",
    "clustering_coefficient",
    "communities",
    "components",
    "degrees",
    "k_core",
    "label_propagation",
    "pagerank",
    "sssp",
    "triangle_count",
]
