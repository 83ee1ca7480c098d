"""The supersteps of a Pregel job. Each makes one all-gather, and one exchange if messages wait."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.engines.dag import persist
from hama_ops.engines.origin import derived
from hama_ops.engines.user_errors import blaming
from hama_ops.errors import InputError, NotConverged, whole_number
from hama_ops.graph.graph import Graph
from hama_ops.graph.lookup import columns_by_row
from hama_ops.graph.part import Part
from hama_ops.graph.running import STATE_BYTES, require_room
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.shuffle import Columns
from hama_ops.programs.copies import private
from hama_ops.programs.identity import run_digest
from hama_ops.programs.pregel.interpreted import Interpreted
from hama_ops.programs.pregel.known_ids import KnownIds
from hama_ops.programs.pregel.program import (
    Control,
    Master,
    Program,
    Report,
    aggregators_of,
    combiner,
    ordinary,
)
from hama_ops.programs.pregel.results import ObjectValues, column_names, final_columns, result_of
from hama_ops.programs.runner import runner_for

MANY_SUPERSTEPS = 10_000


class Partition(Protocol):
    def sweep(self, control: Control) -> Report:
        """Run the program on each vertex that is active or has messages."""

    async def deliver(self, peer: Peer, reports: Sequence[Report], superstep: int) -> None: ...

    def saved(self) -> tuple[Any, dict[str, np.ndarray]]:
        """All that a new partition needs from here on: a plain value, and arrays."""

    def restore(self, value: Any, arrays: State) -> None: ...

    def values(self) -> np.ndarray | list[Any]: ...


def pregel(
    graph: Graph,
    compute: Callable[[Any, Any], None],
    value: object = None,
    *,
    default: object = None,
    columns: Sequence[str] | None = None,
    combine: str | Callable[..., Any] | None = None,
    aggregators: Mapping[str, Any] | None = None,
    master: Callable[[Master], None] | None = None,
    phase: object = 0,
    compiled: bool = False,
    message: object = None,
    max_supersteps: int | None = None,
    debug: bool = False,
) -> VertexValues:
    """Call `compute(vertex, messages)` in supersteps, until all vertices halt and no message waits.

    Parameters
    ----------
    graph : Graph
    compute : callable
        docs/programs.md lists what a vertex can do.
    value : object, callable or VertexValues
        Every vertex's first value, a function that gives it from the id, or a table of them.
        Several columns give a tuple.
    default : object or callable, optional
        The value, or a function of the id, for what that table lacks.
    columns : list of str, optional
        Names for the items of the tuples that the vertices end with. By default they are those of
        a table of as many columns; otherwise there is one column, `value`.
    combine : {"sum", "min", "max"} or callable, optional
        Makes one message of two.
    aggregators : dict, optional
        By name: "sum", "min", "max", "any", "all", or (function of two, starting value).
    master : callable, optional
        Called before each superstep. It can halt, wake the vertices or change `phase`.
    phase : object
        What vertices see as `vertex.phase` at first.
    compiled : bool
        Compile with numba. Values are then numbers or tuples of numbers.
    message : object, optional
        An example of a compiled program's messages, if they are not of the values' type.
    max_supersteps : int, optional
        By default twice the vertices, and at least 10,000.
    debug : bool
        Run as plain Python in the calling thread.

    Returns
    -------
    VertexValues
        With the facts `supersteps`, `messages` and `aggregated`.

    Raises
    ------
    InputError
        If a setting is wrong, or the table lacks a vertex and there is no `default`.
    ProgramError
        If one of your functions raises.
    NotConverged
        At `max_supersteps`.

    Examples
    --------
    >>> def compute(vertex, messages):
    ...     vertex.value = vertex.value, vertex.value - vertex.out_degree
    ...     vertex.vote_to_halt()
    >>> g = ws.graph(["a", "b"], ["b", "c"])
    >>> hama.pregel(g, compute, hama.degrees(g), columns=["all", "into"], debug=True).loc["b"]
    {'all': 2, 'into': 1}
    """
    if not isinstance(graph, Graph):
        raise InputError(f"pregel takes a Graph first, not a {type(graph).__name__}")
    compiled = compiled and not debug
    if max_supersteps is None:
        max_supersteps = max(MANY_SUPERSTEPS, 2 * graph.vertex_count)
    table = value if isinstance(value, VertexValues) else None
    if isinstance(table, ObjectValues):
        raise InputError("value holds Python objects: give the job that made them columns=")
    if table is None and default is not None:
        raise InputError("default is for the vertices that a table lacks, and value is no table")
    program = Program(
        ordinary("compute", getattr(compute, "py_func", compute)),
        value if table is None else default,
        message,
        None if combine is None else combiner("combine", combine),
        aggregators_of({} if aggregators is None else aggregators, compiled),
        None if master is None else ordinary("master", master),
        phase,
        compiled,
        graph.shape.splits,
        whole_number("max_supersteps", max_supersteps),
        graph.shape.weight_question,
        column_names(columns, table),
        columns is not None,
    )
    require_room(graph, "pregel", vertex=40, ghost=9)
    runner = runner_for(graph.context, debug, compiled)
    runner.pack("the program", program)
    outward = graph.outward()
    if not debug and not compiled:  # they may have to move to other processes: once is enough
        outward = graph.cached("outward-python", partial(persist, runner.cluster, outward))
    inward = graph.parts() if compiled else [None] * len(outward)
    given: Sequence[Any] = [()] * len(outward)
    if table is not None:
        given = persist(graph.context.cluster, columns_by_row(graph, table.shards))
    digest = run_digest(*vars(replace(program, limit=0)).values())
    arguments = [(program, digest, *parts) for parts in zip(outward, inward, given, strict=True)]
    kept, told = runner.loop("pregel", _run, arguments, STATE_BYTES * graph.vertex_count)
    control, kinds = told[0]
    done = control.halted or not (control.active or control.messages)
    facts = {"supersteps": control.superstep, "messages": control.sent, "converged": done}
    sources = [graph.lineage] + ([] if table is None else [table.lineage])
    lineage = derived("pregel", *sources, compute=getattr(compute, "__name__", "compute"))
    result = result_of(runner, kept, kinds, graph.vertex_count, lineage, facts, control.aggregated)
    if not done:
        raise NotConverged(
            f"{control.active:,} vertices were active and {control.messages:,} messages waited "
            f"after {program.limit:,} supersteps: call vertex.vote_to_halt(), "
            "or raise max_supersteps",
            result,
        )
    return result


async def _run(
    peer: Peer, program: Program, digest: str, outward: Part, inward: Part | None, given: Columns
) -> Outcome:
    layout = Layout(peer, program.splits)
    partition: Partition
    if inward is None:
        partition = Interpreted(program, outward, await KnownIds.of(layout, outward), given)
    else:
        from hama_ops.programs.pregel import compiled  # it teaches numba new types, which is slow

        partition = await compiled.start(layout, program, outward, inward, given)
    if peer.restored:
        control = Control(**peer.restored["control"])
        partition.restore(peer.restored["value"], peer.restored["arrays"])
    else:
        control = Control(0, private(program.phase), _aggregated(program, []), program.splits[-1])

    while True:
        before = control
        if program.master:  # one partition decides for all, so a master may print or draw lots
            decided = None if peer.index else _consult(program, private(control))
            control = private((await peer.all_gather(decided))[0])
        if control.halted or not (control.active or control.messages):
            break
        if control.superstep >= program.limit:
            await peer.tick(
                partial(_state, before, partition), final=True, iteration=before.superstep
            )
            break
        reports: list[Report] = await peer.all_gather(partition.sweep(control))
        if messages := sum(report.messages for report in reports):
            await partition.deliver(peer, reports, control.superstep)
        control = replace(
            control,
            superstep=control.superstep + 1,
            aggregated=_aggregated(program, reports),
            active=sum(report.active for report in reports),
            messages=messages,
            sent=control.sent + messages,
            woken=False,
        )
        figures = {"iteration": control.superstep, "active": control.active, "messages": messages}
        await peer.tick(partial(_state, control, partition), None, final=False, **figures)

    named, kinds = await final_columns(peer, program, partition.values())
    return Outcome(
        Shard(outward.ids, outward.order, named), None if peer.index else (control, kinds)
    )


def _consult(program: Program, control: Control) -> Control:
    assert program.master
    with blaming("master", lambda: f"before superstep {control.superstep}"):
        program.master(Master(program, control))
    return replace(control, active=program.splits[-1]) if control.woken else control


def _aggregated(program: Program, reports: Sequence[Report]) -> dict[str, Any]:
    found = {}
    for name, (combine, start) in program.aggregators.items():
        totals = [private(report.totals[name]) for report in reports if name in report.totals]
        with blaming(f"the aggregator {name!r}"):
            found[name] = reduce(combine, totals, private(start))
    return found


def _state(control: Control, partition: Partition) -> State:
    value, arrays = partition.saved()
    return {"control": vars(control), "value": value, "arrays": arrays}
