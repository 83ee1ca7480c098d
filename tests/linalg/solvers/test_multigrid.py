"""Errors are held against direct solves, and iterations against what multigrid should need."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from skfem.models.elasticity import linear_elasticity

import hama_ops as hama
from hama_ops.linalg import ordering
from tests.linalg.solvers import models
from tests.linalg.solvers.systems import error, failed, floating, line, noise, plate, residual
from tests.support import restarting


def springs(rows, columns, stiffness, size, ground=0.0):
    links = sp.csr_array((stiffness, (rows, columns)), (size, size))
    links = links + links.T
    return sp.csr_array(sp.diags_array(links.sum(axis=1) + ground) - links)


def inclusions(side):
    """Stiff squares in a soft plate."""
    links = sp.triu(plate(side), 1).tocoo()
    stiff = (np.indices((side, side)) // 7 % 2).prod(axis=0).ravel()
    ground = 1.0 * (np.arange(side * side) < side)
    return springs(
        links.row, links.col, 1e6 ** (stiff[links.row] * stiff[links.col]), side**2, ground
    )


def network(size):
    """With hubs."""
    random = np.random.default_rng(0)
    ends = random.integers(size, size=4 * size), (size * random.random(4 * size) ** 3).astype(int)
    return springs(*ends, np.ones(4 * size), size, 1e-3)


def upwind(side, wind):
    behind = sp.eye_array(side) - sp.eye_array(side, k=-1)
    return sp.csr_array(plate(side) + wind * sp.kronsum(behind, 0.5 * behind.T))


def shuffled(matrix, block=1):
    nodes = np.random.default_rng(3).permutation(matrix.shape[0] // block)
    order = (block * nodes[:, None] + np.arange(block)).ravel()
    return sp.csr_array(matrix[order][:, order]), order


KINDS = {
    "plate": (lambda: plate(60), 13),
    "negative": (lambda: -plate(60), 14),
    "negative and held": (
        lambda: sp.csr_array(sp.diags_array(1e9 * (np.arange(3600) < 60)) - plate(60)),
        30,
    ),
    "jumps": (lambda: inclusions(60), 25),
    "anisotropy": (lambda: sp.kronsum(line(60), 1e-4 * line(60), format="csr"), 16),
    "convection": (lambda: upwind(60, 1), 15),
    "gale": (lambda: upwind(60, 1000), 15),
    "network": (lambda: network(3000), 15),
    "diagonal": (lambda: sp.diags_array(1 + noise(2000) ** 2, format="csr"), 2),
    "no modes": (lambda: models.beam(12)[0], 90),
}


@pytest.mark.parametrize("kind", KINDS)
def test_few_iterations_give_the_direct_solution(ws, kind):
    make, most = KINDS[kind]
    matrix = make()
    b = noise(matrix.shape[0])
    solution = hama.solve(ws.matrix(matrix, partitions=3), b, preconditioner="amg", rtol=1e-7)
    assert (solution.preconditioner, "failed" in solution.why) == ("amg", False)
    assert solution.iterations <= most
    assert error(matrix, b, solution) < 1e-5


@pytest.mark.parametrize("method", ["cg", "minres", "gmres", "bicgstab"])
@pytest.mark.parametrize("width", [2, 5])
def test_every_method_takes_it_for_many_right_hand_sides(ws, method, width):
    matrix, b = plate(40), noise(1600, width)
    solution = hama.solve(ws.matrix(matrix, partitions=2), b, method=method, preconditioner="amg")
    assert solution.iterations <= 14
    assert error(matrix, b, solution) < 1e-6


def test_iterations_hardly_grow_with_partitions_or_size(ws):
    counts = [
        hama.solve(
            ws.poisson((side, side), partitions=count), noise(side**2), preconditioner="amg"
        ).iterations
        for side, count in ((100, 1), (100, 64), (500, 4))
    ]
    assert max(counts) <= 1.5 * counts[0]


@pytest.mark.parametrize("mixed_up", [False, True])
def test_rigid_motions_speed_a_beam_up(ws, mixed_up):
    matrix, b, _ = models.beam(16)
    modes, order = models.beam_motions(16), slice(None)
    if mixed_up:
        matrix, order = shuffled(matrix, 2)
    A = ws.matrix(matrix, partitions=3)
    assert hama.amg(A).block_size == 2
    solution = hama.solve(A, b[order], preconditioner="amg", near_nullspace=modes[order])
    assert solution.iterations <= 25 < hama.solve(A, b[order], preconditioner="amg").iterations
    assert error(matrix, b[order], solution) < 1e-6


def test_any_cluster_gives_the_same_bits(ws, three, monkeypatch):
    matrix, b = shuffled(upwind(90, 0.05))[0], noise(8100)
    with restarting():
        here = hama.solve(ws.matrix(matrix, partitions=7), b, preconditioner="amg")
    there = hama.solve(three.matrix(matrix, partitions=7), b, preconditioner="amg")
    assert here.history == there.history
    np.testing.assert_array_equal(here.x.to_numpy(), there.x.to_numpy())
    assert error(matrix, b, there) < 1e-6


def test_thin_partitions_merge(ws):
    A = ws.poisson((40, 40, 40), partitions=32)
    assert hama.amg(A).levels[1].partitions <= 16
    assert hama.solve(A, noise(64_000), preconditioner="amg").iterations <= 14


def test_levels_move_to_fewer_partitions_and_are_explained(ws):
    A = ws.poisson((400, 400), partitions=8)
    levels = hama.amg(A).levels
    assert (levels[0].rows, levels[0].entries, levels[0].partitions) == (160_000, A.nnz, 8)
    assert 1 < levels[1].partitions < 8
    assert (levels[-1].partitions, levels[-1].ghosts) == (1, 0)
    plan = str(hama.explain(lambda: hama.solve(A, np.ones(160_000))))
    assert f"{levels[1].rows:,}" in plan
    assert "traffic of a cycle" in plan


def test_a_hierarchy_serves_other_values(ws):
    matrix, b = shuffled(plate(90))[0], noise(8100)
    made = hama.amg(ws.matrix(matrix, partitions=3))
    later = sp.csr_array(matrix + sp.diags_array(0.3 * (np.arange(8100) % 3 == 0)))
    A = ws.matrix(later, partitions=3)
    stale, fresh = (hama.solve(A, b, preconditioner=M) for M in (made, made.update(A)))
    assert fresh.iterations <= 12 < stale.iterations
    assert max(error(later, b, stale), error(later, b, fresh)) < 1e-6
    with pytest.raises(hama.InputError, match="other rows or partitions"):
        made.update(ws.matrix(later, partitions=2))


def test_a_floating_plate_is_solved_if_its_load_balances(ws):
    matrix, b = floating(60), noise(3600)
    A = ws.matrix(matrix, partitions=3)
    solution = hama.solve(A, b - b.mean(), preconditioner="amg")
    assert solution.iterations <= 16
    assert residual(matrix, b - b.mean(), solution) <= 1e-8
    for share in (1, 1e-5):
        result = failed(A, b - b.mean() + share, match="do not balance", preconditioner="amg")
        assert result.reason == "singular"
    assert failed(A, b - b.mean() + 1e-6, match="do not balance").reason == "singular"


def test_a_free_body_needs_no_more_than_a_held_one(ws):
    mesh = skfem.MeshTet.init_tensor(np.linspace(0, 4, 17), *[np.linspace(0, 1, 6)] * 2)
    matrix = linear_elasticity().assemble(
        skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTetP1()))
    )
    motions = [np.tile(axis, mesh.nvertices) for axis in np.eye(3)]
    motions = np.transpose(motions + [np.cross(axis, mesh.p.T).ravel() for axis in np.eye(3)])
    x = noise(len(motions))
    x -= motions @ np.linalg.lstsq(motions, x)[0]
    A = ws.matrix(matrix, partitions=3)
    solution = hama.solve(A, matrix @ x, nullspace=motions, method="cg", preconditioner="amg")
    assert solution.iterations <= 25
    np.testing.assert_allclose(solution.x.to_numpy(), x, atol=1e-5)


@given(size=st.integers(1, 40), seed=st.integers(0, 999))
def test_a_search_places_every_node_once_whichever_way_links_point(size, seed):
    links = sp.random_array((size, size), density=1 / size, rng=seed, format="csr")
    places, _ = ordering._search(links.indptr.astype("u4"), links.indices.astype("u4"))
    assert sorted(places) == list(range(size))


@pytest.mark.parametrize("viscosity", [1e-9, 1, 1e9])
def test_a_field_split_solves_a_saddle_point(ws, viscosity):
    matrix, b, fields = models.stokes(14, viscosity)
    A = ws.matrix(matrix, partitions=2)
    expected = spl.spsolve(models.stokes(14)[0].tocsc(), models.stokes(14)[1])
    mass = sp.eye_array(np.count_nonzero(fields == 2)) / (14**2 * viscosity)
    slow = hama.solve(A, b, method="minres", preconditioner="jacobi").iterations
    for M in ("fieldsplit", hama.fieldsplit(A, schur=mass)):
        solution = hama.solve(A, b, preconditioner=M)
        assert (solution.method, solution.preconditioner) == ("minres", "fieldsplit")
        assert solution.iterations < slow / 2
        x = solution.x.to_numpy() / np.where(fields == 2, viscosity, 1)
        np.testing.assert_allclose(x, expected, atol=1e-5)


@pytest.mark.parametrize("by_cells", [False, True])
def test_a_mesh_in_any_order_is_reordered(ws, monkeypatch, by_cells):
    if by_cells:
        monkeypatch.setattr(ordering, "SEARCHED_LINKS", 50_000)
    matrix = shuffled(sp.block_diag([plate(110), plate(3), sp.eye_array(5)], "csr"))[0]
    b, guess = noise(matrix.shape[0], 2), np.ones((matrix.shape[0], 2))
    A = ws.matrix(matrix, partitions=4)
    assert hama.amg(A).levels[0].ghosts < matrix.shape[0] / 2  # as given, 4 times the rows
    assert error(matrix, b, hama.solve(A, b, x0=guess, preconditioner="amg")) < 1e-6


def test_a_reordered_mesh_sends_about_as_little_as_a_banded_one(three, steady):
    def bytes_a_step(matrix):
        A = three.matrix(matrix, partitions=7)
        failed(A, noise(40_000), preconditioner="jacobi", max_iterations=1)
        with three.job("solve") as job:
            failed(A, -noise(40_000), preconditioner="jacobi", max_iterations=100)
        return job.report.bytes_moved

    assert bytes_a_step(shuffled(plate(200))[0]) < 2 * bytes_a_step(plate(200))


@pytest.mark.parametrize(
    ("make", "chosen", "words"),
    [
        (lambda: plate(300), ("cg", "amg"), "would cost more than multigrid"),
        (lambda: plate(300) + sp.eye_array(90_000), ("cg", "jacobi"), "positive diagonal"),
        (lambda: network(20_000), ("cg", "jacobi"), "positive diagonal"),
        (lambda: line(2000), ("sparse-lu", None), "would cost more than sparse LU"),
        (lambda: inclusions(50), ("sparse-lu", None), "was left after"),
    ],
)
def test_auto_chooses_by_cost(ws, make, chosen, words):
    matrix = sp.csr_array(make())
    b = matrix @ noise(matrix.shape[0]) + 1e-3
    solution = hama.solve(ws.matrix(matrix), b)
    assert (solution.method, solution.preconditioner) == chosen
    assert words in solution.why
    assert residual(matrix, b, solution) <= 1e-8


@settings(max_examples=20)
@given(
    size=st.integers(1, 900),
    partitions=st.integers(1, 9),
    block=st.sampled_from([1, 1, 2]),
    wind=st.sampled_from([0, 0.5]),
    seed=st.integers(0, 99),
)
def test_random_networks(ws, size, partitions, block, wind, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(size, size=2 * size)
    columns = np.minimum(rows + random.integers(1, 9, len(rows)), size - 1)
    matrix = springs(rows, columns, 10 ** random.uniform(-2, 2, len(rows)), size, 1e-2)
    matrix = matrix + wind * (sp.eye_array(size) - sp.eye_array(size, k=-1))
    matrix = sp.csr_array(sp.kron(matrix, np.eye(block) + 0.3))
    A, b = ws.matrix(matrix, partitions=partitions), noise(size * block)
    solution = hama.solve(A, b, preconditioner=hama.amg(A, block_size=block), max_iterations=200)
    assert "failed" not in solution.why
    assert error(matrix, b, solution) < 1e-4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"near_nullspace": np.ones(5)}, "near_nullspace is a vector of 5"),
        ({"near_nullspace": np.full(16, np.nan)}, "near_nullspace holds NaN"),
        ({"near_nullspace": np.ones((16, 40))}, "from 1 to 32 real columns"),
        ({"block_size": 3}, "does not divide"),
    ],
)
def test_bad_settings_are_named(ws, settings, message):
    with pytest.raises(hama.InputError, match=message):
        hama.amg(ws.matrix(plate(4)), **settings)
