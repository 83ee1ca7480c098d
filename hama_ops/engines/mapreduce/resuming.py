"""Map and reduce vertices that go on from a checkpoint, and the form in which it holds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hama_ops.engines import serialization, task_cache
from hama_ops.engines.fingerprint import Hasher
from hama_ops.engines.mapreduce.runs import Frame, PairRun, batched
from hama_ops.engines.mapreduce.tasks import MapReduceJob, Output, map_split, reduce_runs
from hama_ops.errors import HamaError
from hama_ops.storage import Arrays

DIGEST_RECORDS = 1024  # are digested at a time


def map_or_recall(job: MapReduceJob, number: int, split: Iterable[Any]) -> Output:
    """A split may offer its `content()`, if that is quicker to read than its records.

    Its `number` counts too: a map that draws random numbers gives equal splits different results.
    """
    compute = partial(map_split, job, split)
    if not job.mapping:
        return compute()
    content = getattr(split, "content", partial(batched, split, DIGEST_RECORDS))
    return task_cache.recalled(
        _form(job), lambda: Hasher().digest(chain([job.mapping, number], content())), compute
    )


def reduce_or_recall(job: MapReduceJob, inbox: Sequence[PairRun], *side: Any) -> Output:
    compute = partial(reduce_runs, job, inbox, *side)
    if not job.reducing or side:
        return compute()
    frames = ([run.listed, *frame.load()] for run in inbox for frame in run.frames)
    return task_cache.recalled(
        _form(job), lambda: Hasher().digest(chain([job.reducing], frames)), compute
    )


def _form(job: MapReduceJob) -> task_cache.Form:
    return task_cache.Form(
        partial(_encode, job.buffer, job.sink_settings),
        partial(_decode, job.buffer, job.sink_settings),
        lambda output: _nbytes(output) / serialization.BYTES_PER_SECOND,
    )


def _nbytes(output: Output) -> int:
    return sum(frame.nbytes for frame in output.frames())


def _encode(buffer: int, settings: str, output: Output) -> Arrays | None:
    def packed(run: PairRun) -> list[Any]:
        return [
            run.listed,
            [[f.weight, serialization.encode(f.load()).tobytes()] for f in run.frames],
        ]

    if _nbytes(output) > buffer:  # it is encoded in memory
        return None
    try:
        runs = [list(map(packed, runs)) for runs in output.runs]
    except serialization.NotPlain:
        return None
    tables = [[np.frombuffer(f.read(), np.uint8), f.count, f.weight] for f in output.tables]
    used = settings if output.had_tables else None
    return serialization.to_arrays(
        [runs, dict(output.figures), dict(output.counters), tables, used]
    )


def _decode(buffer: int, settings: str, arrays: Arrays) -> Output:
    def unpacked(listed: bool, frames: list[Any]) -> PairRun:
        run = PairRun(listed=listed)
        for weight, data in frames:
            run.add(serialization.decode(data), weight, buffer)
        return run

    shares, figures, counters, tables, used = serialization.from_arrays(arrays)
    if used not in (None, settings):
        raise HamaError("the checkpoint is of another aggregation")  # so the map runs again
    runs = [[unpacked(*run) for run in share] for share in shares]
    frames = [Frame(data.tobytes(), count, weight, buffer) for data, count, weight in tables]
    return Output(runs, Counter(figures), Counter(counters), frames)
