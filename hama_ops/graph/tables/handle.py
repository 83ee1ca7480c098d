"""What a table is apart from choosing its rows and columns: shards, and the ways out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.errors import whole_number
from hama_ops.formats.folders import check_table_output
from hama_ops.formats.pages import html_table
from hama_ops.graph.tables.shard import Shard, sort, stacked, tables_by_id
from hama_ops.graph.tables.stored import save_shards
from hama_ops.graph.tables.top import DISTANCE, finite, top_rows
from hama_ops.parallel.exports import Exports
from hama_ops.parallel.output import write_tables
from hama_ops.storage import Lineage, Version

if TYPE_CHECKING:
    import dask.dataframe as dd


class TableHandle(Exports):
    def __init__(
        self,
        context: Context,
        shards: Sequence[Vertex],
        columns: Sequence[str],
        count: int,
        lineage: Lineage,
        facts: Mapping[str, Any],
    ) -> None:
        self.context = context
        self.shards = shards
        self.columns = list(columns)
        self.lineage = lineage
        self.facts = dict(facts)
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<VertexValues {', '.join(self.columns)} of {len(self):,} vertices>"

    def _repr_html_(self) -> str:
        facts = [f"{name} {fact}" for name, fact in self.facts.items() if isinstance(fact, Real)]
        first = "nearest" if self.columns[0] == DISTANCE else "highest"
        caption = ", ".join([f"The {first} of {len(self):,} vertices", *facts])
        table = top_rows(self.context.cluster, pointwise("top", finite, self.shards), 10)
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        return html_table(caption, table.column_names, rows)

    def arrow_partitions(self) -> Sequence[Vertex]:
        """Internal: the rows in order, for `ws.graph` and `ws.matrix` to take where they lie."""
        return tables_by_id(self.context.cluster, self.shards)

    _arrow_tables = arrow_partitions

    def _fetched(self) -> pa.Table:
        """The driver gets every row anyway, and sorting them here saves two rounds of tasks."""
        return sort(stacked(compute(self.context.cluster, self.shards, "fetch"))).to_arrow()

    def _any_table(self) -> Vertex:
        return Vertex(COUNT, _no_rows, self.shards[0], place=self.shards[0].place)

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        """The rows with the highest values in the first column, or with the smallest distances.

        Parameters
        ----------
        count : int
            How many rows come to the driver.

        Returns
        -------
        list of (id, value)
            The best first. Among equals, the smallest ids come first.

        Examples
        --------
        >>> hama.degrees(ws.graph(["a", "b"], ["b", "c"])).top(2)
        [('b', 2), ('a', 1)]
        """
        count = min(whole_number("count", count), len(self))
        return self._pairs(top_rows(self.context.cluster, self.shards, count))

    def to_dict(self) -> dict[Any, Any]:
        """Bring the first column to the driver.

        Returns
        -------
        dict
            The value of each id, by rising id.

        Examples
        --------
        >>> hama.degrees(ws.graph(["a", "b"], ["b", "c"])).to_dict()
        {'a': 1, 'b': 2, 'c': 1}
        """
        return dict(self._pairs(self.to_arrow()))

    def _pairs(self, table: pa.Table) -> list[tuple[Any, Any]]:
        return list(zip(table[0].to_pylist(), table[self.columns[0]].to_pylist(), strict=True))

    def to_dask(self) -> dd.DataFrame:
        """The table as a Dask DataFrame: the same as `to_dask_dataframe`.

        Returns
        -------
        dask.dataframe.DataFrame

        Examples
        --------
        >>> list(hama.degrees(ws.graph(["a"], ["b"])).to_dask().columns)
        ['id', 'degree']
        """
        return self.to_dask_dataframe()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the rows of `to_arrow()`, whole or not at all, without gathering them.

        Parameters
        ----------
        path : str or path
            The name's ending gives the format. A name that ends in a slash is a folder of parts.

        Raises
        ------
        InputError
            If the format is unknown, or the place cannot be written.

        Examples
        --------
        >>> hama.degrees(ws.graph(["a"], ["b"])).write("degrees.csv")
        >>> print(open("degrees.csv").read())
        id,degree
        a,1
        b,1
        """
        check_table_output(path := os.fspath(path))
        write_tables(self.context.cluster, path, self._arrow_tables())

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish all the columns as one version, in which `hama get` can look ids up.

        Parameters
        ----------
        name : str
            The table becomes the next version of this name in the workspace's store.
        purpose : str
            Free text that is kept with it.

        Returns
        -------
        Version

        Raises
        ------
        InputError
            If that cannot be a name, or some workers cannot see the store.
        Unavailable
            If the store does not answer, or another writer keeps the name.

        Examples
        --------
        >>> hama.degrees(ws.graph(["a"], ["b"])).save("two degrees").uri
        'hama://two degrees@1'
        """
        meta = {"vertices": len(self), "columns": self.columns, "facts": self.facts}
        return save_shards(self.context, name, self.shards, meta, self.lineage, purpose)


def _no_rows(shard: Shard) -> pa.Table:
    return shard.take(np.zeros(0, int)).to_arrow()
