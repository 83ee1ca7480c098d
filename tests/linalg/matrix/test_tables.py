"""Labelled matrices by label and as tables, against pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from pandas.testing import assert_frame_equal

import hama_ops as hama
from hama_ops.jobs.lookup import look_up
from tests.support import small_shares

VALUES = sp.random_array((12, 5), density=0.4, rng=0).toarray() * (np.arange(12) != 4)[:, None]
FRAME = pd.DataFrame(VALUES, [f"u{11 - k}" for k in range(12)], list("vwxyz"))


def as_table(frame, sparse):
    if not sparse:
        return frame.rename_axis("id").reset_index()
    entries = frame.stack().rename_axis(["row", "column"]).reset_index(name="value")
    return entries[entries.value != 0].reset_index(drop=True)


@pytest.fixture(params=[False, True], ids=["dense", "sparse"])
def matrix(request, three):
    values = sp.csr_array(VALUES) if request.param else VALUES
    return three.matrix(values, block_size=4).with_labels(FRAME.index, FRAME.columns)


def test_exports(matrix):
    expected = as_table(FRAME, matrix.sparse)
    with small_shares(300):
        assert_frame_equal(pa.table(matrix).to_pandas(), expected)
    assert_frame_equal(matrix.to_dask_dataframe().compute(), expected)


def test_loc(matrix):
    rows, columns = ["u0", "u9", "u3"], ["z", "v"]
    expected = as_table(FRAME.loc[rows, columns], matrix.sparse)
    assert_frame_equal(matrix.loc[[*rows, "u0"], columns].to_pandas(), expected)
    assert matrix.loc["u9", "w"] == FRAME.loc["u9", "w"]
    assert dict(matrix.loc["u9"].to_pandas().values) == FRAME.loc["u9"].to_dict()
    assert dict(matrix.loc[:, "x"].to_pandas().values) == FRAME["x"].to_dict()
    with pytest.raises(KeyError, match="no column 'u0'"):
        matrix.loc[:, ["u0"]]


def test_stored_rows_are_looked_up(matrix, three):
    matrix.save("labelled")
    found = look_up(three.catalog, "labelled", ["u0", "nobody", "u7", "u11"])
    expected = as_table(FRAME.loc[["u0", "u7", "u11"]], matrix.sparse)
    assert_frame_equal(found.table.to_pandas(), expected)
    assert found.missing == ["nobody"]
    assert len(look_up(three.catalog, "labelled", ["nobody"]).table) == 0


def test_rows_without_labels_count_from_0(ws):
    ws.matrix([5, 6, 7]).save("plain vector")
    found = look_up(ws.catalog, "plain vector", ["2", "3", "-1"])
    assert (found.rows(), found.missing) == ([{"id": 2, "value": 7}], ["3", "-1"])


def test_similar_rows_come_best_first(ws):
    similar = hama.similarity(ws.matrix(FRAME), k=4)
    similar.save("similar")
    for table in similar.loc[["u2"]].to_arrow(), look_up(ws.catalog, "similar", ["u2"]).table:
        scores = table["value"].to_pylist()
        assert len(scores) > 2
        assert scores == sorted(scores, reverse=True)


def test_integer_labels_are_no_positions(ws):
    matrix = ws.matrix(sp.csr_array([[0, 1], [2, 3]])).with_labels([1, 0], [10**12, 7])
    assert (matrix.loc[0, 7], matrix.loc["1", 7]) == (3, 1)
    assert matrix.save("numbered").format == 2
    assert look_up(ws.catalog, "numbered", ["0"]).cells() == [(0, 10**12, 2), (0, 7, 3)]
    assert pa.table(matrix)["column"].to_pylist() == [7, 10**12, 7]


def test_a_position_may_be_an_integer_of_numpy(ws):
    assert ws.matrix(np.eye(3)).loc[np.int64(1)].to_numpy().tolist() == [0, 1, 0]


def test_the_sum_of_true_entries_counts_them(ws):
    seen = pd.DataFrame({"row": [0, 0, 1], "column": [1, 1, 0], "value": True})
    assert ws.matrix(seen, repeats="sum").to_numpy().tolist() == [[0, 2], [1, 0]]
