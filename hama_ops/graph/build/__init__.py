"""From pieces of an edge list to the partitions of a graph."""

from hama_ops.graph.build.assemble import BuildOptions, Shape, build, build_from

__all__ = ["BuildOptions", "Shape", "build", "build_from"]
