"""A peer as a whole process, from files to a file: what a user would run in place of `hama JOB`.

python -m benchmarks.peers.script JOB PEER FOLDER SETTINGS NAME=FILE...
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.peers import graphs, matrices, operands, transfers  # noqa: F401
from benchmarks.peers.registry import PEERS, fetched

job, name, folder, settings, *files = sys.argv[1:]
paths = {key: Path(path) for key, _, path in (file.partition("=") for file in files)}
given = paths if job in transfers.JOBS else {n: operands.read(p) for n, p in paths.items()}
answer = fetched(PEERS[job][name](**given, **json.loads(settings))())
if isinstance(answer, np.ndarray) and "graph" in given:
    answer = {"id": np.arange(len(answer)), "value": answer}
elif np.isscalar(answer):
    answer = np.array(answer)
print(answer if isinstance(answer, Path) else operands.write(answer, Path(folder), "peer"))
