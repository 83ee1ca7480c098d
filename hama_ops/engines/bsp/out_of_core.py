"""A partition's inputs on a worker's disk, for loops that are larger than memory.

The program gets arrays that are mapped from a file, and reads them as any others. Mapped pages
count as the worker's memory, so they are given back after each of the partition's turns.
"""

from __future__ import annotations

import mmap
import pickle
import tempfile
from typing import Any

import cloudpickle

from hama_ops.errors import HamaError

SMALL_BYTES = 1 << 16  # a smaller array stays in memory
ALIGNMENT = 64


class Spool:
    def __init__(self, value: Any, folder: str) -> None:
        spans: list[slice] = []
        try:
            with tempfile.TemporaryFile(dir=folder) as file:  # nameless, so never left behind

                def in_memory(buffer: pickle.PickleBuffer) -> bool:
                    data = buffer.raw()
                    if data.nbytes >= SMALL_BYTES:
                        spans.append(slice(file.tell(), file.tell() + data.nbytes))
                        file.write(data)
                        file.write(bytes(-data.nbytes % ALIGNMENT))
                    return data.nbytes < SMALL_BYTES

                head = cloudpickle.dumps(value, 5, buffer_callback=in_memory)
                file.write(b"\0")  # an empty file cannot be mapped
                file.flush()
                # Writable, though never written: numba would compile anew for read-only arrays.
                self._map = mmap.mmap(file.fileno(), 0)
        except OSError as error:
            raise HamaError(
                f"a worker cannot put a partition that exceeds its memory in {folder}: "
                f"{error.strerror}; free some space there, or give the workers more memory"
            ) from error
        self.value = pickle.loads(head, buffers=[memoryview(self._map)[span] for span in spans])

    def evict(self) -> None:
        self._map.madvise(mmap.MADV_DONTNEED)
