import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

from tests.linalg.support import line, line_values, sample


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a command that must succeed, beside line.mtx and tall.npy, and gives its summary."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAMA_STORE", str(tmp_path / "store"))
    scipy.io.mmwrite("line.mtx", line(100))
    np.save("tall.npy", sample(0, (30, 4)))

    def succeed(command):
        status, output, errors = cli(*command.split(), "--json")
        assert status == 0, errors
        return json.loads(output)

    return succeed


def is_png(name):
    return Path(name).read_bytes().startswith(b"\x89PNG")


def test_eigen_of_a_stored_matrix_shows_in_info(run, cli):
    run("import line.mtx string")
    summary = run("eigen hama://string -k 3 -o x.npy --values-output w.npy --plot w.png")
    assert_allclose(summary["values"], line_values(100)[:-4:-1])
    assert_allclose(line(100) @ np.load("x.npy"), np.load("x.npy") * np.load("w.npy"), atol=1e-7)
    assert is_png("w.png")
    shown = cli("info", "string")[1]
    assert summary["stored"] in shown
    assert f"{line_values(100)[-1]:.6g}" in shown


def test_a_failure_is_drawn_and_writes_no_result(run, cli):
    command = "eigen line.mtx --max-iterations 1 -o x.npy --plot-convergence c.png"
    status, _, errors = cli(*command.split())
    assert (status, "iteration limit" in errors) == (3, True)
    assert is_png("c.png")
    assert not Path("x.npy").exists()


def test_svd(run):
    summary = run("svd tall.npy -o u.npy --v-output v.npy --plot s.png")
    assert_allclose(np.load("u.npy") * summary["values"] @ np.load("v.npy").T, np.load("tall.npy"))
    assert is_png("s.png")


def test_qr(run):
    run("qr tall.npy -o q.npy --r-output hama://r")
    run("export r r.npy")
    assert_allclose(np.load("q.npy") @ np.load("r.npy"), np.load("tall.npy"))


def test_inv(run):
    run("inv line.mtx -o inverse.npy")
    assert_allclose(line(100) @ np.load("inverse.npy"), np.eye(100), atol=1e-11)


def test_det(run):
    assert run("det line.mtx")["determinant"] == pytest.approx(101)
    np.save("large.npy", np.diag([-2.5e300, 1e300, 1e300]))
    assert run("det large.npy")["determinant"] == "-2.50000000e+900"


def test_sparsity(run):
    assert run("sparsity line.mtx --plot a.png")["non_zeros"] == 298
    assert is_png("a.png")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eigen missing.mtx --plot a.gif", ".png"),
        ("svd missing.mtx --v-output a.npy --values-output a.npy", "the same place"),
        ("eigen missing.mtx --plot a.png --plot-convergence ./a.png", "the same place"),
    ],
)
def test_bad_targets_are_refused_before_reading(run, cli, command, message):
    status, _, errors = cli(*command.split())
    assert (status, message in errors) == (2, True)


def test_a_file_of_one_column_is_a_matrix_where_one_is_needed(run):
    Path("one.csv").write_text("4\n")
    Path("column.csv").write_text("3\n4\n")
    assert run("eigen one.csv")["values"] == [4]
    assert run("solve one.csv one.csv")["first"] == [1]
    assert run("svd column.csv")["values"] == pytest.approx([5])


def test_an_empty_matrix_has_no_values(run, cli):
    np.save("empty.npy", np.zeros((0, 0)))
    status, _, errors = cli("eigen", "empty.npy")
    assert status == 2
    assert "has no entries" in errors


@pytest.mark.parametrize("fixed", ["0\n99\n", "0.0,-1\n", "1\n" + "0\n" * 98 + "1\n"])
def test_solve_with_fixed_unknowns_from_any_list(run, fixed):
    Path("fixed.csv").write_text(fixed)
    Path("ends.csv").write_text("1\n100\n")
    np.save("zero.npy", np.zeros(100))
    run("solve line.mtx zero.npy --fixed fixed.csv --values ends.csv -o x.npy")
    assert_allclose(np.load("x.npy"), np.arange(1, 101), rtol=1e-6)
    run("solve line.mtx zero.npy --fixed fixed.csv --values -2.5 -o x.npy")
    assert_allclose(np.load("x.npy"), -2.5, rtol=1e-6)


def test_solve_counts_every_input_in_the_lineage(run, cli):
    ring = line(100).toarray() - np.eye(100, k=99) - np.eye(100, k=-99)
    wave = np.cos(2 * np.pi * np.arange(100) / 100)
    for name, array in (("ring", ring), ("b", ring @ wave), ("ones", np.ones(100))):
        np.save(f"{name}.npy", array)
    run("import ones.npy constant")
    summary = run(
        "solve ring.npy b.npy --nullspace hama://constant --near-nullspace ones.npy --atol 1e-12 "
        "--method cg --preconditioner amg -o hama://x"
    )
    run("export x x.npy")
    assert_allclose(np.load("x.npy"), wave, atol=1e-6)
    shown = cli("info", "x")[1]
    assert (summary["preconditioner"], "constant@1" in shown, "ones.npy" in shown) == ("amg", 1, 1)


def test_eigen_with_all_its_inputs(run):
    np.save("masses.npy", np.full(100, 2))
    np.save("ends.npy", [0, 99])
    common = "eigen line.mtx -k 2 --mass masses.npy --fixed ends.npy"
    assert_allclose(run(f"{common} --sigma 1 -o x.npy")["values"], line_values(98)[48:50] / 2)
    summary = run(
        f"{common} --which smallest --x0 x.npy --near-nullspace masses.npy --preconditioner amg"
    )
    assert_allclose(summary["values"], line_values(98)[:2] / 2)
    assert summary["preconditioners"] == ["amg"]


def test_eigs_and_expm(run):
    np.save("chain.npy", [[0.9, 0.1], [0.5, 0.5]])
    summary = run("eigs chain.npy --left -o x.npy --values-output w.npy")
    assert_allclose([summary["values"]["real"], np.load("w.npy")], [[1, 0.4]] * 2)
    assert_allclose(np.load("x.npy")[:, 0], np.array([5, 1]) / 26**0.5)
    assert len(run("eigs chain.npy")["first"]) == 2
    np.save("ones.npy", np.ones(2))
    assert_allclose(run("expm chain.npy ones.npy -t -2")["first"], np.exp([-2, -2]))
