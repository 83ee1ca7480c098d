import gzip
import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hama_ops.formats import open_matrix
from tests.formats.reading import labelled, matrix, refused

A = np.array([[1.5, 0, -3], [0, 5, 6.25], [7, 0, 0], [0.125, 11, 12]])
FRAME = pd.DataFrame(A, columns=["a", "b", "c"])


def saved(save, *arguments, **options):
    stream = io.BytesIO()
    save(stream, *arguments, **options)
    return stream.getvalue()


DENSE = {
    "savetxt": saved(np.savetxt, A, header="made by NumPy"),
    "aligned": saved(np.savetxt, A, fmt="%9g"),
    "plain": FRAME.to_csv(header=False, index=False),
    "header": FRAME.to_csv(index=False),
    "title": "Stiffness\n\n" + FRAME.to_csv(index=False, sep="\t"),
    "joined files": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "index": FRAME.to_csv(),
    "pandas defaults": pd.DataFrame(A).to_csv(),
    "european": FRAME.to_csv(index=False, sep=";", decimal=","),
    "parquet": FRAME.to_parquet(row_group_size=1),
    "npy": saved(np.save, A),
    "npy by column": saved(np.save, np.asfortranarray(A)),
    "npy big-endian": saved(np.save, A.astype(">f4")),
    "npy half": saved(np.save, A.astype(np.float16)),
    "npy gzip": gzip.compress(saved(np.save, A)),
    "npz": saved(np.savez_compressed, stiffness=A),
}


@pytest.mark.parametrize("name", DENSE)
def test_dense_files(ws, file, small_pieces, name):
    path = file(DENSE[name], "matrix")
    assert np.array_equal(matrix(path), A)
    assert matrix(path).dtype.isnative
    assert ws.read_matrix(path).labels == (None, None)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_npz(file, small_pieces, form):
    a = np.vstack([A * 0, A, A * 0, A * 1j, A * 0])
    assert np.array_equal(matrix(file(saved(sp.save_npz, sp.coo_array(a).asformat(form)))), a)


@pytest.mark.parametrize("shape", [(20,), (2, 20), (20, 2), (0, 3), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_npy_lines_longer_and_shorter_than_a_piece(file, small_pieces, shape, order):
    a = np.arange(np.prod(shape)).reshape(shape, order=order)
    assert np.array_equal(matrix(file(saved(np.save, a))), a)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1\n2.5\n", {}, [1, 2.5]),
        ("b\n1\n2\n", {}, [1, 2]),
        ("0\n0.5\n", {}, [0, 0.5]),
        ("1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]]),
        ("9007199254740993,-1\n", {}, [[9007199254740993, -1]]),
        ("(1+2j),(0-1j)\n", {}, [[1 + 2j, -1j]]),
        ("row,col,value\n0,1,2.5\n1,0,3\n0,1,1\n", {}, [[0, 3.5], [3, 0]]),
        ("Value;J;I\n2;1;0\n", {}, [[0, 2]]),
        ("row,col,value\n1,2,5\n", {"base": 1}, [[0, 5]]),
        ("row,col,value\n1.0,0.0,5\n", {}, [[0], [5]]),
        ("0 1 2.5\n", {"layout": "entries"}, [[0, 2.5]]),
        ("0 1 2.5\n", {"layout": "dense"}, [[0, 1, 2.5]]),
        ("0,1\n1.5,2.5\n", {"header": True}, [[1.5, 2.5]]),
        ("0,1\n0,1\n", {"header": True}, [[0, 1]]),
        ("land,2020,2021\nfr,1.5,2.5\n", {"header": True}, [[1.5, 2.5]]),
        ("1990,2020\n1991,2021\n", {}, [[1990, 2020], [1991, 2021]]),
        ("user_id,p,q,r\n7,1,2,3\n", {}, [[1, 2, 3]]),
        ("user_id,item_id,rating,shop_id\n0,1,4.5,9\n", {"layout": "entries"}, [[0, 4.5]]),
        ("date,user_id,item_id,value\nMon,0,1,4.5\n", {"layout": "entries"}, [[0, 4.5]]),
        ("edge_id,node_id,value\n0,1,4.5\n", {"layout": "entries"}, [[0, 4.5]]),
        ("user_id,rating,item_id\n0,4.5,1\n", {"layout": "entries"}, [[0, 4.5]]),
        ("id,userId,movieId,rating,time\n9,0,1,4.5,99\n", {"layout": "entries"}, [[0, 4.5]]),
        ("1 2 5\n", {"base": 1}, [[0, 5]]),
        (saved(np.savez, a=[1], b=[2]), {"array": "b"}, [2]),
    ],
)
def test_tables_and_options(file, content, options, expected):
    assert matrix(file(content), **options).tolist() == expected


def test_an_index_of_zero_is_looked_for_in_the_whole_file(file):
    found = matrix(file("i,j,v\n" + "1,1,1\n" * 500 + "0,1,7\n"))
    assert found.tolist() == [[0, 7], [0, 500]]


def test_labels_of_entries(file, tmp_path):
    expected = [("ann", "007", 2), ("7", "7", 3)]
    assert labelled(file("row,column,value\nann,007,2\n7,7,3\n")) == expected
    assert labelled(file("user,item,n\nann,x,2\n")) == [("ann", "x", 2)]
    assert labelled(file("i,j,v\n5000000000,1,2\n"), layout="labels") == [(5000000000, 1, 2)]
    pd.DataFrame(expected, columns=["row", "col", "value"]).to_parquet(tmp_path / "a.parquet")
    assert labelled(tmp_path / "a.parquet") == expected
    assert open_matrix(tmp_path / "a.parquet").labelled


@pytest.mark.parametrize(
    ("content", "values", "columns"),
    [
        (",2023,2024\nx,1.5,2\ny,3,4\n", [[1.5, 2], [3, 4]], ["2023", "2024"]),
        ("city,p,q\nx,1.5,2\ny,3,4\n", [[1.5, 2], [3, 4]], ["p", "q"]),
        ("id,value\nx,1\ny,3\n", [1, 3], None),
    ],
)
def test_labels_of_dense_tables(ws, file, content, values, columns):
    rows, across = ws.read_matrix(file(content)).labels
    assert matrix(file(content)).tolist() == values
    assert rows.to_pylist() == ["x", "y"]
    assert (across and across.to_pylist()) == columns


OUTSIDE = {"format": b"csr", "shape": [1, 2], "data": [1.0], "indices": [5], "indptr": [0, 1]}
REFUSED = {
    "line 2: column 2 is empty": "1,2\n3,\n",
    "line 1: '#DIV/0!'": "#DIV/0!,2\n3,4\n5,6\n",
    "line 3: '#N/A'": "1,2\n3,4\n#N/A,6\n",
    "line 3: 'Total'": "1,2\n3,4\nTotal,6\n",
    "line 2: expected 4 fields": "1,2,3,4\n5,6\n7,8,9,10\n",
    "line 1: .* does not fit uint64": "99999999999999999999,1\n",
    "layout option to dense or entries": "0,0,1.5\n1,2,2.5\n",
    "header option": "0,1\n1.5,2.5\n",
    "names or values": "land,2020,2021\nfr,1.5,2\nde,3,4\n",
    "names or values; set": "2021,2020\n15,2\n3,4\n",
    "names or values; set the": "probe,10,20,50\nx,0.5,1.5,2.0\n",
    "layout .* 'userId', 'movieId'": "userId,movieId,rating,time\n1,2,4.5,99\n",
    "base option": "row,col,value\n1,2,5\n",
    "line 3: '5000000000' .* layout option to labels": "i,j,v\n0,0,1\n5000000000,1,2\n",
    "line 2: '-1'": "i,j,v\n0,-1,1\n",
    "label that repeats": "x,1\nx,2\n",
    "no rows": "\n\n",
    "cut off": saved(np.save, A)[:-1],
    "too long": saved(np.save, A) + b"more",
    "past the limit": saved(np.save, A).replace(b"(4, 3), }" + b" " * 12, b"(4000000000000, 3), }"),
    "3 dimensions": saved(np.save, np.ones((2, 2, 2))),
    "holds object": saved(np.save, np.array([{}])),
    "array option .* 'a', 'b'": saved(np.savez, a=A, b=A),
    "damaged or cut off": saved(np.savez, A)[:-30],
    "outside the size": saved(np.savez, **OUTSIDE),
    "do not fit each other": saved(np.savez, **OUTSIDE | {"indptr": [0, 9]}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_and_ambiguous_files_name_the_cause(file, cause):
    refused(matrix, file(REFUSED[cause]), cause)


def test_three_columns_of_booleans_are_dense(file):
    path = file(pd.DataFrame(A > 1, columns=["a", "b", "c"]).to_parquet(), "a.parquet")
    assert np.array_equal(matrix(path), A > 1)


def test_a_column_of_names_may_come_last(ws, file):
    path = file(FRAME.assign(Name=list("wxyz")).to_csv(index=False), "a.csv")
    assert np.array_equal(matrix(path), A)
    assert ws.read_matrix(path).labels[0].to_pylist() == list("wxyz")


@pytest.mark.parametrize("side", ["row", "column"])
def test_a_spreadsheets_totals_are_not_taken_for_data(file, side):
    frame = pd.DataFrame(A, list("wxyz"), list("abc"))
    frame = frame.assign(Total=frame.sum(axis=1)) if side == "column" else frame
    frame = frame.T.assign(Total=frame.sum()).T if side == "row" else frame
    path = file(frame.to_csv(), "a.csv")
    refused(matrix, path, f"the last {side} is named 'Total'")
    assert np.array_equal(matrix(path, layout="dense"), frame)


def test_integers_past_int64_are_exact_or_refused(file):
    assert matrix(file(f"+{2**63 + 1},1\n2,3\n", "a.csv")).tolist() == [[2**63 + 1, 1], [2, 3]]
    refused(matrix, file(f"{2**63 + 1},-1\n2,3\n", "a.csv"), "does not fit int64")
    frame = pd.DataFrame({"a": np.array([2**63 + 1], "u8"), "b": [1]})
    assert matrix(file(frame.to_parquet(), "a.parquet")).tolist() == [[2**63 + 1, 1]]
    frame = pd.DataFrame({"a": np.array([200], "u1"), "b": [-1]})
    assert matrix(file(frame.to_parquet(), "a.parquet")).tolist() == [[200, -1]]
