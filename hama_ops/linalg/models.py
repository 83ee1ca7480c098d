"""A fitted model: a few matrices and some figures, which are stored as one version."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from hama_ops.engines import saving
from hama_ops.engines.context import Context
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.labels import aligned, reindexed
from hama_ops.linalg.matrix.matrix import Matrix, size_of
from hama_ops.linalg.matrix.stored import encode_block, load_grid, stored_form
from hama_ops.parallel.column import positions
from hama_ops.storage import BlockRef, Lineage, Reading, Version


def save_model(
    kind: str, name: str, purpose: str, matrices: Mapping[str, Matrix], figures: dict[str, Any]
) -> Version:
    """The version has the lineage of the first matrix. A block's key starts with its matrix's."""
    first = next(iter(matrices.values()))
    forms = {
        part: stored_form(first.context.cluster, matrix.grid, matrix.ndim)
        for part, matrix in matrices.items()
    }

    def meta(refs: list[BlockRef]) -> dict[str, Any]:
        described = {part: form[1](_blocks_of(part, refs)) for part, form in forms.items()}
        return {"matrices": described, "figures": figures}

    return saving.save(
        first.context,
        name,
        {f"{part}/{key}": block for part, form in forms.items() for key, block in form[0].items()},
        encode_block,
        kind=kind,
        meta=meta,
        lineage=first.lineage,
        purpose=purpose,
    )


def load_matrices(context: Context, reading: Reading, lineage: Lineage) -> dict[str, Matrix]:
    return {
        part: Matrix(
            context, load_grid(context.cluster, view), view.version.meta["dimensions"], lineage
        )
        for part, view in matrix_readings(reading).items()
    }


def matrix_readings(reading: Reading) -> dict[str, Reading]:
    """Each matrix of a stored model, as if it were stored by itself."""
    version, views = reading.version, {}
    for part, meta in version.meta["matrices"].items():
        blocks = {ref.key: ref for ref in _blocks_of(part, list(version.blocks.values()))}
        views[part] = copy(reading)
        views[part].version = replace(version, meta=meta, blocks=blocks)
    return views


def _blocks_of(part: str, refs: list[BlockRef]) -> list[BlockRef]:
    start = f"{part}/"
    return [replace(ref, key=ref.key[len(start) :]) for ref in refs if ref.key.startswith(start)]


def with_columns(matrix: Matrix, labels: Any, width: int) -> Matrix:
    """New rows, with the columns that a model was fitted on, in their order.

    A table of entries names no empty column, so a sparse matrix may lack some labels.
    """
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(
            f"a model takes the rows of a real matrix, and this is {matrix.describe()}"
        )
    grid, own = matrix.grid, matrix.grid.labels[1]
    fewer = matrix.sparse and own is not None and labels is not None and len(own) < width
    if fewer and positions(own, labels).min(initial=0) >= 0:
        grid = reindexed(grid, 1, labels)
    grid = aligned(grid, 1, labels)
    if grid.shape[1] != width:
        raise InputError(
            f"shapes do not fit: the model has {width} columns, and the matrix is {size_of(matrix)}"
        )
    return matrix if grid is matrix.grid else matrix.derive(grid, "reindex")
