"""An object's annotations: JSON values that anyone may attach, each under a key of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hama_ops.storage import records
from hama_ops.storage.interfaces import Store
from hama_ops.storage.ledger import passed_over


@dataclass(frozen=True)
class Notes:
    store: Store
    object_id: str

    def put(self, key: str, value: Any) -> None:
        self.store.annotate(self.object_id, key, records.encode([key, value]))

    def read(self) -> dict[str, Any]:
        """All but the damaged ones."""
        notes = []
        for data in self.store.annotations(self.object_id):
            with passed_over():
                notes.append(records.decode(data, "a job's note"))
        return dict(notes)
