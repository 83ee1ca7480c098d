"""Users' MapReduce jobs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from hama_ops.engines import mapreduce as engine
from hama_ops.engines.dry_run import about_to_run, is_dry_run
from hama_ops.engines.origin import derived
from hama_ops.engines.user_errors import function
from hama_ops.errors import InputError, whole_number
from hama_ops.programs.aggregation.rules import Aggregation, as_function, column_names
from hama_ops.programs.aggregation.shuffle import TableSink, reduce_tables
from hama_ops.programs.identity import sealed_digest
from hama_ops.programs.pairs import Pairs, TablePairs, from_shuffle
from hama_ops.programs.records import splits_of
from hama_ops.programs.runner import context_for, runner_for

if TYPE_CHECKING:
    from hama_ops.workspace import Workspace

FEW_REDUCERS, MANY_REDUCERS = 4, 256
Reduce = Callable[..., Any] | str


def mapreduce(
    source: object,
    map: Callable[[Any], Any],
    reduce: Reduce | Mapping[str, Reduce] = list,
    *,
    combine: Reduce | None = None,
    partition: Callable[[Any, int], int] | None = None,
    partitions: int | None = None,
    batches: bool = False,
    columns: Sequence[str] | None = None,
    key: str | Sequence[str] | None = None,
    debug: bool = False,
    workspace: Workspace | None = None,
) -> Pairs:
    """Group the (key, value) pairs that `map` gives, and reduce each key's values.

    If `map` returns tables and `reduce` is an aggregation, the whole job runs on Arrow columns.

    Parameters
    ----------
    source : path, list of Path, `hama.files(...)`, frame, iterable, Matrix, Graph or result
        A frame is one of Dask, pandas or Polars, or anything with Arrow's stream interface.
    map : callable
        Takes a record. It yields pairs, or returns a list of them, a dict, a table or None.
    reduce : callable, str or dict
        A function of (values) or (key, values), which returns the key's value or yields pairs.
        Or an aggregation, which skips nulls: "sum", "count", "min", "max" or "mean". A dict has
        an aggregation for each column of the value.
    combine : callable or str, optional
        Like `reduce`, but run any number of times on some of a key's values, before the shuffle.
        An aggregation of tables needs none.
    partition : callable, optional
        Takes (key, count), and gives the number of the key's reducer.
    partitions : int, optional
        How many reducers there are. An aggregation of tables takes more if it needs them.
    batches : bool
        Give `map` Arrow batches, or lists of records, instead of single records.
    columns : list of str, optional
        Read only these columns of Parquet files or a frame.
    key : str or list of str, optional
        The columns of the map's tables that are the key; the others are the value. By default
        the last column is the value, or those that a dict names.
    debug : bool
        Run in the calling thread.
    workspace : Workspace, optional
        By default that of the source, or else the newest.

    Returns
    -------
    Pairs

    Raises
    ------
    ProgramError
        If one of the functions raises.
    InputError
        If the source cannot be read, `map` gives something else, or a column's sum does not fit
        its type.

    Examples
    --------
    >>> import pyarrow as pa
    >>> sales = pa.table({"shop": ["a", "b", "a"], "amount": [1, 2, 4]})
    >>> hama.mapreduce(sales, lambda batch: batch, "sum", batches=True).to_dict()
    {'a': 5, 'b': 2}
    >>> hama.mapreduce(range(5), lambda n: [(n % 2, n)], max, debug=True).to_dict() == {0: 4, 1: 3}
    True
    """
    rules = Aggregation.of(reduce, key, combine, partition)
    # Arrow frees the GIL. Only a named aggregation says beforehand that the maps will use it.
    threaded = batches and isinstance(reduce, str | Mapping) and rules.how is not None
    runner = runner_for(context_for(workspace, source), debug, compiled=threaded)
    if inspect.isgeneratorfunction(combine):
        raise InputError("combine must return one value, not yield: the key stays as it is")
    functions: dict[str, Any] = {
        "map": function("map", map),
        "reduce": _keyed(function("reduce", as_function(reduce))),
        "combine": None if combine is None else _keyed(function("combine", as_function(combine))),
        "partition": None if partition is None else function("partition", partition),
    }
    for name, given in functions.items():
        runner.admit(name, given)
    least = 1 if partitions is None else whole_number("partitions", partitions, least=1)
    with runner.job("mapreduce"):
        chosen = list(column_names("columns", columns)) or None
        splits, origin = splits_of(runner, source, batches, chosen, blank=threaded)
        usual = min(len(splits), max(FEW_REDUCERS, len(splits) // 4), MANY_REDUCERS)
        reducers = max(1, usual) if partitions is None else least
        workers = runner.workers()
        job = engine.MapReduceJob(
            reducers=reducers,
            buffer=engine.buffer_bytes(workers),
            adds=combine is sum,
            sink=partial(TableSink, rules),
            sink_settings=repr(rules),
            mapping=sealed_digest("map", map, combine, partition, reducers),
            reducing=sealed_digest("reduce", reduce),
            **functions,
        )
        runner.pack("the job", job)
        if is_dry_run():
            about_to_run(runner.cluster, engine.plan(job, splits))
        mapped, lineage = engine.run_maps(job, splits, runner.step), derived("mapreduce", origin)
        with_tables = mapped.with_tables()
        if mapped.has_pairs() and (with_tables or isinstance(reduce, Mapping)):
            raise InputError("map gave pairs, where this job needs a table or None from each call")
        if with_tables:
            tables, width, moved = reduce_tables(runner, rules, with_tables, least)
            figures, counters = engine.totals(mapped.accounts)
            facts = {"counters": counters, "figures": figures | moved, "key_columns": width}
            return TablePairs(runner, tables, facts, lineage)
        shuffled = engine.run_reducers(job, mapped, workers, runner.step)
    return from_shuffle(runner, shuffled, not inspect.isgeneratorfunction(reduce), lineage)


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
