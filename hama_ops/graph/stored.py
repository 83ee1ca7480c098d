"""A graph in the store. docs/stored-format.md describes its metadata and its blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from hama_ops.engines import saving
from hama_ops.engines.context import Context
from hama_ops.engines.vertex import Vertex
from hama_ops.formats.packing import pack, unpack
from hama_ops.graph.build import Shape
from hama_ops.graph.part import Part
from hama_ops.storage import Arrays, Lineage, Reading, Version

ARRAYS = [field.name for field in fields(Part) if field.name != "ids"]


def save_graph(
    context: Context,
    name: str,
    shape: Shape,
    parts: Sequence[Vertex],
    lineage: Lineage,
    purpose: str,
) -> Version:
    meta = {"vertices": shape.splits[-1], **vars(shape)}
    if not shape.weight_question:
        del meta["weight_question"]
    return saving.save(
        context,
        name,
        {str(index): part for index, part in enumerate(parts)},
        _encode,
        kind="graph",
        meta=lambda _: meta,
        lineage=lineage,
        purpose=purpose,
    )


def load_graph(reading: Reading) -> tuple[Shape, list[Vertex]]:
    meta = {**reading.version.meta, "splits": tuple(reading.version.meta["splits"])}
    shape = Shape(**{f.name: meta[f.name] for f in fields(Shape) if f.name in meta})
    return shape, saving.loaders(reading, decode_part)


def _encode(part: Part) -> Arrays:
    arrays = {name: getattr(part, name) for name in ARRAYS}
    return pack("ids", part.ids) | {name: a for name, a in arrays.items() if a is not None}


def decode_part(arrays: Arrays) -> Part:
    optional: dict[str, Any] = dict.fromkeys(["weights", "repeat_weights"])
    given = {name: arrays[name] for name in ARRAYS if name in arrays}
    return Part(unpack("ids", arrays), **(optional | given))
