"""Jobs that solve systems."""

from contextlib import suppress
from typing import Annotated, Any

import hama_ops as hama
from hama_ops.errors import InputError, NotConverged
from hama_ops.jobs.definition import MATRIX_OPTIONS, PICTURE, Result, job
from hama_ops.jobs.inputs import Inputs
from hama_ops.jobs.matrices import MatrixOperand, as_table

METHODS = "auto, cg, minres, gmres, bicgstab, lsqr, cholesky, lu, sparse-lu, qr or cramer."
PRECONDITIONERS = "auto, jacobi, amg, fieldsplit, block-jacobi, block-jacobi-exact or none."
FixedUnknowns = Annotated[
    str | None, "The positions of known unknowns, from 0, or a mask: a file, or hama://NAME."
]
NearNullspace = Annotated[
    str | None, "For multigrid, the rigid motions, one a column: a file, or hama://NAME."
]


def optional(inputs: Inputs, *operands: str | None) -> list[Any]:
    """Read together, so that each file takes the options that apply to it."""
    inputs.matrices(*(operand for operand in operands if operand is not None))
    return [None if operand is None else inputs.matrix(operand) for operand in operands]


def listed(matrix: Any, name: str) -> Any:
    """The numbers of a file that has them in one column or in one row."""
    if matrix.ndim == 2 and min(matrix.shape) > 1:
        raise InputError(f"{name} must be one column or one row, and it is {matrix.describe()}")
    return matrix.to_numpy().ravel()


def fixed_unknowns(matrix: Any, size: int) -> Any:
    """Text files have no booleans, and often write whole numbers as 3.0."""
    if matrix is None:
        return None
    given = listed(matrix, "fixed")
    if len(given) == size > 2 and ((given == 0) | (given == 1)).all():
        return given == 1
    whole = given.dtype.kind == "f" and (abs(given) < 2**53).all() and (given % 1 == 0).all()
    return given.astype(int) if whole else given


@job(MATRIX_OPTIONS, "matrix", "hama solve stiffness.mtx load.npy -o x.npy")
def solve(
    inputs: Inputs,
    a: MatrixOperand,
    b: Annotated[str, "The right-hand sides, one a column: a file, or hama://NAME."],
    *,
    rtol: Annotated[float | None, "The residual to reach, relative to b. [default: 1e-8]"] = None,
    atol: Annotated[float, "A residual that is small enough, whatever b is."] = 0.0,
    method: Annotated[str, METHODS] = "auto",
    preconditioner: Annotated[str, PRECONDITIONERS] = "auto",
    x0: Annotated[str | None, "A starting guess: a file, or hama://NAME."] = None,
    fixed: FixedUnknowns = None,
    values: Annotated[
        str | None, "Of the fixed unknowns: a number, a file, or hama://NAME. [default: 0]"
    ] = None,
    nullspace: Annotated[
        str | None, "Columns that span a singular A's null space: a file, or hama://NAME."
    ] = None,
    near_nullspace: NearNullspace = None,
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

    known: Any = None
    with suppress(ValueError):
        known, values = None if values is None else float(values), None
    given = optional(inputs, a, b, x0, fixed, values, nullspace, near_nullspace)
    A, B, start, held, table, null, near = given
    if table is not None:
        known = listed(table, "values") if B.ndim == 1 else table
    try:
        solution = hama.solve(
            as_table(inputs, a) if A.shape == (1,) else A,  # a longer vector is likely b, misplaced
            B,
            rtol=rtol,
            atol=atol,
            method=method,
            preconditioner=preconditioner,
            x0=start,
            fixed=fixed_unknowns(held, A.shape[0]),
            values=known,
            nullspace=null,
            near_nullspace=near,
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
