"""The checkpoint of a graph of vertices: results that workers add one by one.

Its manifest lists no block. Each result is listed by an annotation, written after its block.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hama_ops.storage import records
from hama_ops.storage.blocks import Arrays, Blocks
from hama_ops.storage.records import BlockRef


@dataclass(frozen=True)
class Shelf:
    blocks: Blocks

    def put(self, key: str, arrays: Arrays) -> None:
        ref = self.blocks.put(key, arrays)
        self._note(key, [ref.checksum, ref.layout])

    def results(self) -> dict[str, BlockRef]:
        return {
            key: records.block_ref(key, note[0], note[1], self.blocks.object_id, self.blocks.label)
            for key, note in self._notes()
            if isinstance(note, list)
        }

    def note_taken(self, ref: BlockRef) -> None:
        """Say that this shelf's job took a result from another shelf."""
        self._note(f"took {ref.key}", ref.object_id)

    def taken(self) -> list[str]:
        """For each result that was taken, the object that it came from."""
        return [note for _, note in self._notes() if isinstance(note, str)]

    def _note(self, key: str, value: Any) -> None:
        self.blocks.store.annotate(self.blocks.object_id, key, records.encode([key, value]))

    def _notes(self) -> list[Any]:
        stored = self.blocks.store.annotations(self.blocks.object_id)
        return [records.decode(data, self.blocks.label) for data in stored]
