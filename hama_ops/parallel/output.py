"""Writes a partitioned table, which neither the driver nor a worker ever holds whole."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from hama_ops.engines.dag import compute, stream
from hama_ops.engines.vertex import Vertex
from hama_ops.formats import folders, write_table
from hama_ops.runtime.cluster import Cluster


def write_tables(cluster: Cluster, path: str, tables: Sequence[Vertex]) -> None:
    """One file, which the driver writes a table at a time, or a folder with a part for each."""
    if not folders.is_folder(path):
        return write_table(path, stream(cluster, tables, "write", 1))
    with suppress(_Unseen), folders.replacing_parts(path) as draft:
        if not cluster.sees(partial(folders.is_draft, draft)):
            raise _Unseen
        names = (f"{draft}/{folders.part_name(path, index)}" for index in range(len(tables)))
        parts = zip(names, tables, strict=True)
        compute(cluster, [Vertex("write", write_table, n, t, place=t.place) for n, t in parts])
        return None
    folders.write_in_turn(path, stream(cluster, tables, "write", 1))


class _Unseen(Exception):
    """Some workers cannot see the folder."""
