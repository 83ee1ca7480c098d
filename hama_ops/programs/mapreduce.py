"""Users' MapReduce jobs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from hama_ops.engines import mapreduce as engine
from hama_ops.engines.dry_run import about_to_run, is_dry_run
from hama_ops.engines.origin import derived
from hama_ops.engines.user_errors import function
from hama_ops.errors import InputError, whole_number
from hama_ops.programs.identity import sealed_digest
from hama_ops.programs.pairs import Pairs, from_shuffle
from hama_ops.programs.records import splits_of
from hama_ops.programs.runner import context_for, runner_for

FEW_REDUCERS, MANY_REDUCERS = 4, 256


def mapreduce(
    source: Any,
    map: Callable[[Any], Any],
    reduce: Callable[..., Any] = list,
    *,
    combine: Callable[..., Any] | None = None,
    partition: Callable[[Any, int], int] | None = None,
    partitions: int | None = None,
    batches: bool = False,
    debug: bool = False,
    workspace: Any = None,
) -> Pairs:
    """Group the (key, value) pairs that `map(record)` gives, and reduce each key's values.

    source      a path, `hama.files(...)`, an Arrow table or stream, an iterable, or our own object
    reduce      takes (values) or (key, values), and returns the key's value or yields pairs
    combine     the same, run any number of times on some of a key's values, before the shuffle
    partition   takes (key, count), and gives the number of the key's reducer
    partitions  how many reducers there are
    batches     give `map` lists of records, or Arrow batches, instead of single records
    debug       run in the calling thread
    """
    runner = runner_for(context_for(workspace, source), debug)
    if inspect.isgeneratorfunction(combine):
        raise InputError("combine must return one value, not yield: the key stays as it is")
    functions: dict[str, Any] = {
        "map": function("map", map),
        "reduce": _keyed(function("reduce", reduce)),
        "combine": None if combine is None else _keyed(function("combine", combine)),
        "partition": None if partition is None else function("partition", partition),
    }
    for name, given in functions.items():
        runner.admit(name, given)
    if partitions is not None:
        partitions = whole_number("partitions", partitions, least=1)
    with runner.job("mapreduce"):
        splits, origin = splits_of(runner, source, batches)
        if partitions is None:
            partitions = max(
                1, min(len(splits), max(FEW_REDUCERS, len(splits) // 4), MANY_REDUCERS)
            )
        workers = runner.workers()
        buffer = engine.buffer_bytes(workers)
        job = engine.MapReduceJob(
            reducers=partitions,
            buffer=buffer,
            adds=combine is sum,
            mapping=sealed_digest("map", map, combine, partition, partitions),
            reducing=sealed_digest("reduce", reduce),
            **functions,
        )
        runner.pack("the job", job)
        if is_dry_run():
            about_to_run(runner.cluster, engine.plan(job, splits))
        shuffled = engine.run(job, splits, workers, runner.step)
    ordered = not inspect.isgeneratorfunction(reduce)
    return from_shuffle(runner, shuffled, ordered, derived("mapreduce", origin))


def _keyed(given: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the values alone, such as `sum`, as one of the key and the values."""
    try:
        inspect.signature(given).bind(None)
    except TypeError:
        return given
    except ValueError:  # min, max and some other built-ins have no signature
        pass
    return partial(_yield_from if inspect.isgeneratorfunction(given) else _of_values, given)


def _of_values(given: Callable[[Any], Any], key: Any, values: Any) -> Any:
    return given(values)


def _yield_from(given: Callable[[Any], Any], key: Any, values: Any) -> Any:
    yield from given(values)
