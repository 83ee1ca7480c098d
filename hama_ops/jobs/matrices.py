"""Jobs on matrices."""

from typing import Annotated

import hama_ops as hama
from hama_ops.jobs.definition import MATRIX_OPTIONS, Result, job
from hama_ops.jobs.inputs import SCHEME, Inputs
from hama_ops.jobs.running import check_target

MatrixOperand = Annotated[str, "A matrix: a file, or hama://NAME."]


@job(MATRIX_OPTIONS, "matrix", "hama multiply a.mtx hama://b -o product.npz")
def multiply(
    inputs: Inputs,
    a: MatrixOperand,
    b: MatrixOperand,
    *,
    method: Annotated[str, "auto, block or iterative."] = "auto",
    engine: Annotated[str, "auto, dag, mapreduce or an installed one."] = "auto",
) -> Result:
    """Multiply two matrices."""
    return Result(hama.multiply(inputs.matrix(a), inputs.matrix(b), method, engine))


@job(MATRIX_OPTIONS, "matrix", "hama kmeans points.csv -k 8 -o clusters.csv")
def kmeans(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Annotated[int, "The number of clusters."],
    seed: Annotated[int, "The seed for the first centres."] = 0,
    tol: Annotated[float, "Stop when the centres move this little, relative to variance."] = 1e-4,
    max_iterations: Annotated[int, "Give up after this many."] = 300,
    centers: Annotated[str | None, "Also write the centres: a file, or hama://NAME."] = None,
) -> Result:
    """Cluster the rows of a matrix. The result is each row's cluster, counted from 0."""
    check_target(kmeans, centers)
    points = inputs.matrix(a)
    found = hama.kmeans(points, k, seed=seed, tol=tol, max_iterations=max_iterations)
    if centers is not None:
        table = inputs.workspace.matrix(found.centers)
        if points.labels[1] is not None:
            table = table.with_labels(list(map(str, range(k))), points.labels[1])
        table = points.derive(table.grid, "kmeans", k=k, seed=seed)
        (table.save if centers.startswith(SCHEME) else table.write)(centers)
    figures = {"iterations": found.iterations, "inertia": found.inertia}
    return Result(found.labels, {**figures, "sizes": found.sizes.tolist()})


@job(MATRIX_OPTIONS, "matrix", "hama similarity ratings.csv -k 10 -o neighbours.csv")
def similarity(
    inputs: Inputs,
    a: MatrixOperand,
    *,
    k: Annotated[int, "How many neighbours to keep for each row."] = 10,
    other: Annotated[str | None, "Find the neighbours among this matrix's rows."] = None,
) -> Result:
    """Find the rows that are most like each row, by cosine."""
    among = None if other is None else inputs.matrix(other)
    return Result(hama.similarity(inputs.matrix(a), among, k=k))
