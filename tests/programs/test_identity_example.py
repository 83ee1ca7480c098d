"""examples/identity.py on two nights, against DuckDB and NetworkX."""

import math
import runpy
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/identity.py"
FLAGGED = ["user:11", "user:12", "user:gone"]


def write_day(folder, day, users, devices):
    (folder / f"day={day}").mkdir(parents=True)
    table = pa.table({"time": range(len(users)), "device": devices, "user": users})
    pq.write_table(table, folder / f"day={day}/part-0.parquet", row_group_size=200)


def expected_links(folder):
    rows = duckdb.sql(
        f"select 'user:' || \"user\", 'device:' || device from '{folder}/*/*.parquet' "
        'where "user" is not null and device is not null'
    )
    graph = nx.Graph(rows.fetchall())
    return graph.subgraph([vertex for vertex, degree in graph.degree if degree <= 100])


def test_two_nights(three, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    identity, random = runpy.run_path(str(EXAMPLE))["identity"], np.random.default_rng(0)
    for day in (1, 2, 3):
        users, devices = random.integers(10, 500, (2, 300))  # their numbers overlap
        devices[:70] = 7  # a hub
        masked = [pa.array(ids, mask=random.random(300) < 0.1) for ids in (users, devices)]
        write_day(tmp_path, day, *masked)
    write_day(tmp_path, 0, [11, 12], [11, 13])

    identity(three, tmp_path, FLAGGED, "identity").save("identity")
    first, links = three.load("identity").to_pandas().set_index("id"), expected_links(tmp_path)
    assert list(first.columns) == ["component", "community", "rank", "hops"]
    assert "device:7" not in links
    labels = {vertex: min(part) for part in nx.connected_components(links) for vertex in part}
    assert first["component"].to_dict() == labels
    ranks = nx.pagerank(links, tol=1e-14, max_iter=999)
    assert first["rank"].to_dict() == pytest.approx(ranks, abs=1e-8)
    near = nx.multi_source_dijkstra_path_length(links, set(FLAGGED[:2]), cutoff=4)
    assert first["hops"].to_dict() == dict.fromkeys(links, math.inf) | near
    groups = nx.utils.groups(first["community"].to_dict()).values()
    assert all(nx.is_connected(links.subgraph(group)) for group in groups)
    theirs = nx.community.louvain_communities(links, seed=0)
    assert nx.community.modularity(links, groups) > nx.community.modularity(links, theirs) - 0.01

    write_day(tmp_path, 4, [11], [0])  # the smallest id of all joins a component
    version = identity(three, tmp_path, FLAGGED, "identity").save("identity")
    second = three.load("identity").to_pandas().set_index("id")
    assert second["component"].to_dict() == labels | {"device:0": labels["user:11"]}
    ranks = nx.pagerank(expected_links(tmp_path), tol=1e-14, max_iter=999)
    assert second["rank"].to_dict() == pytest.approx(ranks, abs=1e-8)
    assert version.lineage.inputs == [str(tmp_path), "hama://identity@1"]
