"""A graph from a frame outlives the workers that held the frame's pieces."""

import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hama_ops as hama
from hama_ops.formats import spans
from tests.faults.faults import KILL, Fault, striking

NUMBERS = np.random.default_rng(0).integers(0, 300, (900, 2))
EDGES = pd.DataFrame(NUMBERS, columns=["src", "dst"]).astype(str)


@pytest.mark.long
def test_frames_are_made_again_for_lost_workers(frail, monkeypatch):
    monkeypatch.setattr(spans, "PIECE_BYTES", 4000)
    lazy = dd.from_pandas(EDGES, 5)
    streamed = frail.graph(pa.table(EDGES).to_reader(100), partitions=4)
    persisted = frail.graph(frail.client.persist(lazy), partitions=4)
    fickle = frail.graph(lazy.map_partitions(lambda rows: rows + uuid.uuid4().hex), partitions=4)
    with striking(frail, Fault("route-edges", 1, KILL, everyone=True)) as struck:
        shuffled = frail.graph(lazy.drop_duplicates(split_out=4), partitions=4)
        assert struck() == 1
    expected = EDGES.drop_duplicates().stack().value_counts().to_dict()
    for graph in (shuffled, streamed, persisted):
        assert hama.degrees(graph).to_dict() == expected
    with pytest.raises(hama.Unavailable, match="came out differently"):
        hama.degrees(fickle).to_dict()
