"""The result of a graph algorithm: a table with a row for each vertex, held by the workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute, persist_and_compute, scatter
from hama_ops.engines.origin import derived
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.errors import InputError
from hama_ops.graph.tables import masks, stored
from hama_ops.graph.tables.alignment import aligned, totals
from hama_ops.graph.tables.handle import TableHandle
from hama_ops.graph.tables.lineage import traced
from hama_ops.graph.tables.operators import SHOWN, Operators
from hama_ops.graph.tables.shard import (
    RowRequest,
    id_kind,
    in_asked_order,
    settled,
)
from hama_ops.graph.tables.shard import Shard as Shard
from hama_ops.parallel.directory import Sketch
from hama_ops.parallel.locating import Locator, NotFound, is_all, is_several, listed
from hama_ops.storage import Lineage, Reading


class VertexValues(TableHandle, Operators):
    """A table with an `id` and one or more columns for each vertex. It stays on the workers.

    `t["rank"]` or `t.rank` is a column, and `t[["rank", "hops"]]` several. Comparing a column with
    a value or with another column gives a mask, which `&`, `|` and `~` combine. `t[mask]` has the
    rows at which it is true. All of these are tables again.

    Attributes
    ----------
    columns : list of str
        Their names, without `id`. `top` and `to_dict` go by the first.
    facts : dict
        What the algorithm found, such as `iterations`. Each is also an attribute.
    lineage : Lineage
        What made the table.

    Examples
    --------
    >>> degrees = hama.degrees(ws.graph(["a", "b"], ["b", "c"]))
    >>> degrees[degrees < 2].to_dict()
    {'a': 1, 'c': 1}
    """

    __iter__ = None  # or Python would ask for the columns 0, 1, 2, ...
    _reading: Reading | None = None  # of a table that is just as it was stored

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("facts", ()):
            return self.facts[name]
        if name in vars(self).get("columns", ()):
            return self[name]
        raise AttributeError(f"these values have no {name!r}")

    def __bool__(self) -> bool:
        if self.lineage.operation == "mask":  # or `1 < t < 5` would mean `t < 5`
            raise InputError("a mask is neither true nor false: combine masks with &, | and ~")
        return len(self) > 0

    def __getitem__(self, key: str | Sequence[str] | VertexValues) -> VertexValues:
        """A column, a list of columns, or the rows at which a mask is true."""
        if isinstance(key, VertexValues):
            return self._where(key)
        names = listed(key)
        for name in names or [None]:
            if not isinstance(name, str) or name not in ("id", *self.columns):
                raise NotFound(
                    f"there is no column {name!r}, only {', '.join(['id', *self.columns])}: "
                    "look ids up with .loc"
                )
        names = [name for name in dict.fromkeys(names) if name != "id"] or ["id"]
        if names == self.columns:
            return self
        shards = self.renamed_shards({name: name for name in names})
        return VertexValues(self.context, shards, names, len(self), self.lineage, self.facts)

    @property
    def loc(self) -> Locator:
        """Look ids up. Of a table that was loaded, only the blocks that hold them are read.

        `t.loc[id]` is the value, or a dict by column if there are several. `t.loc[ids]` is a table
        of those rows, each once, in the order asked. `t.loc[mask]` is `t[mask]`. After a comma
        come a column or a list of columns.

        Raises
        ------
        InputError
            If an id or a column is not in the table. It is also a `KeyError`.

        Examples
        --------
        >>> degrees = hama.degrees(ws.graph(["a", "b"], ["b", "c"]))
        >>> degrees.loc["b"], degrees.loc[["c", "a"]].to_dict()
        (2, {'c': 1, 'a': 1})
        """
        return Locator(self._locate)

    def value_counts(self, column: str | None = None) -> VertexValues:
        """Count the rows that have each value, on the workers. Nulls and NaN are left out.

        Parameters
        ----------
        column : str, optional
            By default, the first.

        Returns
        -------
        VertexValues
            Its ids are the values, with 0 and 1 for booleans, and its column is `count`. `top`
            gives the commonest.

        Examples
        --------
        >>> hama.components(ws.graph(["a", "b", "x"], ["b", "c", "y"])).value_counts().top()
        [('a', 3), ('x', 2)]
        """
        table, cluster = self[self.columns[0] if column is None else column], self.context.cluster
        censuses = pointwise("count-values", masks.census, table.shards)
        asked = [*pointwise(COUNT, Sketch.of, censuses), Vertex(COUNT, _is_real, table.shards[0])]
        held, (*sketches, real) = persist_and_compute(cluster, censuses, asked)
        shards, count = totals(cluster, held, sketches, ["count"])
        shards = pointwise("count-values", masks.with_real_ids, shards) if real else shards
        lineage = traced("value_counts", {"count": (self.lineage, table.columns[0])})
        return VertexValues(self.context, shards, ["count"], count, lineage, {})

    def fillna(self, value: object) -> VertexValues:
        """Put a value in place of nulls and NaN.

        Parameters
        ----------
        value : number, id or dict
            One for all columns, or one for each column that is named.

        Returns
        -------
        VertexValues

        Raises
        ------
        InputError
            If a column's type cannot hold its value.

        Examples
        --------
        >>> old, new = hama.degrees(ws.graph([1], [2])), hama.degrees(ws.graph([2], [3]))
        >>> hama.join(old=old, new=new).fillna(0).loc[3]
        {'old': 0, 'new': 1}
        """
        values = dict(value) if isinstance(value, Mapping) else dict.fromkeys(self.columns, value)
        if strays := values.keys() - set(self.columns):
            raise NotFound(f"there is no column {strays.pop()!r}, only {', '.join(self.columns)}")
        shards = pointwise("fill", partial(masks.fill, values), self.shards)
        shown = {name: str(value) for name, value in values.items()}
        return self.derive(shards, self.columns, self._traced("fillna", values=shown))

    def derive(
        self, shards: Sequence[Vertex], columns: Sequence[str], lineage: Lineage
    ) -> VertexValues:
        """Internal: compute a further table in this one's workspace."""
        held, count = settled(self.context.cluster, shards)
        return VertexValues(self.context, held, columns, count, lineage, {})

    def renamed_shards(self, names: Mapping[str, str]) -> Sequence[Vertex]:
        """Internal: with only some columns: for each new name, the old one."""
        return pointwise("columns", partial(_renamed, names), self.shards)

    def _traced(self, operation: str, *others: Lineage, **parameters: Any) -> Lineage:
        columns = {name: (self.lineage, name) for name in self.columns}
        return traced(operation, columns, *others, **parameters)

    def _only_column(self) -> str:
        if len(self.columns) > 1:
            raise InputError(
                f"this table has the columns {', '.join(self.columns)}: "
                f"pick one, as in t[{self.columns[0]!r}]"
            )
        return self.columns[0]

    def expression(self) -> str:
        """Internal: what a mask tests, such as `degree <= 1000`, or else the first column."""
        is_mask = self.lineage.operation == "mask"
        return self.lineage.parameters["where"] if is_mask else self.columns[0]

    def _mask(self, function: Callable[..., Any], expression: str, *others: Any) -> Any:
        tables: list[VertexValues] = [self, *others]
        sides = [t.renamed_shards({str(k): t._only_column()}) for k, t in enumerate(tables)]
        counts = list(map(len, tables))
        shards = aligned(self.context.cluster, sides, counts, "outer") if others else sides[0]
        where = expression.format(*(table.expression() for table in tables))[:SHOWN]
        lineage = derived("mask", *(table.lineage for table in tables), where=where)
        marks = pointwise("mask", partial(masks.as_mask, function), shards)
        return self.derive(marks, ["mask"], lineage)

    def _where(self, mask: VertexValues) -> VertexValues:
        sides = [self.shards, mask.renamed_shards({_MASK: mask._only_column()})]
        both = aligned(self.context.cluster, sides, [len(self), len(mask)], "left")
        lineage = self._traced("filter", mask.lineage, where=mask.expression())
        return self.derive(pointwise("filter", _filtered, both), self.columns, lineage)

    def _locate(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) != 2:
            raise InputError("loc takes rows, or rows and columns: give several ids as a list")
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(rows, VertexValues):
            table = self._where(rows)
        else:
            table = self if is_all(rows) else self._rows(listed(rows))
        table = table if is_all(columns) else table[columns]
        if isinstance(rows, VertexValues | slice) or is_several(rows):
            return table
        [row] = compute(self.context.cluster, table.shards)[0].to_arrow().to_pylist()
        alone = len(table.columns) == 1 and not is_several(columns)
        return row[table.columns[0]] if alone else {name: row[name] for name in table.columns}

    def _rows(self, given: list[Any]) -> VertexValues:
        cluster, shards = self.context.cluster, self.shards
        if self._reading:
            version = self._reading.version
            shards = stored.load_shards(self._reading, stored.blocks_with(version, given))
        [first], [kind] = persist_and_compute(
            cluster, shards[:1], pointwise(COUNT, _id_kind, shards[:1])
        )
        request = RowRequest.of(given, kind)
        [sent] = scatter(cluster, "ids", [request])
        found = [
            Vertex("look-up", RowRequest.rows_in, sent, shard, place=shard.place)
            for shard in [first, *shards[1:]]
        ]
        rows = [Vertex("look-up", in_asked_order, found, place=0.5)]
        held, [ids] = persist_and_compute(cluster, rows, pointwise(COUNT, attrgetter("ids"), rows))
        if len(strays := np.setdiff1d(np.arange(len(given)), request.answered(ids))):
            more = f", nor are {len(strays) - 1:,} more of the ids" * (len(strays) > 1)
            raise NotFound(f"{given[strays[0]]!r} is not in the table{more}")
        return self.derive(held, self.columns, self._traced("loc"))


_MASK = "\0"  # a name that no column has


def load_values(context: Context, reading: Reading, lineage: Lineage) -> VertexValues:
    meta = reading.version.meta
    shards = stored.load_shards(reading, range(len(reading.version.blocks)))
    table = VertexValues(context, shards, meta["columns"], meta["vertices"], lineage, meta["facts"])
    table._reading = reading
    return table


def _renamed(names: Mapping[str, str], shard: Shard) -> Shard:
    columns = {"id": shard.ids, **shard.columns}
    return replace(shard, columns={new: columns[old] for new, old in names.items()})


def _is_real(shard: Shard) -> bool:
    return masks.is_real(shard.values)


def _id_kind(shard: Shard) -> str:
    return id_kind(shard.ids)


def _filtered(shard: Shard) -> Shard:
    columns = dict(shard.columns)
    rows = masks.chosen(columns.pop(_MASK))
    return replace(shard, columns=columns).take(rows)
