"""The matrix jobs in NumPy, SciPy and the libraries around them. A job's first is its reference.

Each imports its own library, so that a script pays for no other. One that does not suit its
operands raises NotImplementedError.
"""

from __future__ import annotations

import os
import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy

from benchmarks.peers.registry import Work, peer

THREADS = os.cpu_count()
TOL = 1e-8  # of eigenpairs and singular triplets, as ours


def _only_if(suited: bool) -> None:
    if not suited:
        raise NotImplementedError


def _dense(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray)


def _symmetric(matrix: Any) -> bool:
    x = np.random.default_rng(0).random(matrix.shape[0])
    return np.allclose(matrix @ x, x @ matrix)


def _factors(matrix: Any) -> Any:
    """SuperLU at its fastest on a mesh: ordered as a symmetric matrix, with diagonal pivots."""
    options = {"SymmetricMode": True}
    return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options=options)


def _factor_pair(a: Any, b: Any) -> tuple[Any, Any]:
    """With one operand, the job is its Gram matrix."""
    return (a.T, a) if b is None else (a, b)


@peer("multiply", "NumPy")
def _multiply_numpy(a: Any, b: Any = None) -> Work:
    left, right = _factor_pair(a, b)
    if _dense(a):
        return lambda: left @ right
    _only_if(a.nnz > 0.05 * np.prod(a.shape))
    return lambda: scipy.sparse.csr_array(left.toarray() @ right.toarray())


@peer("multiply", "GraphBLAS")
def _multiply_graphblas(a: Any, b: Any = None) -> Work:
    _only_if(not _dense(a))
    import graphblas as gb

    held = (None if matrix is None else gb.io.from_scipy_sparse(matrix) for matrix in (a, b))
    left, right = _factor_pair(*held)
    return lambda: partial(gb.io.to_scipy_sparse, left.mxm(right).new())


@peer("multiply", "SciPy")
def _multiply_scipy(a: Any, b: Any = None) -> Work:
    _only_if(not _dense(a))
    left, right = _factor_pair(a, b)
    return lambda: left @ right


@peer("multiply", "sparse_dot_topn")
def _multiply_topn(a: Any, b: Any = None) -> Work:
    _only_if(not _dense(a))
    from sparse_dot_topn import sp_matmul

    left, right = _factor_pair(a, b)
    matrix = scipy.sparse.csr_matrix
    return lambda: sp_matmul(matrix(left), matrix(right), n_threads=THREADS)


@peer("solve", "SciPy LAPACK")
def _solve_lapack(a: Any, b: np.ndarray, **_: Any) -> Work:
    _only_if(_dense(a))
    return partial(scipy.linalg.solve, a, b, check_finite=False)


def _krylov(a: Any, b: np.ndarray, rtol: float) -> Any:
    method = scipy.sparse.linalg.cg if _symmetric(a) else scipy.sparse.linalg.bicgstab
    return partial(method, a, b, rtol=rtol)


@peer("solve", "SciPy Krylov")
def _solve_krylov(a: Any, b: np.ndarray, rtol: float, **_: Any) -> Work:
    _only_if(not _dense(a))
    solve = _krylov(a, b, rtol)
    return lambda: solve(maxiter=5000)[0]


@peer("solve", "SciPy SuperLU")
def _solve_superlu(a: Any, b: np.ndarray, **_: Any) -> Work:
    _only_if(not _dense(a) and (len(b) < 20_000 or a.nnz <= 5 * len(b)))  # or it takes minutes
    return lambda: _factors(a).solve(b)


@peer("solve", "pyamg")
def _solve_pyamg(a: Any, b: np.ndarray, rtol: float, near_nullspace: Any = None) -> Work:
    _only_if(not _dense(a))
    import pyamg

    solve = _krylov(a, b, rtol)
    if a.nnz <= 5 * len(b):  # a plane
        levels = partial(pyamg.ruge_stuben_solver, a)
    else:
        blocks = a if near_nullspace is None else a.tobsr((3, 3))
        levels = partial(
            pyamg.smoothed_aggregation_solver, blocks, near_nullspace, improve_candidates=None
        )
    return lambda: solve(M=levels().aspreconditioner(), maxiter=100)[0]


def _solve_petsc(kind: str, a: Any, b: np.ndarray, rtol: float, near_nullspace: Any = None) -> Work:
    """On two ranks, which time themselves."""
    _only_if(not _dense(a) and len(b) >= 20_000)
    from benchmarks.peers import launch

    modes = np.empty((0, 0)) if near_nullspace is None else np.linalg.qr(near_nullspace)[0]
    dimensions = 2 if a.nnz <= 5 * len(b) else 3
    settings = np.array([rtol, _symmetric(a), 3 if modes.size else 1, dimensions])
    return launch.petsc_multigrid(kind, A=a, b=b, modes=modes, settings=settings)


peer("solve", "PETSc hypre")(partial(_solve_petsc, "hypre"))
peer("solve", "PETSc GAMG")(partial(_solve_petsc, "gamg"))


@peer("inv", "SciPy")
def _inv(a: np.ndarray) -> Work:
    return partial(scipy.linalg.inv, a, check_finite=False)


@peer("det", "NumPy")
def _det_numpy(a: np.ndarray) -> Work:
    return lambda: np.linalg.slogdet(a)[1]


@peer("det", "SciPy")
def _det_scipy(a: np.ndarray) -> Work:
    lapack = scipy.linalg.lapack
    factor, copies = (lapack.dpotrf, 2) if _symmetric(a) else (lapack.dgetrf, 1)
    return lambda: copies * np.log(abs(factor(a.T)[0].diagonal())).sum()


@peer("qr", "SciPy")
def _qr(a: np.ndarray) -> Work:
    return lambda: scipy.linalg.qr(a, mode="economic", check_finite=False)[0]


@peer("eigen", "SciPy ARPACK")
def _eigen_arpack(a: Any, k: int, which: str, mass: Any = None) -> Work:
    linalg = scipy.sparse.linalg
    find = partial(linalg.eigsh, a, k, mass, tol=TOL, rng=0)
    if which == "largest":
        return lambda: find(which="LA")[1]
    inverse = partial(linalg.LinearOperator, a.shape, dtype=float)
    return lambda: find(sigma=0, OPinv=inverse(_factors(a).solve))[1]


@peer("eigen", "pyamg LOBPCG")
def _eigen_lobpcg(a: Any, k: int, which: str, mass: Any = None) -> Work:
    _only_if(which == "smallest")
    import pyamg

    def run() -> np.ndarray:
        inverse = pyamg.smoothed_aggregation_solver(a).aspreconditioner()
        start = np.random.default_rng(0).standard_normal((a.shape[0], k + 2))
        find = partial(scipy.sparse.linalg.lobpcg, a, B=mass, M=inverse, largest=False)
        with warnings.catch_warnings(action="ignore"):  # of the two spare vectors
            values, start = find(start, maxiter=5)  # its tolerance is absolute, so it needs these
            return find(start, tol=TOL * values[k - 1], maxiter=200)[1][:, :k]

    return run


@peer("eigs", "SciPy ARPACK")
def _eigs(a: Any, k: int) -> Work:
    return lambda: scipy.sparse.linalg.eigs(a, k, tol=TOL, rng=0)[1]


@peer("expm", "SciPy Taylor")
def _expm_taylor(a: Any, v: np.ndarray, t: float) -> Work:
    return lambda: scipy.sparse.linalg.expm_multiply(t * a, v)


@peer("expm", "SciPy Krylov")
def _expm_krylov(a: Any, v: np.ndarray, t: float) -> Work:
    kind = "hermitian" if _symmetric(a) else "general"
    find = scipy.sparse.linalg.funm_multiply_krylov
    return partial(find, scipy.linalg.expm, a, v, assume_a=kind, t=t, rtol=1e-10, max_restarts=100)


def _svd(solver: str, a: Any, k: int) -> Work:
    tol = max(TOL, 64 * np.finfo(a.dtype).eps) ** 0.5  # SciPy squares it
    return lambda: scipy.sparse.linalg.svds(a, k, tol=tol, solver=solver, rng=0)[0]


peer("svd", "SciPy ARPACK")(partial(_svd, "arpack"))
peer("svd", "SciPy PROPACK")(partial(_svd, "propack"))


@peer("svd", "SciPy Gram")
def _svd_gram(a: Any, k: int) -> Work:
    """The eigenpairs of A.T @ A, as in scikit-learn's PCA of a tall matrix."""
    _only_if(_dense(a))

    def run() -> np.ndarray:
        width = a.shape[1]
        squares, v = scipy.linalg.eigh(a.T @ a, subset_by_index=(width - k, width - 1))
        return a @ (v / np.sqrt(squares))

    return run


def _kmeans(algorithm: str, a: np.ndarray, k: int) -> Work:
    from sklearn.cluster import KMeans

    return lambda: KMeans(k, n_init=1, random_state=0, algorithm=algorithm).fit(a).labels_


peer("kmeans", "scikit-learn Lloyd")(partial(_kmeans, "lloyd"))
peer("kmeans", "scikit-learn Elkan")(partial(_kmeans, "elkan"))


@peer("predict", "scikit-learn")
def _predict_sklearn(a: np.ndarray, model: np.ndarray) -> Work:
    from sklearn.cluster import KMeans

    return partial(KMeans(len(model), init=model, n_init=1).fit(model).predict, a)


@peer("predict", "SciPy")
def _predict_scipy(a: np.ndarray, model: np.ndarray) -> Work:
    return lambda: scipy.cluster.vq.vq(a, model, check_finite=False)[0]


@peer("transform", "NumPy")
def _transform(a: Any, model: np.ndarray) -> Work:
    return lambda: a @ model


def _units(a: Any) -> Any:
    scale = np.sqrt(1 / (a * a).sum(axis=1))
    return a * scale[:, None] if _dense(a) else scipy.sparse.diags_array(scale) @ a


def _without_selves(cosines: Any) -> Any:
    return cosines - scipy.sparse.eye_array(cosines.shape[0], dtype=cosines.dtype)


def _neighbours(cosines: np.ndarray, columns: np.ndarray) -> Any:
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    entries = cosines.ravel(), columns.ravel(), starts
    return _without_selves(scipy.sparse.csr_array(entries, (len(columns),) * 2))


@peer("similarity", "sparse_dot_topn")
def _similarity_topn(a: Any, k: int) -> Work:
    _only_if(not _dense(a))
    from sparse_dot_topn import sp_matmul_topn

    def run() -> Work:
        units = scipy.sparse.csr_matrix(_units(a))
        top = sp_matmul_topn(units, units.T.tocsr(), k + 1, n_threads=THREADS)
        return partial(_without_selves, scipy.sparse.csr_array(top))

    return run


@peer("similarity", "scikit-learn")
def _similarity_sklearn(a: Any, k: int) -> Work:
    """Euclidean distances of unit rows take its threaded heaps; its cosine metric does not."""
    _only_if(_dense(a))
    from sklearn.neighbors import NearestNeighbors

    def run() -> Work:
        search = NearestNeighbors(n_neighbors=k + 1, algorithm="brute").fit(units := _units(a))
        distances, columns = search.kneighbors(units)
        return partial(_neighbours, 1 - distances**2 / 2, columns)

    return run


@peer("similarity", "NumPy")
def _similarity_numpy(a: Any, k: int) -> Work:
    _only_if(_dense(a))

    def run() -> Work:
        units, cosines, columns = _units(a), [], []
        for top in range(0, len(a), 256):
            strip = units[top : top + 256] @ units.T
            columns.append(np.argpartition(strip, -k - 1)[:, -k - 1 :].copy())
            cosines.append(np.take_along_axis(strip, columns[-1], 1))
        return partial(_neighbours, np.vstack(cosines), np.vstack(columns))

    return run


@peer("sparsity", "NumPy")
def _sparsity(a: Any) -> Work:
    """The non-zeros in each of 256 x 256 cells, a band of rows at a time."""

    def run() -> np.ndarray:
        ends = a.indptr[-(-np.arange(257) * a.shape[0] // 256)]
        cell = (np.arange(a.shape[1]) * 256 // a.shape[1]).astype(np.uint8)
        bands = np.split(a.indices, ends[1:-1])
        return np.array([np.bincount(cell.take(band), minlength=256) for band in bands])

    return run
