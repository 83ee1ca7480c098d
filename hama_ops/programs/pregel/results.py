"""The values that a Pregel job ends with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import whole_number
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.ids import to_arrow
from hama_ops.programs import columns
from hama_ops.programs.pairs import largest
from hama_ops.programs.runner import Runner
from hama_ops.storage import Lineage


class ObjectValues(VertexValues):
    """Values that are not all numbers or all strings. Tables, files and the store get JSON."""

    objects: Sequence[Vertex]
    runner: Runner

    def to_dict(self) -> dict[Any, Any]:
        items = (item for shard in self.runner.fetch(self.objects) for item in _items(shard))
        return dict(sorted(items, key=itemgetter(0)))

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        count = whole_number("count", count)
        each = [Vertex("top", _top, count, shard, place=shard.place) for shard in self.objects]
        return largest(count, [item for best in self.runner.fetch(each) for item in best])


def result_of(
    runner: Runner,
    shards: Sequence[Vertex],
    kind: str,
    count: int,
    lineage: Lineage,
    facts: Mapping[str, Any],
    aggregated: dict[str, Any],
) -> VertexValues:
    facts = {**facts, "aggregated": columns.jsonable(aggregated)}
    result: Any
    if kind == "json":
        texts = pointwise("values", _as_text, shards)
        result = ObjectValues(runner.context, texts, ["value"], count, lineage, facts)
        result.objects, result.runner = shards, runner
    else:
        result = VertexValues(runner.context, shards, ["value"], count, lineage, facts)
    result.aggregated = aggregated  # as it is; what is stored must fit JSON
    return result


def _items(shard: Shard) -> list[tuple[Any, Any]]:
    return list(zip(to_arrow(shard.ids).to_pylist(), shard.columns["value"], strict=True))


def _top(count: int, shard: Shard) -> list[tuple[Any, Any]]:
    return largest(count, _items(shard))


def _as_text(shard: Shard) -> Shard:
    return replace(shard, columns={"value": columns.column(shard.columns["value"], "json")})
