"""Arrays in and out of one stored object. This is the part of storage that runs on workers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import xxhash

from hama_ops.errors import InputError
from hama_ops.storage.interfaces import Store
from hama_ops.storage.records import BlockRef, Damaged

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Blocks:
    """The blocks of one object. It pickles, and any number of threads may use it."""

    store: Store
    object_id: str
    label: str

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> BlockRef:
        """Write a block. It lies under its checksum, so a repeat cannot spoil the first."""
        plain = {name: _plain(array) for name, array in arrays.items()}
        parts = _bytes_of(plain.values())
        checksum = _checksum(parts)
        self.store.write_block(self.object_id, checksum, parts)
        layout = tuple((name, array.dtype.str, array.shape) for name, array in plain.items())
        return BlockRef(key, checksum, layout, self.object_id)

    def get(self, ref: BlockRef) -> Arrays:
        """Read and verify a block, into new C-ordered arrays."""
        arrays = {name: np.empty(shape, dtype) for name, dtype, shape in ref.layout}
        parts = _bytes_of(arrays.values())
        if not self.store.read_block(self.object_id, ref.checksum, parts):
            fault = "is missing or has the wrong length"
        elif _checksum(parts) != ref.checksum:
            fault = "fails its checksum"
        else:
            return arrays
        raise Damaged(
            f"block {ref.key!r} of {self.label} in {self.store.url} {fault}; "
            "use an older version, or store it again"
        )

    def visible(self) -> bool:
        """Whether this process sees the object. A folder may exist on one machine only."""
        return self.store.name_of(self.object_id) is not None


def _plain(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biufc":
        raise InputError(f"only numbers and booleans can be stored, not {array.dtype}")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _bytes_of(arrays: Iterable[np.ndarray]) -> list[memoryview]:
    return [array.reshape(-1).view(np.uint8).data for array in arrays]


def _checksum(parts: list[memoryview]) -> str:
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()
