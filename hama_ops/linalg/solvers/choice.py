"""`method="auto"`: which method to try first, and which next if that one fails."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from hama_ops.linalg.direct.tsqr import MAX_COLUMNS
from hama_ops.linalg.matrix import Matrix
from hama_ops.linalg.properties import Survey

TOO_LARGE = "its factors might not fit one worker's memory"


@dataclass(frozen=True)
class Step:
    method: str
    why: str = ""
    last_resort: bool = False  # nothing is likely to do better, so it gets longer to make progress
    jacobi: bool = False  # also for LSQR, which by default has no preconditioner


def steps(A: Matrix, facts: Survey, failed: dict[str, str]) -> Iterator[Step]:
    """The caller notes in `failed` why each method did, before it asks for the next."""
    if A.shape[0] != A.shape[1]:
        yield from _least_squares(A)
    elif A.sparse:
        yield from _sparse(facts, failed)
    else:
        yield from _dense(facts)


def _kind(facts: Survey) -> str:
    if not facts.symmetric:
        return "not symmetric"
    if facts.least_diagonal > 0:
        return "symmetric, with a positive diagonal"
    return "symmetric, and its diagonal shows that it is not positive definite"


def _sparse(facts: Survey, failed: dict[str, str]) -> Iterator[Step]:
    why = f"A is sparse and {_kind(facts)}"
    if not facts.symmetric:
        yield Step("bicgstab", why)
    elif facts.least_diagonal <= 0:
        yield Step("minres", why)
    else:
        yield Step("cg", why)
        if failed["cg"] in ("indefinite", "singular", "breakdown"):
            yield Step("minres")
    yield Step("sparse-lu")
    too_large = failed["sparse-lu"] == TOO_LARGE
    if not facts.symmetric:
        yield Step("gmres", last_resort=too_large)
    for method in ("bicgstab", "minres", "cg"):
        if too_large and failed.get(method) == "stagnation":
            yield Step(method, last_resort=True)


def _dense(facts: Survey) -> Iterator[Step]:
    why = f"A is dense and {_kind(facts)}"
    if facts.symmetric and facts.least_diagonal > 0:
        yield Step("cholesky", why)
    yield Step("lu", why)
    # A singular system has solutions if b is in the range, and an iteration can find one.
    yield Step("minres" if facts.symmetric else "gmres")


def _least_squares(A: Matrix) -> Iterator[Step]:
    height, width = A.shape
    shape = "more rows than columns" if height > width else "more columns than rows"
    why = f"A is {'sparse' if A.sparse else 'dense'} and has {shape}"
    if not A.sparse and 0 < min(A.shape) <= MAX_COLUMNS:
        yield Step("qr", why)
    yield Step("lsqr", why)
    yield Step("lsqr", last_resort=True, jacobi=True)
