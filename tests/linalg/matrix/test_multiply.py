import dask.array as da
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.engines.explain import traffic_bytes
from hama_ops.engines.vertex import ancestry
from hama_ops.linalg.matrix import gustavson, plans
from tests.linalg.matrix.support import check, operands, sample, sides, wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
METHODS = ["block", "iterative"]
FORMS = [np.array, sp.csr_array]
PAIRINGS = [(left, right) for left in FORMS for right in FORMS]
methods = pytest.mark.parametrize("method", METHODS)
pairings = pytest.mark.parametrize(("left_form", "right_form"), PAIRINGS)


def product(a, b):
    return wide(a) @ wide(b) if np.result_type(a, b).kind in "biu" else a @ b


@settings(max_examples=80)
@given(st.data(), sides, st.sampled_from([*METHODS, "auto"]))
def test_any_product_is_numpys(ws, data, inner, method):
    left, a = data.draw(operands(ws, data.draw(st.tuples(sides, st.just(inner)))))
    right, b = data.draw(operands(ws, data.draw(st.tuples(st.just(inner), sides))))
    result = hama.multiply(left, right, method)
    assert result.sparse == (left.sparse and right.sparse)
    check(result, product(a, b))


STEPS = [
    lambda x, y: x + y,
    lambda x, y: y - x,
    lambda x, y: x * y,
    lambda x, y: x @ y,
    lambda x, y: y @ x.T,
    lambda x, y: -2 * x,
    lambda x, y: x[::-1] - x,
    lambda x, y: x[:, 1:] @ y[:-1],
    lambda x, y: x * y.sum(axis=0),
]


@given(st.data(), sides, st.lists(st.sampled_from(STEPS), min_size=2, max_size=4))
def test_any_expression_is_numpys(ws, data, side, steps):
    squares = operands(ws, (side, side), st.sampled_from(["int64", "float64", "complex128"]))
    result, expected = data.draw(squares)
    for step in steps:
        matrix, array = data.draw(squares)
        result, expected = step(result, matrix), step(expected, array)
    check(result, expected)
    assert result.nnz >= np.count_nonzero(expected)


@methods
@pytest.mark.parametrize("form", FORMS)
def test_vectors_on_either_side(ws, form, method):
    array, x, y = sample((5, 7)), sample((7,)), sample((5,))
    matrix = ws.matrix(form(array), 3)
    check(hama.multiply(matrix, ws.matrix(x, 2), method), array @ x)
    check(hama.multiply(y, matrix, method), y @ array)
    assert hama.multiply(ws.matrix(x, 2), x, method) == x @ x


def test_foreign_operands_on_either_side(ws):
    array = sample((4, 4))
    matrix = ws.matrix(array.T, 3)
    for form in (np.array, sp.csr_array, sp.coo_matrix, np.ndarray.tolist, da.from_array):
        check(form(array) @ matrix, array @ array.T)
        check(matrix @ form(array), array.T @ array)


@methods
@pairings
@pytest.mark.parametrize("density", [0.1, 0.95])
def test_infinity_and_nan_are_those_of_scipy(ws, left_form, right_form, method, density):
    a, b = sample((90, 80), density=density), sample((80, 70), density=density, seed=1)
    a[:45, :40] = b[40:, 35:] = 0  # empty blocks, which face the other's infinities
    a[50, 60], a[70, 3], b[2, 5], b[7, 60] = np.inf, np.nan, -np.inf, np.nan
    a, b = left_form(a), right_form(b)
    check(hama.multiply(ws.matrix(a, (45, 40)), ws.matrix(b, (40, 35)), method), a @ b)


def test_a_band_meets_the_zeros_of_a_dense_matrix(ws):
    a = sp.diags_array([np.inf] * 8).tocsr()
    check(ws.matrix(a, partitions=4) @ np.zeros((8, 2)), a @ np.zeros((8, 2)))


@methods
@pairings
def test_integer_products_are_exact_or_refused(ws, left_form, right_form, method):
    def times(a, b, block_size=1):
        left, right = ws.matrix(left_form(a), block_size), ws.matrix(right_form(b))
        return hama.multiply(left, right, method).to_numpy().tolist()

    row = np.int32([[50000, 50000]])
    assert times(row, row.T) == [[5_000_000_000]]
    assert times(np.array([[2**53 + 1, 3]]), np.array([[5], [1]]), 2) == [[5 * 2**53 + 8]]
    assert times(np.uint64([[2**32]]), np.uint64([[2**32 - 1]])) == [[2**64 - 2**32]]
    for a, b in [([[2**32]], [[2**32]]), ([[2**62, 2**62]], [[1], [1]])]:
        with pytest.raises(hama.InputError, match="overflow"):
            times(np.array(a), np.array(b))


@methods
@pairings
def test_any_cluster_gives_the_same_bits(ws, three, left_form, right_form, method):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(61, 61)) * (random.random((61, 61)) < 0.2) for _ in range(2))
    here, there = (
        hama.multiply(
            w.matrix(left_form(a), partitions=7), w.matrix(right_form(b), 33).T, method
        ).to_numpy()
        for w in (ws, three)
    )
    np.testing.assert_array_equal(here, there)
    np.testing.assert_allclose(here, a @ b.T, atol=1e-13)


@methods
def test_operands_past_one_vertex_are_summed_in_runs(ws, monkeypatch, method):
    monkeypatch.setattr(plans, "RUN_BYTES", 300)
    array = sample((12, 12))
    matrix = ws.matrix(sp.csr_array(array), partitions=6)
    result = hama.multiply(matrix, matrix, method)
    assert "\nsum " in result.explain()
    check(result, array @ array)


@given(st.integers(1, 60), st.sampled_from([1, 64, 65, 5000, 10**6]), st.integers(0, 99))
def test_the_compiled_kernel_is_scipys_product(inner, width, seed):
    random = np.random.default_rng(seed)
    left = sp.csr_array(sample((30, inner), density=0.3, seed=seed))
    where = random.integers(inner, size=900), random.integers(width, size=900)
    right = sp.csr_array((random.choice([-1.0, 1, np.inf], 900, p=[0.5, 0.49, 0.01]), where))
    right.resize(inner, width)
    check_kernel(left, right)


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=40), st.integers(0, 99))
def test_rows_that_repeat_the_row_before_at_any_distance(moves, seed):
    random = np.random.default_rng(seed)
    columns = 90 + np.cumsum(moves)[:, None] + [0, 1, 7]
    columns[random.random(columns.shape) < 0.05] += 2  # as many terms, but another pattern
    rows = np.arange(columns.size) // 3
    values = random.choice([-1.0, 1], columns.size)
    left = sp.csr_array((values, (rows, columns.ravel())), shape=(len(moves), 200))
    diagonals = random.choice([-1.0, 1, 0], (3, 200), p=[0.49, 0.49, 0.02])  # with a few gaps
    right = sp.diags_array(diagonals, offsets=[0, 1, 70], shape=(200, 270))
    check_kernel(left, right.tocsr())


def check_kernel(left, right):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gustavson, "SMALL", 0)
        patch.setattr(gustavson, "FIRST_ROOM", 10)
        ours = gustavson.sparse_product(left, right)
    expected = (left @ right).sorted_indices()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name))


def test_a_band_sends_little_between_workers(three):
    def traffic(matrix):
        graph = ancestry(matrix.grid.blocks.values())
        return traffic_bytes(graph, three.context.cluster.workers())

    made = three.poisson((300, 10), partitions=6)
    expected = made.to_scipy()
    made.save("band")
    computed = (2 * made - made.T).persist()
    for band in (made, three.matrix(expected, partitions=6), three.load("band"), computed):
        assert 0 < traffic(band @ band) < 0.1 * expected.data.nbytes
        check(band @ band @ band, expected @ expected @ expected)
    lazy = three.poisson((3000, 10), partitions=60)  # its transpose is known to within a panel
    assert traffic(lazy.T @ lazy) < 0.3 * lazy.to_scipy().data.nbytes


@pytest.mark.parametrize(
    "name", ["systems/bcsstk13", "systems/west0067", "mtx/ss_young1c", "mtx/ss_ash219"]
)
def test_real_files(split, data, name):
    ws, partitions = split
    matrix = ws.read_matrix(data / f"{name}.mtx", partitions=partitions)
    expected = sp.csr_array(scipy.io.mmread(data / f"{name}.mtx"))
    error = (matrix @ matrix.T).to_scipy() - expected @ expected.T
    assert (abs(error) > 1e-14 * (abs(expected) @ abs(expected.T))).nnz == 0


def test_explain_names_the_method_and_runs_nothing(ws):
    huge = ws.random((10**8, 10**8), 1e-8, partitions=4)
    assert "iterative method: collect, multiply by sparse rows" in (huge @ huge).explain()
    full = ws.random((500, 500), 0.3)
    assert "block method: collect, multiply by BLAS" in (full @ full).explain()


def test_bad_products_are_named(ws):
    matrix = ws.matrix(np.ones((2, 3)))
    with pytest.raises(hama.InputError, match="2 x 3 by 2 x 3, because 3 is not 2"):
        matrix @ matrix
    with pytest.raises(hama.InputError, match="auto, block or iterative"):
        hama.multiply(matrix, matrix.T, "fast")


def arrow(n):
    """A diagonal with one dense row and column. Its square is full."""
    matrix = sp.lil_array(sp.eye_array(n))
    matrix[0, :] = matrix[:, 0] = 1
    return matrix.tocsr()


def test_a_product_that_fills_in_is_priced_as_it_is_and_split(ws):
    A = ws.matrix(arrow(10_000))
    sizes = [vertex.nbytes for vertex in (A @ A).grid.blocks.values()]
    assert sum(sizes) == pytest.approx(12 * 10_000**2, rel=0.01)
    assert max(sizes) < plans.RUN_BYTES


@methods
@pytest.mark.parametrize("blocks", [{}, {"block_size": (700, 900)}])
def test_a_split_product_is_scipys(ws, monkeypatch, method, blocks):
    monkeypatch.setattr(plans, "RUN_BYTES", 8 << 20)
    a = arrow(1500)[::-1]
    square = hama.multiply(ws.matrix(a, **blocks), ws.matrix(a.T, partitions=3), method)
    assert square.grid.layout.counts[0] > 3
    assert (square.to_scipy() != a @ a.T).nnz == 0


@pytest.mark.parametrize("declared", [sp.csr_array((0, 0)), np.zeros((0, 0))])
def test_sparse_dask_chunks_are_priced_as_they_are(ws, declared):
    def chunk(block_id):
        return sp.eye_array(10**6, format="csr") * (block_id[0] == block_id[1])

    identity = ws.matrix(da.map_blocks(chunk, chunks=((10**6,) * 2,) * 2, meta=declared))
    assert (identity.sparse, identity.trace()) == (True, 2 * 10**6)


def test_fill_that_was_not_foreseen_is_refused_before_it_takes_the_memory(ws, monkeypatch):
    monkeypatch.setattr(ws.context, "room", 2e7)
    A = ws.matrix(arrow(10_000))
    with pytest.raises(hama.InputError, match=r"fills in to more than the 19 MiB.*persist"):
        (A.T @ (2 * A)).persist()


@pytest.mark.parametrize(
    ("density", "dtype", "cut"),
    [
        (0.1, "float32", {"partitions": 7}),
        (0.1, "bool", {"partitions": 7}),
        (0.6, "float64", {"partitions": 7}),
        (None, "int8", {"partitions": 7}),
        (None, "float64", {"block_size": (150, 70)}),
    ],
)
def test_a_product_with_the_own_transpose_forms_one_triangle(three, density, dtype, cut):
    a = sample((400, 140), dtype, density or 0.9)
    A = three.matrix(sp.csr_array(a) if density else a, **cut)
    assert "Gram" in (A.T @ A).explain()
    assert "cut" not in (A.T @ A).explain()
    check(A.T @ A, wide(a).T @ wide(a))
    check(A.T @ a[:, :3], wide(a).T @ wide(a[:, :3]))
    check(A @ A.T, wide(a) @ wide(a).T)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_gram_matrix_is_exact_and_spreads_infinity_as_any_product(ws, form):
    a = sample((40, 3), "int64") * (2**27 + 1)
    A = ws.matrix(form(a), partitions=2)
    check(A.T @ A, a.T @ a)
    large = 16 * A
    with pytest.raises(OverflowError):
        (large.T @ large).persist()
    a = np.where(a == a.max(), np.inf, a // 2**27)
    A = ws.matrix(form(a), partitions=2)
    with np.errstate(invalid="ignore"):
        check(A.T @ A, form(a).T @ form(a))
