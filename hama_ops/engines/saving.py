"""Saves and loads any partitioned object. Workers write and read the blocks themselves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute
from hama_ops.engines.job import job_on
from hama_ops.engines.vertex import LOAD, Vertex, place_of
from hama_ops.storage import Arrays, BlockRef, Blocks, Draft, Lineage, Reading, Version

# Sees each draft under its name's lock, and may give a version that an earlier try published.
gate: ContextVar[Callable[[Draft], Version | None] | None] = ContextVar("hama_gate", default=None)


def save(
    context: Context,
    name: str,
    parts: Mapping[str, Vertex],
    encode: Callable[[Any], Arrays | None],
    *,
    kind: str,
    meta: Callable[[list[BlockRef]], dict[str, Any]],
    lineage: Lineage,
    purpose: str,
) -> Version:
    """Store `encode(part)` under each key, unless it is None, then publish them all at once."""

    def write(blocks: Blocks) -> tuple[list[BlockRef], dict[str, Any]]:
        writers = [
            Vertex("save", _write, blocks, key, encode, part, place=part.place)
            for key, part in parts.items()
        ]
        refs = [ref for ref in compute(context.cluster, writers) if ref]
        return refs, meta(refs)

    return publish(context, name, write, kind=kind, lineage=lineage, purpose=purpose)


def publish(
    context: Context,
    name: str,
    write: Callable[[Blocks], tuple[list[BlockRef], dict[str, Any]]],
    *,
    kind: str,
    lineage: Lineage,
    purpose: str,
) -> Version:
    """Publish the blocks that `write` has the workers put, with the metadata that it gives."""
    # A job that waits for the name must be listed, however quick its work was.
    with (
        job_on(context.cluster, "save") as job,
        context.catalog.write(name, waiting=job.poll) as draft,
    ):
        if (ask := gate.get()) and (earlier := ask(draft)):
            return earlier
        context.require_store(draft.blocks)
        refs, meta = write(draft.blocks)
        return draft.publish(kind=kind, meta=meta, blocks=refs, lineage=lineage, purpose=purpose)


def loader(reading: Reading, key: str, decode: Callable[[Arrays], Any], place: float) -> Vertex:
    """A vertex that reads one block."""
    ref = reading.version.blocks[key]
    size = ref.nbytes
    return Vertex(LOAD, _read, reading.blocks, ref, decode, place=place, nbytes=size, reads=size)


def joint_loader(
    reading: Reading, keys: Sequence[str], decode: Callable[[list[Arrays]], Any], place: float
) -> Vertex:
    """A vertex that reads several blocks."""
    refs = [reading.version.blocks[key] for key in keys]
    size = sum(ref.nbytes for ref in refs)
    return Vertex(
        LOAD, _read_all, reading.blocks, refs, decode, place=place, nbytes=size, reads=size
    )


def loaders(reading: Reading, decode: Callable[[Arrays], Any]) -> list[Vertex]:
    """A vertex for each block of an object whose keys count its partitions."""
    count = len(reading.version.blocks)
    return [loader(reading, str(index), decode, place_of(index, count)) for index in range(count)]


def _write(
    blocks: Blocks, key: str, encode: Callable[[Any], Arrays | None], part: Any
) -> BlockRef | None:
    arrays = encode(part)
    return None if arrays is None else blocks.put(key, arrays)


def _read(blocks: Blocks, ref: BlockRef, decode: Callable[[Arrays], Any]) -> Any:
    return decode(blocks.get(ref))


def _read_all(blocks: Blocks, refs: list[BlockRef], decode: Callable[[list[Arrays]], Any]) -> Any:
    return decode(list(map(blocks.get, refs)))
