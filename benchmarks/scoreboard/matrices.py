"""The scoreboard's matrix jobs, and the checks of their answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_equal

import hama_ops as hama
from benchmarks import inputs, systems
from benchmarks.inputs import normal
from benchmarks.scoreboard.case import BLAS, LARGE, Case, Input
from hama_ops.linalg.matrix.sparsity import sparsity

SEEDS_VARY = 0.02  # in the inertia that k-means ends at


def _side(large: int, size: float, dimensions: int = 1) -> int:
    return round(large * size ** (1 / dimensions))


def _one(name: str, make: Callable[[float], Any], small: float | None) -> Input:
    return Input(name, lambda size: {"a": make(size)}, small)


def _close(judged: np.ndarray, reference: np.ndarray, tol: float = 1e-7) -> None:
    assert (error := norm(judged - reference) / norm(reference)) <= tol, f"off by {error:.2g}"


def _square(side: int, size: float, seed: int = 0) -> np.ndarray:
    return normal((_side(side, size, 2),) * 2, seed)


def _definite(side: int, size: float) -> np.ndarray:
    matrix = _square(side, size)
    return matrix + matrix.T + 3.2 * len(matrix) ** 0.5 * np.eye(len(matrix))


def _poisson(side: int, dimensions: int, size: float) -> sp.csr_array:
    return systems.diffusion(np.ones((_side(side, size, dimensions),) * dimensions))


def _product(answer: Any, a: Any, b: Any = None) -> None:
    left, right = (a.T, a) if b is None else (a, b)
    x = normal(right.shape[1])
    _close(answer @ x, left @ (right @ x), 1e-4 if a.dtype == np.float32 else 1e-12)


def _multiply(_: hama.Workspace, a: Any, b: Any = None) -> hama.Matrix:
    return (hama.multiply(a.T, a) if b is None else hama.multiply(a, b)).persist()


def _products() -> Iterator[Case]:
    def full(size: float, seed: int) -> sp.csr_array:
        return sp.random_array((_side(2000, size, 2),) * 2, density=0.3, format="csr", rng=seed)

    case = partial(Case, "multiply", judge=_product, agree=assert_equal, call=_multiply)
    for shape, make, small, group in (
        ("banded", lambda size, _: _poisson(100, 3, size), 0.008, LARGE),
        (
            "scattered",
            lambda size, seed: inputs.scattered(_side(300_000, size), 10, seed),
            0.01,
            LARGE,
        ),
        ("30%-full", full, None, LARGE),
        ("dense", partial(_square, 4000), 0.005, BLAS),
    ):
        pair = Input(
            f"{shape}-pair", lambda size, make=make: {"a": make(size, 0), "b": make(size, 1)}, small
        )
        yield case(shape, pair, group=group)
    tall = _one("tall", lambda size: normal((_side(400_000, size), 64)), 0.0035)
    words = _one("words", lambda size: inputs.scattered(_side(10**6, size), 10, 0, 2000), 0.005)
    yield case("dense", tall, title="gram", group=BLAS, command=False)
    yield case("sparse", words, title="gram", command=False)

    def orthonormal(q: np.ndarray, a: np.ndarray) -> None:
        x = normal(a.shape[1])
        _close(q.T @ (q @ x), x, 1e-12)
        _close(q @ (np.triu(q.T @ a) @ x), a @ x, 1e-12)

    wide = _one("wide", lambda size: normal((_side(10_000, size, 2), _side(1000, size, 2))), 0.009)
    for shape, given in (("tall", tall), ("wide", wide)):
        yield Case("qr", shape, given, orthonormal, assert_equal, output=itemgetter(0), group=BLAS)

    def inverts(inverse: np.ndarray, a: np.ndarray) -> None:
        _close(a @ (inverse @ (x := normal(len(a)))), x, 1e-8)

    for shape, make in (("general", _square), ("definite", _definite)):
        given = _one(shape, partial(make, 4000), 0.005)
        yield Case("inv", shape, given, inverts, assert_equal, group=BLAS)
        yield Case(
            "det",
            shape,
            given,
            lambda answer, a: answer,
            partial(_close, tol=1e-10),
            call=lambda _, a: hama.slogdet(a)[1],
            group=BLAS,
        )
    banded = _one("banded", partial(_poisson, 130, 3), 0.005)
    for shape, given in (("banded", banded), ("scattered", words)):
        yield Case(
            "sparsity",
            shape,
            given,
            lambda answer, a: assert_equal(np.sum(answer), a.nnz),
            assert_equal,
            call=lambda workspace, a: sparsity(workspace.matrix(a)),
        )


def _solves(rtol: float, x: np.ndarray, a: Any, b: np.ndarray, **_: Any) -> None:
    _close(a @ x, b, 2 * rtol)


def _system(make: Callable[[float], Any], size: float) -> dict[str, Any]:
    made = make(size)
    given = dict(
        zip(("a", "near_nullspace"), made if isinstance(made, tuple) else [made], strict=False)
    )
    return given | {"b": 1 + normal(given["a"].shape[0], 1)}


def _systems() -> Iterator[Case]:
    def stretched(size: float) -> sp.csr_array:
        return systems.diffusion(np.ones((_side(700, size, 2),) * 2), (1, 1e-3))

    for shape, make, small, fastest in (
        ("poisson-2d", partial(_poisson, 1000, 2), 0.015, "hypre"),
        ("poisson-3d", partial(_poisson, 100, 3), 0.008, "hypre"),
        ("porous", lambda size: systems.porous(_side(80, size, 3)), None, "hypre"),
        ("convection", lambda size: systems.convection(_side(700, size, 2)), 0.03, "hypre"),
        ("beam", lambda size: systems.beam(_side(20, size, 3)), None, "GAMG"),
        ("anisotropic", stretched, None, "hypre"),
        ("tetrahedra", lambda size: systems.tetrahedra(_side(62, size, 3)), None, "GAMG"),
        ("laplacian", lambda size: systems.neighbours(_side(500_000, size)), None, "GAMG"),
        ("general", partial(_square, 5000), 0.0036, None),
        ("definite", partial(_definite, 5000), 0.0036, None),
    ):
        rtol = 1e-7 if shape == "beam" else 1e-8
        sparse = "SciPy Krylov", "SciPy SuperLU", "pyamg", "PETSc hypre", "PETSc GAMG"
        yield Case(
            "solve",
            shape,
            Input(f"{shape}-system", partial(_system, make), small),
            partial(_solves, rtol),
            assert_equal,
            {"rtol": rtol},
            output=attrgetter("x"),
            title="" if fastest else "dense-solve",
            group=LARGE if fastest else BLAS,
            losers=tuple(name for name in sparse if name != f"PETSc {fastest}"),
        )


def _eigenvalues(vectors: np.ndarray, a: Any, mass: Any = None) -> np.ndarray:
    """Their magnitudes, rising. Each vector must be an eigenvector, and no two the same."""
    left, right = a @ vectors, vectors if mass is None else mass @ vectors
    values = np.vecdot(vectors, left, axis=0) / np.vecdot(vectors, right, axis=0)
    worst = (norm(left - right * values, axis=0) / norm(left, axis=0)).max()
    assert worst <= (1e-4 if a.dtype == np.float32 else 1e-7), f"a residual is {worst:.2g}"
    assert np.linalg.cond(vectors.conj().T @ right) < 1e6
    return np.sort(abs(values))


def _singular_values(u: np.ndarray, a: Any) -> np.ndarray:
    held = sp.linalg.aslinearoperator(a)
    return _eigenvalues(u.astype(float), held @ held.T) ** 0.5


def _spectra() -> Iterator[Case]:
    def plate(size: float) -> dict[str, Any]:
        return dict(zip(("a", "mass"), systems.plate(size)[:2], strict=True))

    eigen = partial(Case, judge=_eigenvalues, agree=_close, output=attrgetter("vectors"))
    mesh = _one("mesh", lambda size: inputs.mesh(_side(300_000, size), 12, mass=0.1), 1 / 60)
    yield eigen("eigen", "mesh", mesh, settings={"k": 6, "which": "largest"})
    yield eigen(
        "eigen",
        "plate",
        Input("plate", plate, 0.025),
        settings={"k": 10, "which": "smallest"},
        losers=("pyamg LOBPCG",),
    )
    chain = _one("chain", lambda size: inputs.chain(_side(300_000, size)), 0.025)
    spiked = _one("spiked", lambda size: inputs.spiked((_side(4000, size, 2),) * 2), 0.005)
    yield eigen("eigs", "chain", chain, settings={"k": 6})
    yield eigen("eigs", "dense", spiked, settings={"k": 6})

    def flow(make: Callable[[float], Any], size: float) -> dict[str, Any]:
        return {"a": (a := make(size)), "v": abs(normal(a.shape[0]))}

    def rates(size: float) -> sp.csr_array:
        return (steps := inputs.chain(_side(500_000, size))) - sp.eye_array(steps.shape[0])

    for shape, make, small, t in (
        ("chain", rates, 0.015, 10.0),
        ("heat", lambda size: -_poisson(600, 2, size), 0.04, 100.0),
    ):
        given = Input(f"{shape}-flow", partial(flow, make), small)
        yield Case(
            "expm",
            shape,
            given,
            lambda answer, **_: answer,
            partial(_close, tol=1e-9),
            {"t": t},
            lambda _, a, v, t: hama.expm_multiply(a, v, t).persist(),
            losers=("SciPy Taylor",) * (shape == "heat"),
        )


def _inertia(labels: np.ndarray, a: np.ndarray) -> float:
    members = sp.csr_array((np.ones(len(a)), (labels.astype(int), np.arange(len(a)))))
    sums, sizes = members @ a, np.maximum(members.sum(axis=1), 1)
    return float(np.square(a, dtype=float).sum() - ((sums**2).sum(axis=1) / sizes).sum())


def _as_tight(inertia: float, reference: float) -> None:
    assert inertia <= (1 + SEEDS_VARY) * reference, f"inertia {inertia:.5g} > {reference:.5g}"


def _cosine_sums(answer: sp.csr_array, a: Any) -> np.ndarray:
    """Each row's sum, which ties do not change. Some entries are also checked for their place."""
    entries = answer.tocoo()
    some = np.flatnonzero(entries.row != entries.col)[:: entries.nnz // 1000 + 1]
    left, right = a[entries.row[some]], a[entries.col[some]]
    dot, *squares = ((x * y).sum(axis=1) for x, y in ((left, right), (left, left), (right, right)))
    assert_allclose(entries.data[some], dot / np.sqrt(squares[0] * squares[1]), atol=1e-4)
    return answer.sum(axis=1)


def _mining() -> Iterator[Case]:
    def count(large: int, small: int) -> Callable[[float], dict[str, int]]:
        return lambda size: {"k": large if size > 0.02 else small}

    def dense(size: float) -> np.ndarray:
        return inputs.spiked((_side(20_000, size, 2), _side(2000, size, 2)))

    svd = partial(Case, "svd", judge=_singular_values, output=attrgetter("u"))
    ratings = _one("ratings", inputs.ratings, 0.01)
    yield svd(
        "dense",
        _one("low-rank", dense, 0.002),
        agree=_close,
        settings={"k": 10},
        losers=("SciPy Gram",),
    )
    yield svd("ratings", ratings, agree=partial(_close, tol=1e-5), settings=count(50, 6))

    kmeans = partial(
        Case,
        "kmeans",
        judge=_inertia,
        agree=_as_tight,
        output=attrgetter("labels"),
        losers=("scikit-learn Elkan",),
    )
    places = _one("places", lambda size: inputs.blobs(_side(10**6, size), 3, float), 0.02)
    embeddings = _one(
        "embeddings", lambda size: inputs.blobs(_side(300_000, size), 64, "f4"), 0.005
    )
    yield kmeans("places", places, settings=count(30, 8))
    yield kmeans("embeddings", embeddings, settings=count(100, 8))

    def similar(_: hama.Workspace, a: Any, k: int) -> hama.Matrix:
        return hama.similarity(a, k=k).persist()

    def items(size: float) -> sp.csr_array:
        rated = inputs.ratings(size).T.tocsr()
        return rated[np.diff(rated.indptr) > 0]

    cosines = partial(
        Case, "similarity", judge=_cosine_sums, agree=partial(_close, tol=1e-5), call=similar
    )
    points = _one("points", lambda size: normal((_side(20_000, size), 64)), 0.07)
    yield cosines("dense", points, settings={"k": 10}, losers=("NumPy",))
    yield cosines("ratings", _one("items", items, 0.01), settings=count(50, 10))


def _models() -> Iterator[Case]:
    def with_centres(count: int, width: int, dtype: Any, size: float) -> dict[str, Any]:
        points = inputs.blobs(_side(count, size), width, dtype)
        return {"a": points, "model": points[:100].copy()}

    def distances(labels: np.ndarray, a: np.ndarray, model: np.ndarray) -> np.ndarray:
        return norm(a - model[labels.astype(int)], axis=1)

    for shape, sizes, small in (
        ("places", (2 * 10**6, 3, float), 0.01),
        ("embeddings", (500_000, 64, "f4"), 0.003),
    ):
        yield Case(
            "predict",
            shape,
            Input(f"{shape}-centres", partial(with_centres, *sizes), small),
            distances,
            partial(_close, tol=1e-5),
            call=lambda _, model, a: model.predict(a).persist(),
            model=lambda centres: hama.kmeans(centres, len(centres), start=centres),
        )

    def with_axes(make: Callable[[float], Any], size: float) -> dict[str, Any]:
        axes = np.linalg.qr(normal(((a := make(size)).shape[1], 20)))[0]
        return {"a": a, "model": axes.astype(a.dtype)}

    for shape, make, small, group in (
        ("ratings", inputs.ratings, 0.01, LARGE),
        ("dense", lambda size: normal((_side(200_000, size), 200)), 0.002, BLAS),
    ):
        yield Case(
            "transform",
            shape,
            Input(f"{shape}-axes", partial(with_axes, make), small),
            lambda scores, **_: abs(scores),
            partial(_close, tol=1e-3),
            group=group,
            call=lambda _, model, a: model.transform(a).persist(),
            model=lambda axes: hama.svd((axes * np.linspace(2, 1, 20, dtype=axes.dtype)).T, 20),
        )


FAMILIES = [list(family()) for family in (_products, _systems, _spectra, _mining, _models)]
