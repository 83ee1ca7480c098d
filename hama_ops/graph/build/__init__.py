"""From pieces of an edge list to the partitions of a graph."""

from hama_ops.graph.build.assemble import BuildOptions, Shape, build, build_from, build_here

__all__ = ["BuildOptions", "Shape", "build", "build_from", "build_here"]
