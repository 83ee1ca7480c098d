"""Reads whole files as the workers do: a pickled piece at a time."""

import pickle
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

from hama_ops import formats
from hama_ops.engines.context import Context
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats.dense import LabelFacts
from hama_ops.formats.frames import is_frame, open_frame


def opening(opener, given, **options):
    return opener(
        open_frame(given, Context.current().cluster) if is_frame(given) else given, **options
    )


open_graph, open_matrix = (
    partial(opening, formats.open_graph),
    partial(opening, formats.open_matrix),
)


def sent(piece):
    return piece if isinstance(piece.part, Vertex) else pickle.loads(pickle.dumps(piece))


def read(opened):
    results = [sent(piece).read() for piece in opened.pieces()]
    assert results
    if isinstance(results[0], list):
        results = [slab for slabs in results for slab in slabs]
    opened.check([result.count for result in results])
    return results


def matrix(path, **options):
    """The file as a dense array."""
    opened = open_matrix(path, **options)
    parts = read(opened)
    if opened.dense:
        whole = np.concatenate([rows.values for rows in parts if rows.count])
        labelled = all(rows.labels is not None for rows in parts)
        labels = [label for rows in parts if labelled for label in rows.labels.to_pylist()]
        facts = LabelFacts(len({*labels}) == len(labels), False, labels[-1]) if labels else None
        return whole.reshape(opened.dense.settle(len(whole), facts).shape)
    if opened.sparse:
        rows, columns, values = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "columns", "values")
        )
        shape = opened.shape and (*opened.shape, 1)[:2]
        whole = sp.coo_array((values, (rows, columns)), shape).toarray()
        return whole.reshape(opened.shape or whole.shape)
    dtype = opened.dtype or np.result_type(*(slab.values for slab in parts))
    whole = np.zeros((*opened.shape, 1)[:2], dtype)
    covered = np.zeros(whole.shape, int)
    for slab in parts:
        height, width = slab.values.shape
        place = np.s_[slab.row : slab.row + height, slab.column : slab.column + width]
        whole[place] = slab.values
        covered[place] += 1
    assert (covered == 1).all()
    return whole.reshape(opened.shape)


def rows_of(parts, *names):
    columns = ([getattr(part, name) for name in names] for part in parts)
    lists = ([column.tolist() for column in part if column is not None] for part in columns)
    return [row for part in lists for row in zip(*part, strict=True)]


def edges(path, **options):
    return rows_of(read(open_graph(path, **options)), "sources", "targets", "weights")


def vertices(path, **options):
    return [row[0] for row in rows_of(read(open_graph(path, **options)), "vertices")]


def labelled(path, **options):
    return rows_of(read(open_matrix(path, **options)), "rows", "columns", "values")


def refused(reader, path, cause, **options):
    """The reader fails with one printable line that names the file and the cause."""
    with pytest.raises(InputError, match=cause) as caught:
        reader(path, **options)
    assert str(caught.value).isprintable()
    assert path.name in str(caught.value)
