"""Files in and out, as plain functions. docs/formats.md describes the formats.

Opening a file reads its header and settles how it is read. Its pieces are then read apart, in any
order and in any process.
"""

from hama_ops.formats.graphs import open_graph
from hama_ops.formats.matrices import open_matrix
from hama_ops.formats.pieces import Edges, Entries, GraphFile, MatrixFile, Piece, Rows, Slab
from hama_ops.formats.sources import as_paths
from hama_ops.formats.writers import check_output, write_matrix, write_table

__all__ = [
    "Edges",
    "Entries",
    "GraphFile",
    "MatrixFile",
    "Piece",
    "Rows",
    "Slab",
    "as_paths",
    "check_output",
    "open_graph",
    "open_matrix",
    "write_matrix",
    "write_table",
]
