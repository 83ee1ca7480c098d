import json

import numpy as np
import pytest
import scipy.io

from tests.linalg.solvers.systems import noise, plate

PNG = b"\x89PNG"


@pytest.fixture
def files(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", plate(8, wind=0.2))
    np.save(tmp_path / "b.npy", noise(64, 2))
    return tmp_path / "a.mtx", tmp_path / "b.npy", "-o", tmp_path / "x.npy"


def test_the_summary_has_the_method_and_why(cli, files, tmp_path):
    settings = "--preconditioner", "block-jacobi", "--plot", tmp_path / "p.png", "--json"
    status, out, _ = cli("solve", *files, *settings)
    summary = json.loads(out)
    assert status == 0
    assert (summary["method"], summary["preconditioner"]) == ("bicgstab", "block-jacobi")
    assert summary["why"] == "A is sparse and not symmetric"
    np.testing.assert_allclose(plate(8, wind=0.2) @ np.load(files[-1]), noise(64, 2), atol=1e-7)
    assert (tmp_path / "p.png").read_bytes().startswith(PNG)


def test_a_failure_is_drawn_and_writes_no_answer(cli, files, tmp_path):
    settings = "--method", "gmres", "--restart", 2, "--max-iterations", 5
    status, _, error = cli("solve", *files, *settings, "--plot", tmp_path / "p.png")
    assert status == 3
    assert error.startswith("hama: gmres stopped after 5 iterations")
    assert error.count("\n") == 1
    assert (tmp_path / "p.png").read_bytes().startswith(PNG)
    assert not files[-1].exists()


def test_a_plot_that_cannot_be_made_is_refused_first(cli, files, tmp_path):
    status, _, error = cli("solve", *files, "--plot", tmp_path / "p.txt")
    assert status == 2
    assert "cannot draw" in error
    assert not files[-1].exists()


@pytest.mark.parametrize(
    ("name", "sides"), [("b.csv", [2, 8]), ("b.csv", [[2, 4], [8, 4]]), ("b.npy", [2, 8])]
)
def test_each_file_takes_the_options_that_apply_to_it(cli, tmp_path, name, sides):
    (a := tmp_path / "a.csv").write_text("A\nrow,column,value\n1,1,2\n2,2,4\n")
    np.save(tmp_path / "b.npy", sides)
    np.savetxt(tmp_path / "b.csv", sides, "%d", ",")
    assert cli("solve", a, tmp_path / name, "--base", 1, "-o", tmp_path / "x.npy")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), np.linalg.solve(np.diag([2, 4]), sides))


def test_an_option_that_applies_to_no_file_is_refused(cli, files):
    status, _, error = cli("solve", *files, "--base", 1)
    assert (status, "the base option does not apply" in error) == (2, True)
