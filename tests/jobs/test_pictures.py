import sys

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from numpy.testing import assert_array_equal

import hama_ops as hama
from hama_ops.formats import plots
from hama_ops.linalg.matrix.sparsity import sparsity
from tests.linalg.support import cuts, sample, seeds


def binned(a, bins):
    counts = np.zeros([min(bins, side) for side in a.shape], int)
    rows, columns = np.nonzero(a)
    np.add.at(counts, (rows * len(counts) // len(a), columns * counts.shape[1] // a.shape[1]), 1)
    return counts


def ink(path):
    """Which pixels are blue."""
    image = imread(path)
    return image[..., 2] > image[..., 0] + 0.1


def test_bins_on_any_cluster(split):
    ws, partitions = split
    a = sample(0, (100, 70), density=0.1)
    counts = sparsity(ws.matrix(sp.csr_array(a), partitions=partitions), 16)
    assert_array_equal(counts, binned(a, 16))


@given(seeds, st.integers(1, 70), st.integers(1, 70), st.integers(1, 30), st.booleans(), cuts)
def test_bins_like_numpy(ws, seed, height, width, bins, sparse, cut):
    a = sample(seed, (height, width), density=0.05)
    A = ws.matrix(sp.csr_array(a) if sparse else a, **cut)
    assert_array_equal(sparsity(A, bins), binned(a, bins))


def test_stored_zeros_do_not_count(ws):
    a = sp.csr_array(([0.0, 1.0], ([0, 1], [0, 2**40 - 1])), shape=(2, 2**40))
    assert_array_equal(sparsity(ws.matrix(a), 2), [[0, 0], [0, 1]])


def test_row_0_is_drawn_at_the_top(tmp_path):
    plots.sparsity(tmp_path / "a.png", np.array([[0, 1], [0, 0]]), (2, 2), "")
    blue = ink(tmp_path / "a.png")
    row, column = np.argwhere(blue).mean(axis=0) / blue.shape
    assert row < 0.4 < 0.6 < column


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("history", [[1, 1e-3, 1e-9], [0.0], [1, np.inf, np.nan]])
def test_any_history_is_drawn(tmp_path, history):
    plots.convergence(tmp_path / "a.PNG", history, "title")
    assert ink(tmp_path / "a.PNG").any()


@pytest.mark.filterwarnings("error")
def test_a_title_stays_text(tmp_path):
    plots.spectrum(tmp_path / "a.svg", [1, 1e9], "$\\no{$ --> <script>\x1b 行列")
    drawing = (tmp_path / "a.svg").read_text()
    assert "no{$" in drawing
    assert "<script>" not in drawing
    assert "\x1b" not in drawing


def test_a_failed_drawing_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(figure, stream, **_):
        stream.write(b"half")
        raise OSError("disk full")

    (tmp_path / "a.png").write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    with pytest.raises(hama.InputError, match="disk full"):
        plots.spectrum(tmp_path / "a.png", [1], "")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(hama.InputError, match=r"\.png"):
        plots.check(tmp_path / "a.csv")
    with pytest.raises(hama.InputError, match="no folder"):
        plots.check(tmp_path / "missing" / "a.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(hama.InputError, match=r"pip install.*\[plot\]"):
        plots.check(tmp_path / "a.png")


def test_the_vibration_example(tmp_path, capsys):
    from examples import vibration

    vibration.main(tmp_path / "drum.png")
    values = [float(word) for word in capsys.readouterr().out.split()[1:]]
    # Of the L-shaped membrane itself (Fox, Henrici and Moler, 1967).
    assert values == pytest.approx([9.640, 15.197, 19.739, 29.521, 31.913, 41.475], rel=2e-3)
    assert (tmp_path / "drum.png").read_bytes().startswith(b"\x89PNG")
