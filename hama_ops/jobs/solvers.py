"""Jobs that solve systems."""

from typing import Annotated, Any

import hama_ops as hama
from hama_ops.errors import NotConverged
from hama_ops.jobs.definition import MATRIX_OPTIONS, PICTURE, Result, job
from hama_ops.jobs.inputs import Inputs
from hama_ops.jobs.matrices import MatrixOperand, as_table

METHODS = "auto, cg, minres, gmres, bicgstab, lsqr, cholesky, lu, sparse-lu, qr or cramer."
PRECONDITIONERS = "auto, jacobi, block-jacobi, block-jacobi-exact or none."


@job(MATRIX_OPTIONS, "matrix", "hama solve stiffness.mtx load.npy -o x.npy")
def solve(
    inputs: Inputs,
    a: MatrixOperand,
    b: Annotated[str, "The right-hand sides, one a column: a file, or hama://NAME."],
    *,
    rtol: Annotated[float | None, "The residual to reach, relative to b. [default: 1e-8]"] = None,
    method: Annotated[str, METHODS] = "auto",
    preconditioner: Annotated[str, PRECONDITIONERS] = "auto",
    x0: Annotated[str | None, "A starting guess: a file, or hama://NAME."] = None,
    max_iterations: Annotated[int | None, "Give up after this many."] = None,
    restart: Annotated[int, "The iterations in a cycle of GMRES."] = 30,
    plot: Annotated[
        str | None, "Draw the convergence, also of a failure, in FILE.png.", PICTURE
    ] = None,
) -> Result:
    """Solve A x = b, by least squares if A is not square, and check the answer."""
    from hama_ops.formats import plots

    def draw(result: Any) -> None:
        if plot is not None:
            title = f"{result.method}: {result.reason or 'converged'}"
            fitted = result.history[-1] < result.residual
            label = "distance from least squares" if fitted else "relative residual"
            plots.convergence(plot, result.history, title, label)

    A, B, *start = inputs.matrices(a, b, *([] if x0 is None else [x0]))
    try:
        solution = hama.solve(
            as_table(inputs, a) if A.shape == (1,) else A,  # a longer vector is likely b, misplaced
            B,
            rtol=rtol,
            method=method,
            preconditioner=preconditioner,
            x0=start[0] if start else None,
            max_iterations=max_iterations,
            restart=restart,
        )
    except NotConverged as error:
        draw(error.result)
        raise
    draw(solution)
    names = "method", "why", "preconditioner", "converged", "iterations", "residual"
    figures = {name: getattr(solution, name) for name in names}
    return Result(solution.x, figures | ({} if plot is None else {"plot": plot}), solution.history)
