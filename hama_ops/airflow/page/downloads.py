"""The files that a stored version can be downloaded as."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from hama_ops.airflow.page import contents
from hama_ops.errors import InputError
from hama_ops.formats.writers import write_matrix, write_tables_to
from hama_ops.linalg.matrix.blocks import best_first
from hama_ops.linalg.matrix.stored import LABELS, read_labels
from hama_ops.linalg.models import matrix_readings
from hama_ops.storage import Reading

TABLE = "csv", "parquet"
MODEL_LISTS = {"svd": "singular_values", "kmeans": "sizes"}
NAMES = {
    "csv": "CSV",
    "parquet": "Parquet",
    "npy": "NumPy .npy",
    "npz": "SciPy .npz",
    "mtx": "Matrix Market",
}


@dataclass(frozen=True)
class Download:
    part: str  # such as a graph's edges; empty if the version has only one
    formats: tuple[str, ...]  # those that lose nothing, with the usual one first
    write: Callable[[str, IO[bytes]], None]  # in a format, to a stream


def downloads_of(reading: Reading) -> list[Download]:
    """They can be written while the reading is open."""

    def table(part: str, tables: Callable[[Reading], Iterator[pa.Table]]) -> Download:
        return Download(
            part, TABLE, lambda form, stream: write_tables_to(stream, f".{form}", tables(reading))
        )

    kind = reading.version.kind
    if kind == "matrix":
        return [_matrix("", reading)]
    if kind == "graph":
        return [table("edges", contents.edges), table("vertices", contents.vertices)]
    if kind in MODEL_LISTS:
        matrices = [_matrix(part, view) for part, view in matrix_readings(reading).items()]
        return [*matrices, table(MODEL_LISTS[kind], _lists)]
    return [table("", contents.pairs if kind == "pairs" else contents.values)]


def choose(reading: Reading, part: str, form: str) -> tuple[Download, str]:
    """An empty `part` or `form` means the first."""
    offered = downloads_of(reading)
    if not (found := next((each for each in offered if part in ("", each.part)), None)):
        raise InputError(f"{reading.version.uri} has no part {part!r}")
    if form not in ("", *found.formats):
        raise InputError(f"the format must be one of {', '.join(found.formats)}, not {form!r}")
    return found, form or found.formats[0]


def _matrix(part: str, reading: Reading) -> Download:
    meta = reading.version.meta
    shape, sparse = (meta["rows"], meta["columns"])[: meta["dimensions"]], meta["type"] == "sparse"

    def write(form: str, stream: IO[bytes]) -> None:
        panels = contents.panels(reading)
        if meta.get("ranked") and form != "npz":
            panels = map(best_first, panels)
        about = shape, meta["dtype"], sparse, meta["entries"]
        write_matrix(f"matrix.{form}", *about, panels, *read_labels(reading), into=stream)

    if reading.version.blocks.keys() & LABELS:
        return Download(part, TABLE, write)
    return Download(part, ("npz", "mtx", *TABLE) if sparse else ("npy", *TABLE), write)


def _lists(reading: Reading) -> Iterator[pa.Table]:
    """Those figures of a model that have a value for each component or cluster."""
    figures = reading.version.meta["figures"]
    names = (name for name in figures if isinstance(figures[name], list) and name != "history")
    yield pa.table({name: figures[name] for name in names})
