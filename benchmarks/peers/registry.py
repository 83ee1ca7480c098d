"""The scoreboard's peers, by job and name.

A peer is called with the job's operands and settings, puts them into its library's own form, and
returns a function that does the work. That returns the answer as `hama JOB -o` would write it or,
where the library keeps its result in an object of its own, a function that fetches it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]
Peer = Callable[..., Work]

PEERS: dict[str, dict[str, Peer]] = defaultdict(dict)
# A peer's name starts with its library. This is about what a script that uses it must import.
IMPORTS = {
    "NumPy": "numpy",
    "SciPy": "scipy.sparse",
    "NetworKit": "networkit",
    "igraph": "igraph",
    "GraphBLAS": "graphblas.core.matrix",
    "scikit-learn": "sklearn.cluster",
    "sparse_dot_topn": "sparse_dot_topn",
    "pyamg": "pyamg",
}


def peer(job: str, name: str) -> Callable[[Peer], Peer]:
    def register(function: Peer) -> Peer:
        PEERS[job][name] = function
        return function

    return register


def fetched(answer: Any) -> Any:
    return answer() if callable(answer) else answer
