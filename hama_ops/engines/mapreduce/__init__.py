"""MapReduce (Dean and Ghemawat, 2004) as a graph of vertices.

    map ^ m  >=  combine  >>  reduce ^ r

Map output is split by key into runs, which are results of vertices: a lost worker costs only the
vertices that it held, and a vertex that runs twice is counted once. Runs leave memory for the
worker's disk when it holds too many, and a reducer sorts what does not fit on that disk too.

What is combined with what, and the order of a key's values, depend on the input alone.
Memory limits and workers decide only what lies where, so results repeat to the bit.
"""

from hama_ops.engines.mapreduce.keys import by_number
from hama_ops.engines.mapreduce.plan import (
    Shuffled,
    buffer_bytes,
    plan,
    run_maps,
    run_reducers,
    totals,
)
from hama_ops.engines.mapreduce.tasks import MapReduceJob, Output, count, only_value

__all__ = [
    "MapReduceJob",
    "Output",
    "Shuffled",
    "buffer_bytes",
    "by_number",
    "count",
    "only_value",
    "plan",
    "run_maps",
    "run_reducers",
    "totals",
]
