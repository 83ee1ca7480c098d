"""What the algorithms here ask of a matrix whose rows are points."""

from __future__ import annotations

from hama_ops.errors import InputError
from hama_ops.linalg.blocks import Block, all_finite
from hama_ops.linalg.matrix import Matrix


def require_points(matrix: Matrix, algorithm: str) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(f"{algorithm} needs a real matrix, and this is {matrix.describe()}")


def require_finite(panel: Block) -> None:
    if not all_finite(panel):
        raise InputError("the matrix holds NaN or infinity: drop or fill those rows first")
