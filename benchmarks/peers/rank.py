"""What every rank of an MPI peer does around its work. Debian's Python runs this too."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks import memory


def rows_of(length: int, rank: int, size: int) -> slice:
    return slice(length * rank // size, length * (rank + 1) // size)


def operand(folder: Path, name: str) -> Any:
    if (path := folder / f"{name}.npy").exists():
        return np.load(path)
    return sp.csr_matrix(sp.load_npz(path.with_suffix(".npz")))


def serve(folder: Path, rank: int, barrier: Callable[[], None], work: Callable[[], Any]) -> None:
    """Wait for the word to go, so that the caller can slow us down first, and time `work`.

    That gives this rank's rows of the answer, and a dictionary of facts.
    """
    _tell(rank=rank, pid=os.getpid())
    while not (folder / "go").exists():
        time.sleep(0.002)
    barrier()
    grown, started = memory.growth([os.getpid()]), time.perf_counter()
    answer, facts = work()
    barrier()
    seconds, peak = time.perf_counter() - started, grown()
    np.save(folder / f"answer-{rank}.npy", answer)
    _tell(rank=rank, seconds=seconds, peak=peak, facts=facts)


def _tell(**message: Any) -> None:
    os.write(1, json.dumps(message).encode() + b"\n")  # one write, as the ranks share a pipe
