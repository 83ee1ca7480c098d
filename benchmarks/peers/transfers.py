"""Peers of `import` and `export`. SciPy's store is an uncompressed .npz, written with fsync."""

from __future__ import annotations

import os
from pathlib import Path

import scipy

from benchmarks.peers import operands
from benchmarks.peers.registry import Work, peer

JOBS = "import", "export"  # their operand is a file, not what it holds


@peer("import", "SciPy")
def _import(file: Path, graph: bool = False) -> Work:
    def run() -> Path:
        value = operands.read(file)
        path = operands.write(value.csr if graph else value, operands.scratch(), "imported")
        with path.open("rb") as written:
            os.fsync(written.fileno())
        return path

    return run


@peer("export", "SciPy")
def _export(name: Path, suffix: str) -> Work:
    def run() -> Path:
        entries = operands.read(name).tocoo()
        if suffix == ".csv":
            return operands.write(operands.Edges(*entries.coords), operands.scratch(), "exported")
        scipy.io.mmwrite(path := operands.scratch() / "exported.mtx", entries, symmetry="general")
        return path

    return run
