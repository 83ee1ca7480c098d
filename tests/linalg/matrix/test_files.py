"""Matrices through the store and through files, and their labels."""

import json

import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.matrix.support import check, operands, sample


@given(st.data())
def test_save_and_load(ws, data):
    matrix, array = data.draw(operands(ws))
    matrix.T.save("round-trip")
    loaded = ws.load("round-trip")
    assert (loaded.sparse, loaded.grid.layout) == (matrix.sparse, matrix.T.grid.layout)
    check(loaded, array.T)


@pytest.mark.parametrize("ending", ["mtx", "npy", "npz", "csv", "parquet"])
def test_write_and_read(split, tmp_path, ending):
    ws, partitions = split
    array, path = sample((9, 5)) / 7, tmp_path / f"a.{ending}"
    array[-3:] = 0
    for given_array in (array, sp.csr_array(array), array[:, 0]):
        ws.matrix(given_array, 2, partitions).write(path)
        has_vectors = ending != "mtx"
        shape = given_array.shape if has_vectors else (9, -1)
        check(ws.read_matrix(path, 4), given_array.reshape(shape))


def test_scipy_reads_what_we_write_and_no_integer_loses_a_digit(ws, tmp_path):
    array = np.array([[3000000000, 0], [0, 9007199254740993]])
    scipy.io.mmwrite(tmp_path / "a.mtx", sp.coo_array(array))
    ws.read_matrix(tmp_path / "a.mtx").write(tmp_path / "a.npz")
    assert sp.load_npz(tmp_path / "a.npz").toarray().tolist() == array.tolist()


def labels_of(matrix):
    return [None if side is None else side.to_pylist() for side in matrix.labels]


def frame(matrix):
    rows, columns = labels_of(matrix)
    return pd.DataFrame(matrix.to_numpy(), rows, columns).sort_index().sort_index(axis=1)


@pytest.fixture
def read(ws, tmp_path):
    def read(lines):
        (tmp_path / "in.csv").write_text(lines.replace(" / ", "\n") + "\n")
        return ws.read_matrix(tmp_path / "in.csv")

    return read


def test_a_table_of_labelled_entries_in_many_pieces(split, tmp_path):
    ws, partitions = split
    random = np.random.default_rng(0)
    users, items = [f"é{n}" for n in range(20)], ["007", "7", "a,b", "<b>", "NA"]
    columns = {"row": random.choice(users, 90), "column": random.choice(items, 90)}
    table = pd.DataFrame({**columns, "value": random.integers(1, 9, 90)})
    for start in range(0, 90, 30):
        table[start : start + 30].to_csv(tmp_path / f"part-{start:02}.csv", index=False)
    expected = table.pivot_table("value", "row", "column", "sum", fill_value=0)

    matrix = ws.read_matrix(tmp_path / "part-*.csv", partitions=partitions)
    assert labels_of(matrix) == [list(table[side].unique()) for side in columns]
    assert frame(matrix).equals(expected)
    assert matrix.save("ratings").meta["entries"] == np.count_nonzero(expected)
    (ws.load("ratings").T @ matrix).write(tmp_path / "gram.parquet")
    assert frame(ws.read_matrix(tmp_path / "gram.parquet")).equals(expected.T @ expected)


def test_equal_sets_of_labels_share_one_order(read):
    matrix = read("row,column,value / b,a,1 / a,a,2 / b,b,3")
    assert labels_of(matrix) == [["b", "a"], ["b", "a"]]
    check(matrix, np.array([[3, 1], [0, 2]]))


def test_a_solution_is_written_with_its_labels(ws, read, tmp_path):
    matrix = read("row,column,value / top,x,2 / top,y,3 / low,y,1")
    hama.solve(matrix, read("id,load / low,1 / top,8")).x.write(tmp_path / "x.csv")
    solution = pd.read_csv(tmp_path / "x.csv", index_col=0)["value"]
    assert solution.to_dict() == pytest.approx({"x": 2.5, "y": 1})


def test_operands_are_aligned_by_label(read, tmp_path):
    left = read("id,a,b,c,d / a,1,2,3,4 / b,5,6,7,8 / c,0,1,0,2 / d,9,0,0,1").reblock(3)
    right = left[[2, 0, 3, 1]][:, ::-1].to_sparse()
    expected = frame(left)
    assert frame(left + right).equals(2 * expected)
    assert frame(right * left).equals(expected**2)
    assert frame(left @ right).equals(expected @ expected)
    assert frame(left.scale_rows(right.sum(axis=1))).equals(expected.mul(expected.sum(axis=1), 0))
    assert labels_of(right[0] @ left) == [list("abcd"), None]
    assert right.trace() == 8
    left.T[1:, :2].write(tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv", index_col=0).equals(expected.T.iloc[1:, :2])


def test_pandas_operands_bring_their_labels(ws):
    table = pd.DataFrame([[1, 2], [3, 4]], ["a", "b"], ["x", "y"])
    matrix, factors = ws.matrix(table), pd.Series({"b": 10, "a": 1})
    assert frame(table.iloc[::-1] + matrix).equals(2 * table)
    assert frame(matrix.scale_rows(factors)).equals(table.mul(factors, axis=0))
    assert labels_of(ws.matrix(table.reset_index(drop=True))) == [None, ["x", "y"]]


def test_other_labels_are_refused_until_reindexed(read):
    flights = read("from,to,value / a,b,2 / b,c,3")
    for operation in (lambda: flights @ flights, lambda: flights + flights.T, flights.trace):
        with pytest.raises(hama.InputError, match=r"'[ac]' is in only one operand.*reindex"):
            operation()
    square = flights.reindex(list("abc"), list("abc"))
    check(square @ square, np.array([[0, 0, 6], [0, 0, 0], [0, 0, 0]]))
    check(flights @ flights.with_labels(None, None), np.diag([4, 9]))


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a"], "1 labels for 2"), (["a", "a"], "differ"), ("ab", "of ids"), ([1.5, 2], "1.5")],
)
def test_bad_labels_are_named(ws, names, message):
    with pytest.raises(hama.InputError, match=message):
        ws.identity(2).with_labels(names)


def test_a_notebook_shows_the_corner_with_labels_as_text(ws):
    names = ["<script>", *map(str, range(19))]
    matrix = ws.matrix(np.arange(400).reshape(20, 20)).with_labels(names, names)
    page = matrix._repr_html_()
    assert page.count("<th>&lt;script&gt;</th>") == page.count("<td>&lt;script&gt;</td>") == 1
    assert "<td>147</td><td>…</td>" in page
    assert (2 * matrix)._repr_html_() == (
        "<p>Matrix 20 x 20 dense int64, labelled, 1 x 1 blocks, lazy</p>"
    )


def test_the_secrets_of_a_url_are_not_stored(ws):
    fsspec.filesystem("memory").pipe(url := "memory://me:secret@host/a.csv", b"1,2\n3,4\n")
    assert ws.read_matrix(url).lineage.inputs == ["memory://host/a.csv"]


def test_a_summary_leaves_out_the_secrets_of_its_output(cli, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    url = "memory://me:secret@host/out.npy"
    status, out, err = cli("multiply", tmp_path / "a.npy", tmp_path / "a.npy", "-o", url, "--json")
    assert (status, json.loads(out)["output"]) == (0, "memory://host/out.npy")
    assert "secret" not in out + err
    assert fsspec.filesystem("memory").exists(url)
