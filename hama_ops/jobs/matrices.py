"""Jobs on matrices."""

from typing import Annotated, Any

import hama_ops as hama
from hama_ops.errors import InputError
from hama_ops.jobs.definition import MATRIX_OPTIONS, RESULT, Result, job
from hama_ops.jobs.inputs import SCHEME, Inputs

MatrixOperand = Annotated[str, "A matrix: a file, or hama://NAME."]
ModelOutput = Annotated[str | None, "Also store the model, as hama://NAME.", RESULT]


def require_name(model: str | None) -> None:
    if model is not None and not model.startswith(SCHEME):
        raise InputError(f"a model goes to the store, not to a file: give {SCHEME}NAME")


def as_table(inputs: Inputs, operand: str) -> Any:
    """An operand that must have two dimensions. A file of one column is read as a vector."""
    matrix = inputs.matrix(operand)
    return matrix[:, None] if matrix.ndim == 1 else matrix


def put_beside(inputs: Inputs, sibling: Any, value: Any, target: str | None) -> None:
    """Write a further result of a job, with the lineage of its `sibling`."""
    if target is not None:
        matrix = inputs.as_result(inputs.workspace.matrix(value))
        matrix.lineage = sibling.lineage
        (matrix.save if target.startswith(SCHEME) else matrix.write)(target)


@job(MATRIX_OPTIONS, "matrix", "hama multiply a.mtx hama://b -o product.npz")
def multiply(
    inputs: Inputs,
    a: MatrixOperand,
    b: MatrixOperand,
    *,
    method: Annotated[str, "auto, block or iterative."] = "auto",
    engine: Annotated[str, "auto, dag, mapreduce or an installed one."] = "auto",
) -> Result:
    """Multiply two matrices. Two vectors give their inner product, as a vector of one."""
    left, right = inputs.matrices(a, b)
    if left.ndim == right.ndim == 1:
        left = left[None, :]
    return Result(hama.multiply(left, right, method, engine))


@job(MATRIX_OPTIONS, "matrix", "hama kmeans points.csv -k 8 -o clusters.csv")
def kmeans(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Annotated[int, "The number of clusters."],
    seed: Annotated[int, "The seed for the first centres."] = 0,
    tol: Annotated[float, "Stop when the centres move this little, relative to variance."] = 1e-4,
    max_iterations: Annotated[int, "Give up after this many."] = 300,
    centers: Annotated[
        str | None, "Also write the centres: a file, or hama://NAME.", RESULT
    ] = None,
    model: ModelOutput = None,
) -> Result:
    """Cluster the rows of a matrix. The result is each row's cluster, counted from 0."""
    require_name(model)
    points = as_table(inputs, a)
    found = hama.kmeans(points, k, seed=seed, tol=tol, max_iterations=max_iterations)
    if centers is not None:
        table = inputs.workspace.matrix(found.centers)
        if points.labels[1] is not None:
            table = table.with_labels(list(map(str, range(k))), points.labels[1])
        put_beside(inputs, found.labels, table, centers)
    if model is not None:
        found.save(model)
    figures = {"iterations": found.iterations, "inertia": found.inertia}
    return Result(found.labels, {**figures, "sizes": found.sizes.tolist()})


@job(MATRIX_OPTIONS, "matrix", "hama predict hama://segments points.csv -o clusters.csv")
def predict(
    inputs: Inputs,
    model: Annotated[str, "What `hama kmeans --model` stored."],
    a: MatrixOperand,
) -> Result:
    """Find the nearest centre of each row, among those of a stored k-means model."""
    return Result(inputs.stored(model, "kmeans").predict(as_table(inputs, a)))


@job(MATRIX_OPTIONS, "matrix", "hama similarity ratings.csv -k 10 -o neighbours.csv")
def similarity(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Annotated[int, "How many neighbours to keep for each row."] = 10,
    other: Annotated[str | None, "Find the neighbours among this matrix's rows."] = None,
    metric: Annotated[str, "cosine, dot or jaccard."] = "cosine",
    exclude: Annotated[str | None, "A matrix whose entries are the pairs to leave out."] = None,
    threshold: Annotated[float | None, "The lowest score to keep."] = None,
    every: Annotated[bool, "Keep all that reach the threshold, in place of k."] = False,
) -> Result:
    """Find the rows that are most like each row. Each row's neighbours come best first."""
    inputs.matrices(*(operand for operand in (a, other, exclude) if operand is not None))
    rows, among, seen = (name and as_table(inputs, name) for name in (a, other, exclude))
    settings: dict[str, Any] = {"metric": metric, "exclude": seen, "threshold": threshold}
    return Result(hama.similarity(rows, among, k=None if every else k, **settings))
