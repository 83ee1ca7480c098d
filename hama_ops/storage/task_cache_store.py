"""The checkpoint of a graph of vertices: results that workers add one by one.

Its manifest lists no block. Each result is listed by an annotation, written after its block.
"""

from __future__ import annotations

from dataclasses import dataclass

from hama_ops.storage import records
from hama_ops.storage.blocks import Arrays, Blocks
from hama_ops.storage.notes import Notes
from hama_ops.storage.records import BlockRef

SPENT = "spent"


@dataclass(frozen=True)
class TaskCacheStore:
    blocks: Blocks

    def put(self, key: str, arrays: Arrays) -> None:
        ref = self.blocks.put(key, arrays)
        self._notes.put(key, [ref.checksum, ref.layout])

    def results(self) -> dict[str, BlockRef]:
        notes = self._notes.read()
        return {
            key: records.block_ref(key, note[0], note[1], self.blocks.object_id, self.blocks.label)
            for key, note in notes.items()
            if isinstance(note, list) and SPENT not in notes
        }

    def note_taken(self, ref: BlockRef) -> None:
        """Say that this store's job took a result from an earlier job's store."""
        self._notes.put(f"took {ref.key}", ref.object_id)

    def note_spent(self) -> None:
        """Make the store count as empty, so that the next job to find it unused removes it."""
        self._notes.put(SPENT, True)

    def taken(self) -> list[str]:
        """For each result that was taken, the object that it came from."""
        return [note for note in self._notes.read().values() if isinstance(note, str)]

    @property
    def _notes(self) -> Notes:
        return Notes(self.blocks.store, self.blocks.object_id)
