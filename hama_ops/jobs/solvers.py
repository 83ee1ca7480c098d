"""Jobs that solve systems."""

from typing import Annotated

import hama_ops as hama
from hama_ops.jobs.definition import MATRIX_OPTIONS, Result, job
from hama_ops.jobs.inputs import Inputs
from hama_ops.jobs.matrices import MatrixOperand


@job(MATRIX_OPTIONS, "matrix", "hama solve stiffness.mtx load.npy -o x.npy")
def solve(
    inputs: Inputs,
    a: MatrixOperand,
    b: Annotated[str, "The right-hand side: a file, or hama://NAME."],
    *,
    rtol: Annotated[float | None, "The residual to reach, relative to b. [default: 1e-8]"] = None,
    method: Annotated[str, "auto or cg."] = "auto",
    preconditioner: Annotated[str, "auto, jacobi or none."] = "auto",
    x0: Annotated[str | None, "A starting guess: a file, or hama://NAME."] = None,
    max_iterations: Annotated[int | None, "Give up after this many."] = None,
) -> Result:
    """Solve A x = b, and check the answer."""
    solution = hama.solve(
        inputs.matrix(a),
        inputs.matrix(b),
        rtol=rtol,
        method=method,
        preconditioner=preconditioner,
        x0=None if x0 is None else inputs.matrix(x0),
        max_iterations=max_iterations,
    )
    names = "method", "converged", "iterations", "residual"
    return Result(solution.x, {name: getattr(solution, name) for name in names})
