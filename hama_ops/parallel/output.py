"""Writes a partitioned table, which neither the driver nor a worker ever holds whole."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from hama_ops.engines.dag import fetch, stream
from hama_ops.engines.vertex import Vertex
from hama_ops.formats import folders, write_table
from hama_ops.runtime.cluster import Cluster


def write_tables(cluster: Cluster, path: str, tables: Sequence[Vertex]) -> None:
    """One file, which the driver writes a table at a time, or a folder with a part for each."""
    if not folders.is_folder(path):
        return write_table(path, stream(cluster, tables, "write", 1))
    with folders.replacing_parts(path) as draft:
        names = [f"{draft}/{folders.part_name(path, index)}" for index in range(len(tables))]
        if cluster.sees(partial(folders.is_draft, draft)):
            parts = zip(names, tables, strict=True)
            fetch(cluster, [Vertex("write", write_table, n, t, place=t.place) for n, t in parts])
        else:
            for name, table in zip(names, stream(cluster, tables, "write", 1), strict=True):
                write_table(name, table)
