"""From pieces of an edge list to the partitions of a graph."""

from hama_ops.graph.build.assemble import Recipe, Shape, build, build_from

__all__ = ["Recipe", "Shape", "build", "build_from"]
