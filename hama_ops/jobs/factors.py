"""Jobs that factorise a matrix, or find its spectrum."""

import math
from collections.abc import Callable
from decimal import MAX_EMAX, MIN_EMIN, Context
from functools import partial
from typing import Annotated, Any

import hama_ops as hama
from hama_ops.errors import NotConverged, Overflow
from hama_ops.jobs.definition import MATRIX_OPTIONS, PICTURE, RESULT, Result, job
from hama_ops.jobs.inputs import Inputs
from hama_ops.jobs.matrices import MatrixOperand, ModelOutput, as_table, put_beside, require_name
from hama_ops.jobs.solvers import FixedUnknowns, NearNullspace, fixed_unknowns, optional

Count = Annotated[int | None, "How many to find. [default: 6]"]
Tolerance = Annotated[float, "The residual to reach, relative to each value."]
Limit = Annotated[int, "Give up after this many."]
Seed = Annotated[int, "Chooses the random start."]
ValuesOutput = Annotated[str | None, "Where the values go: a file, or hama://NAME.", RESULT]
SpectrumPlot = Annotated[str | None, "Draw the values in this .png, .svg or .pdf file.", PICTURE]
ConvergencePlot = Annotated[
    str | None, "Draw the residuals in this file, after a failure too.", PICTURE
]


@job(MATRIX_OPTIONS, "matrix", "hama eigen stiffness.mtx -k 6 --which smallest -o modes.npy")
def eigen(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Count = None,
    which: Annotated[str, "largest or smallest."] = "largest",
    mass: Annotated[str | None, "A mass matrix, or a vector: a file, or hama://NAME."] = None,
    sigma: Annotated[float | None, "Find the values nearest to this one."] = None,
    x0: Annotated[str | None, "Guesses at the vectors: a file, or hama://NAME."] = None,
    fixed: FixedUnknowns = None,
    near_nullspace: NearNullspace = None,
    preconditioner: Annotated[str, "auto, chebyshev, amg or sparse-lu."] = "auto",
    tol: Tolerance = 1e-8,
    max_iterations: Limit = 2000,
    seed: Seed = 0,
    values_output: ValuesOutput = None,
    plot: SpectrumPlot = None,
    plot_convergence: ConvergencePlot = None,
) -> Result:
    """Find eigenvalues of a symmetric matrix. The output is the eigenvectors, as columns."""
    A, M, start, held, near = optional(inputs, a, mass, x0, fixed, near_nullspace)
    find = partial(
        hama.eigen,
        as_table(inputs, a),
        k,
        which,
        mass=M,
        sigma=sigma,
        x0=start,
        fixed=fixed_unknowns(held, A.shape[0]),
        near_nullspace=near,
        preconditioner=preconditioner,
        tol=tol,
        max_iterations=max_iterations,
        seed=seed,
    )
    pairs = _watched(find, plot_convergence, f"Eigenpairs of {_short(a)}")
    if plot:
        kind = (
            f"{which.capitalize()} eigenvalues" if sigma is None else f"Eigenvalues near {sigma:g}"
        )
        _plots().spectrum(plot, pairs.values, f"{kind} of {_short(a)}")
    put_beside(inputs, pairs.vectors, pairs.values, values_output)
    figures = {**_figures(pairs.values, pairs), "preconditioners": list(pairs.preconditioners)}
    stored = {"stored": pairs.stored} if pairs.stored else {}
    return Result(pairs.vectors, figures | stored, pairs.history)


@job(MATRIX_OPTIONS, "matrix", "hama eigs chain.mtx -k 2 --left -o vectors.npy")
def eigs(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Count = None,
    which: Annotated[str, "largest in magnitude, rightmost or leftmost."] = "largest",
    left: Annotated[bool, "Use the transpose, as for a Markov chain's steady state."] = False,
    tol: Tolerance = 1e-8,
    max_iterations: Limit = 2000,
    seed: Seed = 0,
    values_output: ValuesOutput = None,
    plot_convergence: ConvergencePlot = None,
) -> Result:
    """Find eigenvalues of any square matrix. The output is the complex eigenvectors, as columns."""
    A = as_table(inputs, a).T if left else as_table(inputs, a)
    pairs = _watched(
        lambda: hama.eigs(A, k, which, tol=tol, max_iterations=max_iterations, seed=seed),
        plot_convergence,
        f"Eigenpairs of {_short(a)}",
    )
    put_beside(inputs, pairs.vectors, pairs.values, values_output)
    parts = {"real": pairs.values.real.tolist(), "imag": pairs.values.imag.tolist()}
    return Result(pairs.vectors, _figures(pairs.values, pairs) | {"values": parts}, pairs.history)


@job(MATRIX_OPTIONS, "matrix", "hama expm heat.mtx start.npy -t 0.5 -o later.npy")
def expm(
    inputs: Inputs,
    a: MatrixOperand,
    v: Annotated[str, "The vectors, one a column: a file, or hama://NAME."],
    *,
    t: Annotated[float, "The time."] = 1.0,
    tol: Annotated[float, "The error to reach, relative to each result."] = 1e-10,
    max_iterations: Annotated[int, "Give up after this many steps in time."] = 10_000,
) -> Result:
    """Multiply vectors by exp(t A), which solves x' = A x from x(0) = v."""
    _, start = inputs.matrices(a, v)
    A = as_table(inputs, a)
    return Result(hama.expm_multiply(A, start, t, tol=tol, max_iterations=max_iterations))


@job(MATRIX_OPTIONS, "matrix", "hama svd ratings.npz -k 20 -o u.npy --v-output v.npy")
def svd(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Count = None,
    center: Annotated[bool, "Subtract each column's mean, for principal components."] = False,
    tol: Annotated[
        float | None,
        "The residual to reach, relative to each value. [default: 1e-8; float32: 1e-5]",
    ] = None,
    max_iterations: Limit = 2000,
    seed: Seed = 0,
    model: ModelOutput = None,
    values_output: ValuesOutput = None,
    v_output: Annotated[str | None, "Where V goes: a file, or hama://NAME.", RESULT] = None,
    plot: SpectrumPlot = None,
    plot_convergence: ConvergencePlot = None,
) -> Result:
    """Find the largest singular values: A is near U diag(values) V^T. The output is U."""
    require_name(model)
    A = as_table(inputs, a)
    found = _watched(
        lambda: hama.svd(A, k, center=center, tol=tol, max_iterations=max_iterations, seed=seed),
        plot_convergence,
        f"Singular triplets of {_short(a)}",
    )
    if plot:
        _plots().spectrum(plot, found.s, f"Singular values of {_short(a)}", "singular value")
    put_beside(inputs, found.u, found.s, values_output)
    put_beside(inputs, found.v, found.v, v_output)
    if model is not None:
        found.save(model)
    shares = {"explained_variance_ratio": found.explained_variance_ratio.tolist()}
    return Result(found.u, _figures(found.s, found) | shares, found.history)


@job(MATRIX_OPTIONS, "matrix", "hama transform hama://tastes ratings.csv -o scores.csv")
def transform(
    inputs: Inputs,
    model: Annotated[str, "What `hama svd --model` stored."],
    a: MatrixOperand,
) -> Result:
    """Give each row its coordinates along the right vectors of a stored SVD."""
    return Result(inputs.stored(model, "svd").transform(as_table(inputs, a)))


@job(MATRIX_OPTIONS, "matrix", "hama qr samples.npy -o q.npy --r-output r.csv")
def qr(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    r_output: Annotated[str | None, "Where R goes: a file, or hama://NAME.", RESULT] = None,
    plot: Annotated[
        str | None, "Draw the diagonal of R in this .png, .svg or .pdf file.", PICTURE
    ] = None,
) -> Result:
    """Factorise a tall, thin matrix as Q R. The output is Q."""
    q, r = hama.qr(as_table(inputs, a))
    diagonal = r.diagonal().real
    if plot:
        _plots().spectrum(plot, diagonal, f"QR of {_short(a)}", "diagonal of R")
    put_beside(inputs, q, r, r_output)
    ends = [float(diagonal.min()), float(diagonal.max())] if len(diagonal) else []
    return Result(q, {"r_diagonal_range": ends})


@job(MATRIX_OPTIONS, "matrix", "hama inv a.mtx -o inverse.npy")
def inv(inputs: Inputs, a: MatrixOperand) -> Result:
    """Invert a square matrix."""
    return Result(hama.inv(as_table(inputs, a)))


@job(MATRIX_OPTIONS, None, "hama det a.mtx")
def det(inputs: Inputs, a: MatrixOperand) -> Result:
    """Find a determinant, its sign, and the natural logarithm of its size."""
    A = as_table(inputs, a)
    sign, logarithm = hama.slogdet(A)
    try:
        value: Any = hama.det(A)
    except Overflow:  # no float holds it, so it is given as text
        wide = Context(prec=9, Emax=MAX_EMAX, Emin=MIN_EMIN)
        size = f"{wide.exp(Context().create_decimal(logarithm)):e}"
        texts: dict[complex, str] = {1: size, -1: f"-{size}"}
        value = texts.get(sign, f"({sign:.9g}) * {size}")
    return Result(None, {"determinant": value, "sign": sign, "logabsdet": logarithm})


@job(MATRIX_OPTIONS, None, "hama sparsity stiffness.mtx --plot pattern.png")
def sparsity(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    plot: Annotated[
        str | None, "Draw where they lie in this .png, .svg or .pdf file.", PICTURE
    ] = None,
) -> Result:
    """Count a matrix's non-zeros, and draw their pattern."""
    from hama_ops.linalg.matrix.sparsity import sparsity as binned

    A = inputs.matrix(a)
    counts = binned(A)
    total = int(counts.sum())
    if plot:
        _plots().sparsity(plot, counts, A.grid.shape, f"{_short(a)}: {total:,} non-zeros")
    density = total / max(1, math.prod(A.shape))
    return Result(None, {"shape": list(A.shape), "non_zeros": total, "density": density})


def _plots() -> Any:
    from hama_ops.formats import plots  # with NumPy and Arrow, too slow for `hama --help`

    return plots


def _short(operand: str) -> str:
    from hama_ops.formats.sources import shown

    return shown(operand).rstrip("/").rpartition("/")[2]


def _watched(find: Callable[[], Any], plot: str | None, title: str) -> Any:
    try:
        found = find()
    except NotConverged as failure:
        if plot:
            _plots().convergence(plot, failure.result.history, f"{title}: {failure.result.reason}")
        raise
    if plot:
        _plots().convergence(plot, found.history, title)
    return found


def _figures(values: Any, found: Any) -> dict[str, Any]:
    return {
        "values": values.tolist(),
        "residuals": found.residuals.tolist(),
        "converged": found.converged,
        "iterations": found.iterations,
    }
