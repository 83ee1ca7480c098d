"""Jobs on matrices."""

from typing import Annotated

import hama_ops as hama
from hama_ops.jobs.definition import MATRIX_OPTIONS, Result, job
from hama_ops.jobs.inputs import Inputs

MatrixOperand = Annotated[str, "A matrix: a file, or hama://NAME."]


@job(MATRIX_OPTIONS, "matrix", "hama multiply a.mtx hama://b -o product.npz")
def multiply(
    inputs: Inputs,
    a: MatrixOperand,
    b: MatrixOperand,
    *,
    method: Annotated[str, "auto, block or iterative."] = "auto",
) -> Result:
    """Multiply two matrices."""
    return Result(hama.multiply(inputs.matrix(a), inputs.matrix(b), method))
