"""Several results as one table."""

from __future__ import annotations

from typing import Literal

from hama_ops.errors import InputError
from hama_ops.graph.tables.alignment import aligned
from hama_ops.graph.tables.lineage import Source, traced
from hama_ops.graph.values import VertexValues


def join(
    *tables: VertexValues,
    how: Literal["outer", "inner", "left"] = "outer",
    **named: VertexValues,
) -> VertexValues:
    """Put results side by side in one table, matched by id, on the workers.

    The results may come from one graph, from a graph and its subgraph, or from the store. Where a
    result lacks an id, its columns are null there, and keep their types.

    Parameters
    ----------
    *tables : VertexValues
        Each gives all its columns, under their own names.
    how : {"outer", "inner", "left"}
        Keep the ids that are in any result, in all, or in the first.
    **named : VertexValues
        Each gives its first column, under this name.

    Returns
    -------
    VertexValues
        Its lineage has the operation, settings and inputs behind each column.

    Raises
    ------
    InputError
        If two columns would have one name, or one would be named `id`.

    Examples
    --------
    >>> g = ws.graph(["a", "b", "c"], ["b", "c", "d"])
    >>> t = hama.join(degree=hama.degrees(g), part=hama.components(g.subgraph(["a", "b"])))
    >>> t.loc["b"], t.loc["d"]
    ({'degree': 2, 'part': 'a'}, {'degree': 1, 'part': None})
    """
    if not isinstance(how, str) or how not in ("outer", "inner", "left"):
        raise InputError(f"how must be outer, inner or left, not {how!r}")
    if not tables and not named:
        raise InputError("join needs results, as in join(component=parts, rank=ranks)")
    sides: list[tuple[VertexValues, dict[str, str]]] = []
    sources: dict[str, Source] = {}
    for name, table in [*((None, table) for table in tables), *named.items()]:
        if not isinstance(table, VertexValues):
            raise InputError(
                f"join takes results with a row for each vertex, not a {type(table).__name__}"
            )
        names = {c: c for c in table.columns} if name is None else {name: table.columns[0]}
        if taken := names.keys() & {"id", *sources}:
            raise InputError(
                f"two columns would be named {min(taken)!r}: name each, as in join(old=a, new=b)"
            )
        sources |= {new: (table.lineage, old) for new, old in names.items()}
        sides.append((table, names))
    first = sides[0][0]
    shards = aligned(
        first.context.cluster,
        [table.renamed_shards(names) for table, names in sides],
        [len(table) for table, _ in sides],
        how,
    )
    return first.derive(shards, list(sources), traced("join", sources, how=how))
