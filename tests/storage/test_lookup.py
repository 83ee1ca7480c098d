"""`hama get`, from a folder and from HBase."""

import json
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

import hama_ops as hama
from hama_ops.jobs.lookup import look_up
from hama_ops.storage import Blocks

COUNT = 300
SPELLINGS = {"integers": lambda k: 7 * k - 1000, "text": lambda k: f"é {k}"}


@pytest.fixture
def stored(place, ws, monkeypatch):
    monkeypatch.setattr("hama_ops.graph.tables.stored.BLOCK_BYTES", 2000)
    with hama.connect(store=place.store, locks=place.locks, scheduler=ws.client) as workspace:
        yield workspace


@pytest.fixture
def reads(monkeypatch):
    keys, get = [], Blocks.get
    monkeypatch.setattr(Blocks, "get", lambda self, ref: keys.append(ref.key) or get(self, ref))
    return keys


def save_star(workspace, ids):
    """The first id is the hub. The rows of the table, by id."""
    graph = workspace.graph([ids[0]] * (len(ids) - 1), ids[1:], partitions=3)
    leaves = hama.components(graph.subgraph(ids[1:]))
    version = hama.join(degree=hama.degrees(graph), leaf=leaves).save("star")
    hub = {"id": ids[0], "degree": len(ids) - 1, "leaf": None}
    return version, [hub, *({"id": id_, "degree": 1, "leaf": id_} for id_ in ids[1:])]


@pytest.mark.parametrize("kind", SPELLINGS)
def test_an_id_is_found_in_one_block(stored, reads, kind):
    ids = list(map(SPELLINGS[kind], range(COUNT)))
    version, rows = save_star(stored, ids)
    assert len(version.blocks) > 3
    assert version.format == 2
    order = np.random.default_rng(0).permutation(COUNT)
    found = look_up(stored.catalog, "star", [ids[k] for k in order])
    assert (found.table.to_pylist(), found.missing) == ([rows[k] for k in order], [])
    assert sorted(reads) == sorted(version.blocks)
    for row in rows[::60]:
        reads.clear()
        assert look_up(stored.catalog, "star", [row["id"]]).table.to_pylist() == [row]
        assert len(reads) == 1
    assert stored.load("star").loc[ids[5], "leaf"] == ids[5]
    assert len(reads) == 2


def test_the_command(stored, place, cli, monkeypatch):
    save_star(stored, [-5, 10, 2**62 + 1])
    assert hama.degrees(stored.graph([1], [2])).save("whole").format == 1
    stored.graph([1], [2]).save("graph")
    monkeypatch.setattr("hama_ops.runtime.cluster.Cluster.__init__", None)
    where = ["--store", place.store, *(["--locks", place.locks] if place.locks else [])]

    status, out, _ = cli("get", "star", *where, "--", 2**62 + 1, -5)
    cells = "id", "degree", "leaf", 2**62 + 1, 1, 2**62 + 1, -5, 2, "-"
    assert (status, out.split()) == (0, list(map(str, cells)))

    status, out, error = cli("get", "hama://star@1", "010", 10, "--json", *where)
    assert (status, error) == (2, "hama: '010' is not in hama://star@1\n")
    assert json.loads(out)["rows"] == [{"id": 10, "degree": 1, "leaf": 10}]
    assert json.loads(out)["missing"] == ["010"]
    assert "no rows to look up" in cli("get", "graph", 1, *where)[2]
    assert "components" in cli("info", "star", *where)[1]


TYPED = {
    "uuid": lambda k: UUID(int=k * 3**77 % 2**128),
    "bytes": lambda k: bytes([k * 37 % 256, 92, 120, 0]) * (1 + k % 2),
    "decimal": lambda k: Decimal(k - 20).scaleb(-9),
}


@pytest.mark.parametrize("place", ["local"], indirect=True)
@pytest.mark.parametrize("kind", TYPED)
def test_ids_of_other_types(stored, kind, monkeypatch):
    monkeypatch.setattr("hama_ops.graph.tables.stored.BLOCK_BYTES", 300)
    ids = list(map(TYPED[kind], range(40)))
    version, rows = save_star(stored, ids)
    assert len(version.blocks) > 3
    for row in rows[::3]:
        found = look_up(stored.catalog, "star", [row["id"]])
        assert found.table.to_pylist() == [row]
        assert look_up(stored.catalog, "star", [found.rows()[0]["id"]]).table == found.table

    table = stored.load("star")
    assert table.loc[[ids[7], ids[0]]].to_arrow().to_pylist() == [rows[7], rows[0]]
    assert list(table[table.leaf >= ids[9]].to_dict()) == sorted(v for v in ids[1:] if v >= ids[9])
    assert list(table[table.leaf.isin(ids[:2]) & (table.leaf == table["id"])].to_dict()) == [ids[1]]
    assert table.leaf.top(1) == [(max(ids[1:]), max(ids[1:]))]
    assert table.fillna({"leaf": ids[3]}).value_counts("leaf").top(1) == [(ids[3], 2)]
    assert (
        table.to_dask().compute()["id"].tolist() == table.to_pandas()["id"].tolist() == sorted(ids)
    )

    stored.matrix(np.arange(40)).with_labels(ids).save("vector")
    assert stored.load("vector").loc[ids[9]] == 9
    assert look_up(stored.catalog, "vector", [ids[9]]).table.to_pylist() == [
        {"id": ids[9], "value": 9}
    ]


def test_sums_on_columns_are_found_by_their_first_column(ws):
    sales = pa.table({"shop": [2, 1, 2, 2], "item": list("xxyx"), "price": [1, 2, 4, 8]})
    hama.mapreduce(sales, lambda batch: batch, "sum", batches=True, workspace=ws, debug=True).save(
        "sums"
    )
    found = look_up(ws.catalog, "sums", ["2", 3, 1])
    assert (found.cells(), found.missing) == ([(2, "x", 9), (2, "y", 4), (1, "x", 2)], [3])
