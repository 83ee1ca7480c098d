"""The public names, which `hama_ops` hands out on first use."""

from hama_ops import programs
from hama_ops.errors import (
    Cancelled,
    HamaError,
    InputError,
    NotConverged,
    ProgramError,
    Unavailable,
)
from hama_ops.graph import algorithms
from hama_ops.graph.algorithms import *
from hama_ops.graph.graph import Graph
from hama_ops.graph.tables.join import join
from hama_ops.graph.values import VertexValues
from hama_ops.linalg import direct, mining, solvers
from hama_ops.linalg import eigen as eigensolvers
from hama_ops.linalg.direct import *
from hama_ops.linalg.eigen import *
from hama_ops.linalg.matrix.composing import block_array, diags
from hama_ops.linalg.matrix.matrix import Matrix, multiply
from hama_ops.linalg.mining import *
from hama_ops.linalg.solvers import *
from hama_ops.programs import *
from hama_ops.runtime.progress import Progress, watching
from hama_ops.workspace import Workspace, connect

__all__ = [
    "Cancelled",
    "Graph",
    "HamaError",
    "InputError",
    "Matrix",
    "NotConverged",
    "ProgramError",
    "Progress",
    "Unavailable",
    "VertexValues",
    "Workspace",
    "block_array",
    "connect",
    "diags",
    "join",
    "multiply",
    "watching",
]
__all__ += algorithms.__all__
__all__ += direct.__all__
__all__ += mining.__all__
__all__ += programs.__all__
__all__ += solvers.__all__
__all__ += eigensolvers.__all__
