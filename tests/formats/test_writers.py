import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hama_ops.errors import InputError
from hama_ops.formats import check_output, write_matrix, write_table, writers
from tests.formats.reading import edges, labelled, matrix

ENDINGS = ["npy", "npz", "mtx", "csv", "tsv", "txt", "parquet", "mtx.gz", "csv.zst", "npy.bz2"]
DTYPES = st.sampled_from(["f8", "f4", "i8", "i4", "u8", "c16", "?"])
MATRICES = arrays.arrays(DTYPES, arrays.array_shapes(max_dims=2, max_side=5))


def write(path, a, sparse=False, **labels):
    rows = a.reshape(len(a), -1)
    panels = (rows[k : k + 2] for k in range(0, len(a), 2))
    panels = map(sp.csr_array, panels) if sparse else panels
    write_matrix(path, a.shape, a.dtype, sparse, np.count_nonzero(a), panels, **labels)
    return path


@pytest.mark.parametrize("ending", ENDINGS)
@given(a=MATRICES, sparse=st.booleans())
def test_matrices_come_back_the_same(tmp_path, monkeypatch, ending, a, sparse):
    monkeypatch.setattr(writers, "_STEP", 2)
    found = matrix(write(tmp_path / f"a.{ending}", a, sparse))
    assert found.shape == a.shape or (found.size == len(found) == len(a) == a.size)
    assert (found.dtype.kind in "fc") == (a.dtype.kind in "fc")
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(found).ravel(), part(a).ravel())


@pytest.mark.parametrize("scale", [np.pi, np.float32(0.1), 1e-300, 1 + 0.3j, 9007199254740993])
def test_other_libraries_read_the_same(tmp_path, scale):
    a = np.array([[1, 0, -3], [0, 0, 0], [7, 2, 0], [0, 0, 0]], np.int8) * np.array(scale)
    found = [
        np.load(write(tmp_path / "a.npy", a, sparse=True)),
        np.load(write(tmp_path / "a.npz", a))["arr_0"],
        sp.load_npz(write(tmp_path / "a.npz", a, sparse=True)).toarray(),
        scipy.io.mmread(write(tmp_path / "a.mtx", a)),
        scipy.io.mmread(write(tmp_path / "a.mtx.gz", a, sparse=True)).toarray(),
        np.loadtxt(write(tmp_path / "a.csv", a), a.dtype, delimiter=","),
    ]
    if a.dtype.kind != "c":
        found.append(pd.read_csv(tmp_path / "a.csv", header=None).to_numpy())
        found.append(pd.read_parquet(write(tmp_path / "a.parquet", a)).to_numpy())
        table = pd.read_csv(write(tmp_path / "a.csv", a, sparse=True))
        found.append(sp.coo_array((table["value"], (table["row"], table["column"]))).toarray())
    for other in found:
        assert other.tolist() == a.tolist()


@pytest.mark.parametrize("width", [2, 3])
def test_integers_are_not_taken_for_entries_or_a_header(tmp_path, width):
    a = np.arange(width * (width + 1)).reshape(-1, width)
    assert np.array_equal(matrix(write(tmp_path / "a.csv", a)), a)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_labels_are_written(ws, tmp_path, ending):
    a, path = np.array([[0, 1.5], [2, 0]]), tmp_path / f"a.{ending}"
    labels = {"row_labels": pa.array(["x,y", "=z"]), "column_labels": pa.array(["=p", "007"])}
    assert labelled(write(path, a, True, **labels)) == [("x,y", "007", 1.5), ("=z", "=p", 2)]
    rows, columns = ws.read_matrix(write(path, a, **labels)).labels
    assert np.array_equal(matrix(path), a)
    assert rows.to_pylist() == ["x,y", "=z"]
    assert columns.to_pylist() == ["=p", "007"]


IDS = st.text(st.sampled_from("ab07 ,;|\t\"'#%=-+(\n\r\\é\ufeff"), min_size=1, max_size=4)


@pytest.mark.parametrize("ending", ["csv", "tsv", "txt", "parquet", "csv.bz2"])
@given(rows=st.lists(st.tuples(IDS, IDS, st.floats(allow_nan=False)), min_size=1, max_size=6))
def test_edges_come_back_the_same(tmp_path, ending, rows):
    table = pa.table(list(zip(*rows, strict=True)), ["source", "target", "weight"])
    write_table(tmp_path / f"g.{ending}", [table[:2], table[2:]])
    assert [(str(a), str(b), w) for a, b, w in edges(tmp_path / f"g.{ending}")] == rows


def test_a_result_is_plain_csv_that_no_spreadsheet_runs(tmp_path):
    ids = ["007", 'a,"b', "@ann", "-5", "=1+1", "@SUM(A1)"]
    table = pa.table({"id": ids, "rank": [0.1 + 0.2, 1, np.inf, 1e-300, 3, 2]})
    write_table(tmp_path / "r.csv", table)
    assert (tmp_path / "r.csv").read_text().splitlines()[:5] == [
        "id,rank",
        "007,0.30000000000000004",
        '"a,""b",1.0',
        "@ann,inf",
        "-5,1e-300",
    ]
    found = pd.read_csv(tmp_path / "r.csv", dtype=str)["id"].tolist()
    assert found == [*ids[:4], "'=1+1", "'@SUM(A1)"]
    write_table(tmp_path / "r.npz", table[:4])
    assert np.load(tmp_path / "r.npz")["id"].tolist() == ids[:4]
    assert np.load(tmp_path / "r.npz")["rank"].tolist() == [0.1 + 0.2, 1, np.inf, 1e-300]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("failure", [KeyboardInterrupt, ConnectionError])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_failure_leaves_the_old_file(file, tmp_path, ending, failure, sparse):
    def panels():
        yield np.ones((1, 2))
        raise failure

    path = file("old", f"a.{ending}")
    with pytest.raises(failure):
        write_matrix(path, (2, 2), float, sparse, 4, panels())
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == [path.name]


def test_replacing_keeps_links_and_permissions(file, tmp_path):
    path = file("old", "a.csv")
    path.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(path)
    write(tmp_path / "link.csv", np.ones(1))
    assert path.read_text() == "1.0\n"
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("a.xlsx", "matrix", "must end in"),
        ("a.mtx", "table", "must end in"),
        ("a.parquet.gz", "table", "no further ending"),
        ("absent/a.csv", "table", "no folder"),
        ("folder.csv", "table", "is a folder"),
    ],
)
def test_outputs_are_checked_early(tmp_path, name, kind, cause):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, kind)


def test_a_dense_file_larger_than_the_disk_is_refused(tmp_path):
    with pytest.raises(InputError, match="the disk has"):
        write_matrix(tmp_path / "a.npy", (10**8, 10**8), float, True, 1, [])
