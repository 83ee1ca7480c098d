import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.engines.bsp import run_loop
from hama_ops.linalg import symmetric_formats as folded
from hama_ops.linalg.operator import Operator, panels_of
from tests.linalg.solvers.systems import noise, plate, residual, uneven


async def products(peer, panel, splits, x):
    operator = await Operator.join(peer, panel, splits)
    own = x[splits[peer.index] : splits[peer.index + 1]]
    return await operator.apply(own), await operator.apply_transposed(own)


@given(width=st.integers(0, 35), partitions=st.integers(1, 4), sparse=st.booleans())
def test_products_with_any_number_of_vectors(ws, width, partitions, sparse):
    matrix = sp.random_array((30, 30), density=0.1, rng=width, format="csr")
    A = ws.matrix(matrix if sparse else matrix.toarray(), partitions=partitions)
    x = noise(30, width) if width else noise(30)
    arguments = [(panel, A.grid.layout.rows, x) for panel in panels_of(A)]
    told = run_loop(A.context.cluster, "test", products, arguments).told
    for found, expected in zip(zip(*told, strict=True), (matrix @ x, matrix.T @ x), strict=True):
        np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-13)


def mesh(size, far):
    """Symmetric positive definite, with a ragged band and a few entries `far` from the diagonal."""
    random = np.random.default_rng(size)
    rows = random.integers(0, size, 8 * size, np.int32)
    steps = random.integers(1, 60, len(rows), np.int32)
    steps[:300] = far + np.arange(300) % 3 - 1
    springs = sp.csr_array((random.random(len(rows)), (rows, (rows + steps) % size)), (size, size))
    springs += springs.T
    return sp.csr_array(sp.diags_array(springs.sum(axis=1) + 1) - springs)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: uneven(plate(90)), folded.Diagonals),
        (lambda: plate(90), folded.Diagonals),  # in bytes
        (lambda: 200.5 * plate(90), folded.Diagonals),  # in float32
        (lambda: (1 + 1e-9) * plate(90), folded.Diagonals),
        (lambda: mesh(8100, 2000), folded.Triangle),
        (lambda: mesh(150_000, folded.BAND), folded.Triangle),
    ],
)
def test_a_folded_panel_gives_the_same_product(make, kind):
    matrix = make()
    size = matrix.shape[0]
    x = noise(size)
    for start, stop in ((0, size), (0, size // 2), (size // 5, size - 7), (size // 2, size)):
        panel, product = matrix[start:stop], np.full(stop - start, np.nan)
        form = folded.fold(panel, start)
        assert isinstance(form, kind)
        form.product(x, product)
        np.testing.assert_allclose(product, panel @ x, rtol=1e-12, atol=1e-12)


def test_a_panel_that_would_not_shrink_is_left_alone():
    order = np.random.default_rng(0).permutation(2500)
    assert folded.fold(plate(50)[order][:, order][:500], 0) is None
    assert folded.fold(sp.csr_array((500, 2500)), 0) is None


@pytest.mark.parametrize("method", ["cg", "minres"])
def test_large_matrices_are_solved_folded_with_the_same_bits_anywhere(ws, three, method):
    matrix, b = mesh(40_000, 9000), noise(40_000)
    matrix.data *= 1 + 1e-15 * noise(matrix.nnz)
    assert matrix.nnz > folded.LEAST_ENTRIES
    here, there = (
        hama.solve(w.matrix(matrix, partitions=7), b, method=method) for w in (ws, three)
    )
    assert residual(matrix, b, here) <= 1e-8
    np.testing.assert_array_equal(here.x.to_numpy(), there.x.to_numpy())
