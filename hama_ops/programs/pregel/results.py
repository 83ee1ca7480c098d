"""The values that a Pregel job ends with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.bsp import Peer
from hama_ops.engines.stages import pointwise
from hama_ops.engines.user_errors import brief
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError, whole_number
from hama_ops.formats.id_kinds import type_of
from hama_ops.formats.nulls import with_nulls
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.ids import as_ids, as_kind, common_kind, kind_of, to_arrow
from hama_ops.parallel.locating import is_several, listed
from hama_ops.programs import columns
from hama_ops.programs.copies import private
from hama_ops.programs.pairs import largest
from hama_ops.programs.pregel.program import Program
from hama_ops.programs.runner import Runner
from hama_ops.storage import Lineage

ID_TYPES = bytes, Decimal
OBJECTS = "objects"  # the kind of the values that `ObjectValues` holds


class ObjectValues(VertexValues):
    """Values that are not all numbers or all strings. Tables, files and the store get JSON."""

    objects: Sequence[Vertex]
    runner: Runner

    def to_dict(self) -> dict[Any, Any]:
        items = (item for shard in self.runner.fetch(self.objects) for item in _items(shard))
        return dict(sorted(items, key=itemgetter(0)))

    def _locate(self, key: Any) -> Any:
        """One id gives its object."""
        if is_several(key) or isinstance(key, VertexValues | slice):
            return super()._locate(key)
        [id_] = self._rows([key]).to_dict()
        each = [Vertex("look-up", _object, id_, shard, place=shard.place) for shard in self.objects]
        return next(value for found in self.runner.fetch(each) for value in found)

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        count = whole_number("count", count)
        each = [Vertex("top", _top, count, shard, place=shard.place) for shard in self.objects]
        return largest(count, [item for best in self.runner.fetch(each) for item in best])


def column_names(given: Any, table: VertexValues | None) -> tuple[str, ...]:
    """Those that the user gave, else those of a table that gives tuples."""
    if given is None:
        return tuple(table.columns) if table is not None and len(table.columns) > 1 else ()
    names = tuple(listed(given))
    if not all(isinstance(name, str) for name in names) or not 0 < len({*names} - {"id"}) == len(
        names
    ):
        raise InputError(f"columns must be different names, other than 'id', not {brief(given)}")
    return names


async def final_columns(
    peer: Peer, program: Program, values: np.ndarray | list[Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """A partition's columns, and the kind of each, which is the same in all partitions."""
    names, sides = program.columns, _split(program.columns, values)
    if names and await peer.sum(int(sides is None)):
        if program.insists:
            raise InputError(
                f"columns names {len(names)} columns, so every vertex must end with a tuple of "
                f"{len(names)} values, or a dict with those keys"
            )
        names = ()
    if names and sides is not None:
        found = {n: await _column(peer, side, True) for n, side in zip(names, sides, strict=True)}
    else:
        found = {"value": await _column(peer, values, False)}
    return {n: column for n, (column, _) in found.items()}, {n: k for n, (_, k) in found.items()}


def _split(names: Sequence[str], values: np.ndarray | list[Any]) -> list[Any] | None:
    """The values of each name, or None if they have another shape."""
    if isinstance(values, np.ndarray):
        sides = [values[field].copy() for field in values.dtype.names or ()] or [values]
        return sides if len(sides) == len(names) else [values] if len(names) == 1 else None
    if len(names) < 2:
        return [values]
    rows = [[v[n] for n in names if n in v] if isinstance(v, Mapping) else v for v in values]
    if all(isinstance(row, tuple | list) and len(row) == len(names) for row in rows):
        return [[row[place] for row in rows] for place in range(len(names))]
    return None


async def _column(peer: Peer, values: np.ndarray | list[Any], named: bool) -> tuple[Any, str]:
    """The values in the one type that holds those of all partitions.

    In a named column None is null, and objects but ids are JSON. Otherwise they stay as they are.
    """
    if isinstance(values, np.ndarray) and not values.dtype.names:
        return values, values.dtype.name
    values = values.tolist() if isinstance(values, np.ndarray) else values
    present = [value for value in values if value is not None] if named else values
    told = await peer.all_gather((columns.kinds_in(present), len(present) < len(values)))
    kind = columns.common(set().union(*(kinds for kinds, _ in told)))
    if kind in ("json", "uuid") and not named:
        return np.fromiter(values, object, len(values)), OBJECTS
    as_id = await _as_ids(peer, present) if kind == "json" else None
    column, kind = as_id or (columns.column(present, kind), kind)
    if any(nulls for _, nulls in told):
        valid = np.array([value is not None for value in values], bool)
        column = to_arrow(column).take(with_nulls(np.cumsum(valid) - 1, valid))
    return column, kind


async def _as_ids(peer: Peer, values: list[Any]) -> tuple[Any, str] | None:
    """Bytes and decimals keep their type, since they may be ids to match."""
    types = {kind if kind in ID_TYPES else object for kind in map(type, values)}
    types |= {object for value in values if isinstance(value, Decimal) and not value.is_finite()}
    types = set().union(*await peer.all_gather(types))
    if len(types) > 1 or object in types:
        return None
    own = as_ids(values, "a column") if values else None
    kind = common_kind(filter(None, await peer.all_gather(kind_of(own) if values else "")))
    return as_kind(own, kind) if values else pa.array([], type_of(kind)), kind


def result_of(
    runner: Runner,
    shards: Sequence[Vertex],
    kinds: Mapping[str, str],
    count: int,
    lineage: Lineage,
    facts: Mapping[str, Any],
    aggregated: dict[str, Any],
) -> VertexValues:
    facts = {**facts, "aggregated": columns.jsonable(aggregated)}
    result: Any
    if kinds.get("value") == OBJECTS:
        texts = pointwise("values", _as_text, shards)
        result = ObjectValues(runner.context, texts, ["value"], count, lineage, facts)
        result.objects, result.runner = shards, runner
    else:
        result = VertexValues(runner.context, shards, list(kinds), count, lineage, facts)
    result.aggregated = aggregated  # as it is; what is stored must fit JSON
    return result


def _items(shard: Shard) -> list[tuple[Any, Any]]:
    return list(zip(to_arrow(shard.ids).to_pylist(), shard.columns["value"], strict=True))


def _object(id_: Any, shard: Shard) -> list[Any]:
    return [private(value) for own, value in _items(shard) if own == id_]


def _top(count: int, shard: Shard) -> list[tuple[Any, Any]]:
    return largest(count, _items(shard))


def _as_text(shard: Shard) -> Shard:
    return replace(shard, columns={"value": columns.column(shard.columns["value"], "json")})
