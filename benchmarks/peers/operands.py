"""Operands as the peers hold them, and as the files that they and the `hama` command read.

SciPy's packages load on first use, so a peer's process imports only what its job needs.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy


@dataclass(frozen=True, eq=False)
class Edges:
    """Without loops or repeats. The ids are 0 to n - 1, so no peer has to number them."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    directed: bool = True

    @cached_property
    def count(self) -> int:
        return int(max(self.sources.max(), self.targets.max())) + 1

    @cached_property
    def csr(self) -> Any:
        """An undirected edge is held both ways."""
        values = np.ones(len(self.sources)) if self.weights is None else self.weights
        matrix = scipy.sparse.csr_array((values, (self.sources, self.targets)), (self.count,) * 2)
        return matrix if self.directed else matrix + matrix.T

    @cached_property
    def networkit(self) -> Any:
        import networkit

        ends = self.sources.astype(np.uint64), self.targets.astype(np.uint64)
        weighted = self.weights is not None
        given = (self.weights, ends) if weighted else ends
        return networkit.GraphFromCoo(given, self.count, weighted, self.directed)

    @cached_property
    def igraph(self) -> Any:
        import igraph

        edges = zip(self.sources.tolist(), self.targets.tolist(), strict=True)  # faster than arrays
        return igraph.Graph(self.count, edges, self.directed)

    @cached_property
    def graphblas(self) -> Any:
        """The pattern and its transpose."""
        import graphblas

        shape = {"nrows": self.count, "ncols": self.count}
        matrix = graphblas.Matrix.from_coo(self.sources, self.targets, True, **shape)
        if self.directed:
            return matrix, matrix.T.new()
        matrix = matrix.ewise_add(matrix.T, graphblas.monoid.lor).new()
        return matrix, matrix


def scratch() -> Path:
    """The run's temporary folder."""
    return Path(os.environ["HAMA_HOME"])


def write(value: Any, folder: Path, name: str) -> Path:
    """Graphs and tables as CSV, and matrices in NumPy's and SciPy's formats, uncompressed."""
    if isinstance(value, np.ndarray):
        np.save(path := folder / f"{name}.npy", value)
    elif isinstance(value, Edges | dict):
        import pyarrow.csv

        path = folder / f"{name}.csv"
        if isinstance(value, Edges):
            path = folder / f"{name}.{'directed' if value.directed else 'undirected'}.csv"
            value = {"source": value.sources, "target": value.targets, "weight": value.weights}
        columns = {title: column for title, column in value.items() if column is not None}
        pyarrow.csv.write_csv(pyarrow.table(columns), path)
    else:
        scipy.sparse.save_npz(path := folder / f"{name}.npz", value, compressed=False)
    return path


def read(path: Path) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".npz":
        return scipy.sparse.csr_array(scipy.sparse.load_npz(path))
    if path.suffix == ".mtx":
        return scipy.sparse.csr_array(scipy.io.mmread(path))
    import pyarrow.csv

    types = {"source": "int32", "target": "int32", "weight": "float64"}
    options = pyarrow.csv.ConvertOptions(column_types=types)
    table = pyarrow.csv.read_csv(path, convert_options=options)
    # By DLPack, since `to_numpy` would import pandas.
    columns = {name: np.from_dlpack(table[name].combine_chunks()) for name in table.column_names}
    if "source" not in columns:
        return columns
    return Edges(*columns.values(), directed=".undirected" not in path.suffixes)
