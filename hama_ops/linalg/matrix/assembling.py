"""A sparse matrix from a user's function of each piece of a model, run on the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.shipping import Cargo, Packed
from hama_ops.engines.user_errors import blaming, brief
from hama_ops.errors import InputError
from hama_ops.formats import Entries, MatrixFile, Piece
from hama_ops.linalg.matrix.numbers import storable


def as_file(
    function: Callable[..., Any], pieces: Iterable[Any], shape: tuple[int, ...]
) -> MatrixFile:
    """The pieces as those of a file, which is then read as any other."""
    if not callable(function):
        raise InputError(f"function must be a function, not {brief(function)}")
    if not isinstance(pieces, Iterable) or not (pieces := list(pieces)):
        raise InputError("pieces must be a list of at least one argument for the function")
    cargo = Cargo()
    code = cargo.code("function", function)
    parts = [(number, cargo.data("a piece", piece)) for number, piece in enumerate(pieces)]
    decode = partial(_entries, code, shape)
    return MatrixFile(
        pieces=lambda: (Piece(part, decode) for part in parts),
        summary="assembled",
        entries=0,
        shape=shape,
        sparse=True,
        dtype=None,
    )


def _entries(code: Packed, shape: tuple[int, ...], part: tuple[int, Any]) -> Entries:
    (number, piece), function = part, code.open()
    with blaming("the function", lambda: f"on piece {number}"):
        given = function(piece.open() if isinstance(piece, Packed) else piece)
    wanted = "rows, columns and values" if len(shape) == 2 else "rows and values"
    if not isinstance(given, tuple | list) or len(given) != len(shape) + 1:
        raise InputError(f"the function must give {wanted}, and piece {number} gave {brief(given)}")
    try:
        *indices, values = (array.ravel() for array in np.broadcast_arrays(*given))
    except ValueError:
        shapes = ", ".join(str(np.shape(array)) for array in given)
        raise InputError(f"piece {number} gave {wanted} of shapes that differ: {shapes}") from None
    for name, side, index in zip(("row", "column"), shape, indices, strict=False):
        if index.size and not (index.dtype.kind in "iu" and 0 <= index.min() <= index.max() < side):
            raise InputError(
                f"piece {number} gave a {name} that is no whole number from 0 to {side - 1}"
            )
    rows, columns = (index.astype(np.int64) for index in (*indices, 0 * indices[0])[:2])
    return Entries(rows, columns, values.astype(storable(values.dtype)), len(values))
