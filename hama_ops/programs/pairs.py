"""The result of a MapReduce job: keys and values, held by the workers."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines import saving, serialization
from hama_ops.engines.context import Context
from hama_ops.engines.mapreduce import Shuffled
from hama_ops.engines.mapreduce.keys import rank
from hama_ops.engines.mapreduce.plan import PARCEL_BYTES, SHUFFLE, parcels
from hama_ops.engines.mapreduce.tasks import cut
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Vertex, place_of
from hama_ops.errors import InputError, whole_number
from hama_ops.formats.folders import check_table_output, write_in_turn
from hama_ops.parallel.exports import Exports
from hama_ops.parallel.ids import to_arrow
from hama_ops.parallel.output import write_tables
from hama_ops.programs import columns
from hama_ops.programs.aggregation.rules import pairs_in
from hama_ops.programs.batches import deserialized, serialized
from hama_ops.programs.runner import Runner
from hama_ops.storage import Arrays, Lineage, Reading, Version

if TYPE_CHECKING:
    import dask.dataframe as dd

TABLE_ROWS = 1 << 16
DRIVER_BYTES = 64 << 20  # of parcels, while the driver reads all partitions side by side


class Pairs(Exports):
    """The result of `mapreduce`, which stays on the workers.

    Iterating gives (key, value) by rising key, or reducer by reducer if `reduce` yields pairs. As a
    table, it has the columns of the map's tables or else `key` and `value`. Keys that are all
    tuples of one length become `key_0`, `key_1` and so on, and a column of Python values that are
    not all numbers, all text or all UUIDs is JSON. `ws.graph` and `ws.matrix` take that table where
    it lies.

    Attributes
    ----------
    counters : dict
        The totals of `hama.count`.
    figures : dict
        What the job read, wrote and moved.

    Examples
    --------
    >>> visits = hama.mapreduce(["ax", "ax", "bx"], lambda v: [(tuple(v), 1)], sum, debug=True)
    >>> visits.to_arrow().to_pydict()
    {'key_0': ['a', 'b'], 'key_1': ['x', 'x'], 'value': [2, 1]}
    >>> ws.graph(visits).edge_count
    2
    """

    def __init__(
        self,
        runner: Runner,
        partitions: Sequence[Sequence[Vertex]],
        facts: Mapping[str, Any],
        lineage: Lineage,
    ) -> None:
        self.context = runner.context
        self.counters: dict[str, Any] = facts["counters"]
        self.figures: dict[str, int] = facts["figures"]
        self.lineage = lineage
        self._facts = dict(facts)
        self.runner = runner
        self._partitions = partitions  # of each reducer, vertices that give some of its pairs

    def __len__(self) -> int:
        return self.figures["pairs"]

    def __repr__(self) -> str:
        return f"<Pairs: {len(self):,} keys and values>"

    def splits(self) -> list[Vertex]:
        """Internal: the vertices that give the pairs."""
        return list(chain(*self._partitions))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if not self._facts["ordered"]:
            return chain.from_iterable(map(self._read, self.splits()))
        filled = list(filter(None, self._partitions))
        firsts = self.runner.fetch([vertices[0] for vertices in filled])
        streams = [
            chain(first, chain.from_iterable(map(self._read, vertices[1:])))
            for first, vertices in zip(firsts, filled, strict=True)
        ]
        return heapq.merge(*streams, key=lambda pair: rank(pair[0]))

    def _read(self, vertex: Vertex) -> Any:
        return self.runner.fetch([vertex])[0]

    def _each(self, stage: str, function: Callable[[Any], Any]) -> list[Any]:
        return self.runner.fetch([Vertex(stage, function, v, place=v.place) for v in self.splits()])

    def to_dict(self) -> dict[Any, Any]:
        """Bring all the pairs to the driver, in no particular order.

        Returns
        -------
        dict

        Raises
        ------
        InputError
            If `reduce` gave a key twice.

        Examples
        --------
        >>> counts = hama.mapreduce(list("aba"), lambda x: [(x, 1)], sum, debug=True)
        >>> counts.to_dict()["a"]
        2
        """
        found = dict(chain.from_iterable(self.runner.fetch(self.splits())))
        if len(found) < len(self):
            raise InputError("some keys have several values, which a dict would lose: use list()")
        return found

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        """Find the pairs with the largest values. Among equals, the smallest keys come first.

        Parameters
        ----------
        count : int
            How many.

        Returns
        -------
        list of (key, value)

        Examples
        --------
        >>> counts = hama.mapreduce(list("aba"), lambda x: [(x, 1)], sum, debug=True)
        >>> counts.top(1)
        [('a', 2)]
        """
        best = partial(largest, whole_number("count", count))
        return best(chain.from_iterable(self._each("top", best)))

    @cached_property
    def _kinds(self) -> dict[str, str]:
        """By the name of each column, the type that holds all its values."""
        return _common_kinds(self._each("types", _kinds))

    @cached_property
    def schema(self) -> pa.Schema:
        """The names and Arrow types of the exported columns."""
        return _as_table(self._kinds, []).schema

    def arrow_partitions(self) -> Sequence[Vertex]:
        """Internal: the rows as tables on the workers, for `ws.graph` and `ws.matrix`."""
        convert = partial(_as_table, self._kinds)
        tables = pointwise("to-arrow", convert, self.splits()) or [Vertex("to-arrow", convert, [])]
        return self.runner.step(tables, [])[0]

    def _arrow_tables(self) -> Sequence[Vertex]:
        return self.arrow_partitions()

    def _in_order(self) -> Iterator[pa.Table]:
        """At least one table, on the driver."""
        kinds, pairs = self._kinds, iter(self)
        yield _as_table(kinds, list(islice(pairs, TABLE_ROWS)))
        while some := list(islice(pairs, TABLE_ROWS)):
            yield _as_table(kinds, some)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for table in self._in_order() for batch in table.to_batches())
        reader = pa.RecordBatchReader.from_batches(self.schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Bring all the rows to the driver, in the order of iteration.

        Returns
        -------
        pyarrow.Table

        Examples
        --------
        >>> hama.mapreduce(list("aba"), lambda x: [(x, 1)], sum, debug=True).to_arrow().to_pydict()
        {'key': ['a', 'b'], 'value': [2, 1]}
        """
        return pa.concat_tables(self._in_order())

    def to_dask(self) -> dd.DataFrame:
        """The rows as a Dask DataFrame, whose partitions stay on the workers.

        Returns
        -------
        dask.dataframe.DataFrame
            The columns of `to_pandas`. Rows that Python reduced come reducer by reducer.

        Examples
        --------
        >>> counts = hama.mapreduce(list("aba"), lambda x: [(x, 1)], sum, debug=True)
        >>> int(counts.to_dask()["value"].sum().compute())
        3
        """
        return self.to_dask_dataframe()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the table of `to_arrow`, whole or not at all.

        Parameters
        ----------
        path : str or path
            A file, whose ending chooses the format, or a folder of parts if it ends in a slash.

        Raises
        ------
        InputError
            For an unknown ending.

        Examples
        --------
        >>> counts = hama.mapreduce(list("aba"), lambda x: [(x, 1)], sum, debug=True)
        >>> counts.write("counts.csv")
        """
        check_table_output(path := os.fspath(path))
        write_in_turn(path, self._in_order())

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish the pairs as the next version of a name in the workspace's store.

        Parameters
        ----------
        name : str
            What `ws.load` and `hama://NAME` will find it by.
        purpose : str
            A note to keep with the version.

        Returns
        -------
        Version

        Raises
        ------
        InputError
            If a key or a value is not plain: numbers, strings, arrays, or containers of those.
        Unavailable
            If the store does not answer.

        Examples
        --------
        >>> counts = hama.mapreduce(list("aba"), lambda x: [(x, 1)], sum, debug=True)
        >>> counts.save("letters").uri
        'hama://letters@1'
        """
        parts = {
            f"{reducer}.{index}": vertex
            for reducer, vertices in enumerate(self._partitions)
            for index, vertex in enumerate(vertices)
        }
        return saving.save(
            self.context,
            name,
            parts,
            _encode,
            kind="pairs",
            meta=lambda _: {"pairs": len(self), **self._facts},
            lineage=self.lineage,
            purpose=purpose,
        )


class TablePairs(Pairs):
    """The result of an aggregation on columns: resident tables, by rising key."""

    def __init__(
        self, runner: Runner, tables: Sequence[Vertex], facts: Mapping[str, Any], lineage: Lineage
    ) -> None:
        self._tables, self._width = tables, facts["key_columns"]
        rows = pointwise("rows", partial(_Rows, self._width), tables)
        super().__init__(runner, [rows], {**facts, "ordered": True}, lineage)

    @cached_property
    def schema(self) -> pa.Schema:
        return self.runner.fetch(pointwise(COUNT, attrgetter("schema"), self._tables[:1]))[0]

    def arrow_partitions(self) -> Sequence[Vertex]:
        return self._tables

    def _in_order(self) -> Iterator[pa.Table]:
        return map(self._read, self._tables)

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        best = partial(_largest_rows, self._width, whole_number("count", count))
        tables = self.runner.fetch(pointwise("top", best, self._tables))
        return list(pairs_in(best(pa.concat_tables(tables)), self._width))

    def write(self, path: str | os.PathLike[str]) -> None:
        check_table_output(path := os.fspath(path))
        write_tables(self.runner.cluster, path, self._tables)


def from_shuffle(runner: Runner, shuffled: Shuffled, ordered: bool, lineage: Lineage) -> Pairs:
    limit = min(PARCEL_BYTES, DRIVER_BYTES // len(shuffled.outputs))
    partitions = [
        [Vertex(SHUFFLE, cut, held, 0, *span, place=held.place) for span in parcels(sizes, limit)]
        for held, sizes in zip(shuffled.outputs, shuffled.frames, strict=True)
    ]
    facts = {"counters": shuffled.counters, "figures": shuffled.figures, "ordered": ordered}
    return Pairs(runner, partitions, facts, lineage)


def load_pairs(context: Context, reading: Reading, lineage: Lineage) -> Pairs:
    keys = sorted(reading.version.blocks, key=lambda key: list(map(int, key.split("."))))
    runner = Runner(context, compiled=True)  # reading them back needs no processes of its own
    meta, decode = (
        reading.version.meta,
        _table if "key_columns" in reading.version.meta else _Stored,
    )
    partitions: dict[str, list[Vertex]] = {}
    for index, key in enumerate(keys):
        loader = saving.loader(reading, key, decode, place_of(index, len(keys)))
        partitions.setdefault(key.partition(".")[0], []).append(loader)
    if decode is _table:
        return TablePairs(runner, partitions["0"], meta, lineage)
    return Pairs(runner, list(partitions.values()), meta, lineage)


def decoded(meta: Mapping[str, Any], arrays: Arrays) -> Iterable[tuple[Any, ...]]:
    """The pairs of a stored block."""
    return _Rows(meta["key_columns"], _table(arrays)) if "key_columns" in meta else _Stored(arrays)


def stored_tables(
    meta: Mapping[str, Any], blocks: Callable[[], Iterator[Arrays]]
) -> Iterator[pa.Table]:
    """A table for each stored block. Python values are read twice, first for their types."""
    if "key_columns" in meta:
        return map(_table, blocks())
    kinds = _common_kinds(_kinds(_Stored(arrays)) for arrays in blocks())
    return map(partial(_as_table, kinds), chain([[]], map(_Stored, blocks())))


def largest(count: int, pairs: Any) -> list[tuple[Any, Any]]:
    try:
        return heapq.nsmallest(count, pairs, key=lambda pair: (_Falling(pair[1]), rank(pair[0])))
    except (TypeError, ValueError) as error:
        raise InputError(f"top needs values that can be compared: {error}") from error


class _Falling:
    """Sorts the largest first, and NaN last."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = (value == value, value if value == value else 0)

    def __eq__(self, other: Any) -> bool:
        return self.value == other.value

    def __lt__(self, other: _Falling) -> bool:
        return other.value < self.value


def _largest_rows(width: int, count: int, table: pa.Table) -> pa.Table:
    """The sort is stable, and puts NaN and null last."""
    order = pc.sort_indices(table, [(name, "descending") for name in table.column_names[width:]])
    return table.take(order[:count])


def _cells(pairs: Sequence[Any], name: str) -> list[Any]:
    if name.startswith("key_"):
        return list(map(itemgetter(int(name[4:])), map(itemgetter(0), pairs)))
    return list(map(itemgetter(int(name == "value")), pairs))


def _kinds(given: Iterable[Any]) -> dict[str, set[str]]:
    """Of each column that some pairs could have."""
    pairs = list(given)
    lengths = {len(key) if isinstance(key, tuple) else 0 for key, _ in pairs}
    names = [f"key_{k}" for k in range(max(lengths) if len(lengths) == 1 else 0)]
    return {
        name: columns.kinds_in(_cells(pairs, name)) for name in [*names, "key", "value"] if pairs
    }


def _common_kinds(each: Iterable[dict[str, set[str]]]) -> dict[str, str]:
    found = [kinds for kinds in each if kinds]
    spread = {len(kinds) for kinds in found}
    names = [name for name in next(iter(found), ()) if name.startswith("key_")]
    names = [*(names if names and len(spread) == 1 else ["key"]), "value"]
    return {name: columns.common(set().union(*(k[name] for k in found))) for name in names}


def _as_table(kinds: Mapping[str, str], given: Iterable[Any]) -> pa.Table:
    pairs = list(given)
    arrays = [columns.column(_cells(pairs, name), kind) for name, kind in kinds.items()]
    return pa.Table.from_arrays(list(map(to_arrow, arrays)), list(kinds))


class _Rows:
    """A table's rows as pairs, which become Python objects only when they are read."""

    def __init__(self, width: int, table: pa.Table) -> None:
        self.width, self.table = width, table

    def __sizeof__(self) -> int:
        return self.table.nbytes

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return pairs_in(self.table, self.width)


def _table(arrays: Arrays) -> pa.Table:
    return deserialized(arrays["table"])


def _encode(pairs: Any) -> Arrays:
    if isinstance(pairs, _Rows):
        return {"table": np.frombuffer(serialized(pairs.table), np.uint8)}
    try:
        return {"pairs": serialization.encode(list(map(list, pairs)))}
    except serialization.NotPlain as error:
        raise InputError(
            f"cannot store {error}: keys and values must be numbers, strings, bytes, None, "
            "NumPy arrays, or lists, tuples, sets and dicts of those"
        ) from error


class _Stored:
    """A block's pairs, decoded afresh for each reader, which may change them."""

    def __init__(self, arrays: Arrays) -> None:
        self._data = arrays["pairs"]

    def __sizeof__(self) -> int:
        return self._data.nbytes

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(tuple, serialization.decode(self._data))
