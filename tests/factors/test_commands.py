import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

from tests.factors.support import line, line_values, sample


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
