"""A matrix whose labels are too many for the driver, against pandas."""

import numpy as np
import pandas as pd
import pytest

import hama_ops as hama
from hama_ops.formats import spans
from hama_ops.parallel.column import PartitionedColumn
from tests.support import small_shares

RANDOM = np.random.default_rng(0)
NAMES = np.array([f"user {k}" for k in range(100)])
ROWS = RANDOM.permutation(np.tile(NAMES, 3))


@pytest.fixture(params=["square", "oblong"])
def labelled(request, ws, tmp_path, monkeypatch):
    """The matrix and its table. Nothing may gather its labels."""
    square = request.param == "square"
    columns = RANDOM.permutation(ROWS) if square else RANDOM.choice(NAMES[:80] + "!", 300)
    frame = pd.DataFrame({"row": ROWS, "column": columns, "value": np.arange(1.0, 301)})
    frame.to_csv(tmp_path / "A.csv", index=False)
    table = frame.pivot_table("value", "row", "column", "sum", fill_value=0)
    table = table.loc[frame.row.unique(), frame["row" if square else "column"].unique()]
    whole = PartitionedColumn.whole.func
    refusing = property(lambda c: whole(c) if len(c) < 70 else pytest.fail("gathered"))
    monkeypatch.setattr(PartitionedColumn, "whole", refusing)
    monkeypatch.setattr(spans, "PIECE_BYTES", 3000)
    with small_shares(1100):
        yield ws.read_matrix(tmp_path / "A.csv"), table


def written(matrix, path):
    matrix.write(path)
    frame = pd.read_parquet(path)
    return frame.pivot_table("value", "row", "column", "sum", fill_value=0)


def test_labels_pass_through_operations_files_and_the_store(ws, labelled, tmp_path):
    A, table = labelled
    np.testing.assert_array_equal(A.to_numpy(), table)
    A.save("labelled")
    total = A + ws.load("labelled")[::-1]
    found = written(total, tmp_path / "sum.parquet")
    np.testing.assert_array_equal(found.loc[table.index, table.columns], 2 * table)
    assert A[30:40, :5].labels[0].to_pylist() == list(table.index[30:40])
    with pytest.raises(hama.InputError, match=f"'{table.index[0]}' is in only one operand"):
        A[1:] + A[:-1]


def test_labels_become_ids_and_labels_again(ws, labelled, tmp_path):
    A, table = labelled
    found = written(ws.graph(A).to_matrix(), tmp_path / "graph.parquet")
    np.testing.assert_array_equal(found.loc[table.index, table.columns], table)
