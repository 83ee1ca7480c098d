"""Users' own graphs of vertices, composed as in Dryad (Isard et al., 2007).

A graph's inputs are its vertices that nothing feeds, and its outputs those that feed nothing.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

from hama_ops.engines import serialization, task_cache
from hama_ops.engines.explain import Plan
from hama_ops.engines.fingerprint import Hasher
from hama_ops.engines.mapreduce.plan import SHUFFLE
from hama_ops.engines.mapreduce.runs import weigh
from hama_ops.engines.shipping import Packed
from hama_ops.engines.stages import FAN_IN, pick
from hama_ops.engines.user_errors import blaming, brief, function
from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.errors import InputError, whole_number
from hama_ops.programs.copies import private
from hama_ops.programs.identity import sealed_digest
from hama_ops.programs.runner import Runner, context_for, runner_for
from hama_ops.runtime.cluster import WorkerInfo

if TYPE_CHECKING:
    from hama_ops.workspace import Workspace

FEW_VERTICES = 40  # a notebook shows a larger graph stage by stage
SAVED_BYTES = 32 << 20  # of a result, or of its inputs: encoding copies them a few times
_PLAIN = task_cache.Form(
    lambda result: serialization.to_arrays(result) if weigh(result) < SAVED_BYTES else None,
    serialization.from_arrays,
    lambda result: weigh(result) / serialization.BYTES_PER_SECOND,
)


@dataclass(frozen=True, eq=False)
class _Node:
    name: str
    function: Callable[..., Any] | None  # None for a given value
    value: Any = None
    index: int = 0
    place: float | None = None
    indexed: bool = False
    split: bool = False


_Edge = tuple[_Node, _Node]


def stage(
    function_: Callable[..., Any],
    /,
    name: str | None = None,
    *,
    place: float | None = None,
    indexed: bool = False,
    split: bool = False,
) -> Dag:
    """Make a Dryad graph of one vertex, which gets the results of its inputs as its arguments.

    Parameters
    ----------
    function_ : callable
        What the vertex runs. The arguments come in the order of the edges.
    name : str, optional
        For plans, errors and the dashboard. By default the function's.
    place : float, optional
        From 0 to below 1. Vertices of equal place share a worker on any cluster.
    indexed : bool
        Pass the number of the clone as the first argument.
    split : bool
        The function returns an item for each vertex that it feeds, and only that item travels.

    Returns
    -------
    Dag

    Raises
    ------
    InputError
        If `function_` is not a function, or `place` is out of range.

    Examples
    --------
    >>> (hama.stage(lambda i: i * i, indexed=True) ^ 4).run()
    [0, 1, 4, 9]
    """
    function("a stage", function_)
    name = str(getattr(function_, "__name__", "stage") if name is None else name)
    return Dag([_Node(name, function_, place=_place(place), indexed=indexed, split=split)])


def source(values: Iterable[object], name: str = "source") -> Dag:
    """Make a Dryad graph with a vertex for each value, to feed stages with.

    Parameters
    ----------
    values : iterable
        At least one.
    name : str
        For plans and the dashboard.

    Returns
    -------
    Dag

    Raises
    ------
    InputError
        If `values` is empty, or is a string or a dict.

    Examples
    --------
    >>> (hama.source([3, 9, 4]) >> hama.stage(max)).run()
    [9]
    """
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | dict):
        raise InputError(f"source takes a list of values, not {brief(values)}")
    if not (items := list(values)):
        raise InputError("source needs at least one value")
    return Dag(_Node(name, None, v, i, place_of(i, len(items))) for i, v in enumerate(items))


class Dag:
    """A Dryad graph of your own functions, from `stage` and `source`, that has not yet run.

    It never changes: each operator gives a new graph. Its inputs are the vertices that nothing
    feeds, and its outputs those that feed nothing. ``a ^ n`` is `clone`, ``a >= b`` is `pointwise`,
    ``a >> b`` is `all_to_all`, and ``a | b`` is `merge`. Python binds ``>>`` first, then ``^``,
    ``|`` and ``>=``, so use brackets. A cycle is an `InputError`.

    Examples
    --------
    >>> sums = hama.source([[1, 2], [3, 4]]) >= (hama.stage(sum) ^ 2)
    >>> (sums >> hama.stage(max)).run()
    [7]
    """

    def __init__(self, nodes: Iterable[_Node], edges: Iterable[_Edge] = ()) -> None:
        self._nodes = list(dict.fromkeys(nodes))
        self._edges = list(dict.fromkeys(edges))
        order: TopologicalSorter[_Node] = TopologicalSorter(dict.fromkeys(self._nodes, ()))
        for start, end in self._edges:
            if end.function is None:
                raise InputError(f"{end.name} holds given values, so nothing can feed it")
            order.add(end, start)
        try:
            self._order = list(order.static_order())
        except CycleError as error:
            path = " -> ".join(node.name for node in error.args[1])
            raise InputError(f"the graph has a cycle, {path}: use a new stage, or a loop") from None
        feeding, fed = ({edge[side] for edge in self._edges} for side in (0, 1))
        self._inputs = [node for node in self._nodes if node not in fed]
        self._outputs = [node for node in self._nodes if node not in feeding]

    def __repr__(self) -> str:
        return f"<Dag of {len(self._nodes):,} vertices and {len(self._edges):,} edges>"

    def __bool__(self) -> NoReturn:
        raise InputError(
            "Python reads a >= b >= c as two comparisons, and would drop the first: "
            "write (a >= b) >= c, or a.pointwise(b).pointwise(c)"
        )

    # Composing

    def clone(self, count: int) -> Dag:
        """Put copies of the graph side by side, spread over the workers: ``graph ^ count``.

        Parameters
        ----------
        count : int
            At least 1.

        Returns
        -------
        Dag

        Examples
        --------
        >>> hama.stage(sum).clone(3)
        <Dag of 3 vertices and 0 edges>
        """
        if isinstance(count, Dag):
            raise InputError("^ takes a number, and binds less tightly than >>: write a >> (b ^ 4)")
        count = whole_number("the number of clones", count, least=1)
        width = max(node.index for node in self._nodes) + 1
        return self._copies(
            count,
            lambda copy, node: {
                "index": copy * width + node.index,
                "place": (copy + (0.5 if node.place is None else node.place)) / count,
            },
        )

    def at(self, place: float) -> Dag:
        """Copy the graph, with all its vertices on one worker.

        Parameters
        ----------
        place : float
            From 0 to below 1. Equal places share a worker on any cluster.

        Returns
        -------
        Dag

        Examples
        --------
        >>> (hama.source([1, 2]).at(0.5) >> hama.stage(max).at(0.5)).run()
        [2]
        """
        return self._copies(1, lambda *_: {"place": _place(place)})

    def _copies(self, count: int, changes: Callable[[int, _Node], dict[str, Any]]) -> Dag:
        copies = [{n: replace(n, **changes(copy, n)) for n in self._nodes} for copy in range(count)]
        return Dag(
            (node for new in copies for node in new.values()),
            ((new[start], new[end]) for new in copies for start, end in self._edges),
        )

    def pointwise(self, other: Dag) -> Dag:
        """Feed input i of another graph from output i: ``graph >= other``.

        If the numbers differ, the shorter side is dealt round again.

        Parameters
        ----------
        other : Dag
            The graph to feed.

        Returns
        -------
        Dag

        Examples
        --------
        >>> hama.source([-1, -2]).pointwise(hama.stage(abs) ^ 2).run()
        [1, 2]
        """
        sizes = len(self._outputs), len(_graph(other)._inputs)
        return self.connect(other, ((i % sizes[0], i % sizes[1]) for i in range(max(sizes))))

    def all_to_all(self, other: Dag) -> Dag:
        """Feed every input of another graph from every output: ``graph >> other``.

        Parameters
        ----------
        other : Dag
            The graph to feed.

        Returns
        -------
        Dag

        Examples
        --------
        >>> hama.source([1, 2]).all_to_all(hama.stage(min) | hama.stage(max)).run()
        [1, 2]
        """
        inputs = range(len(_graph(other)._inputs))
        return self.connect(other, ((i, j) for i in range(len(self._outputs)) for j in inputs))

    def connect(self, other: Dag, edges: Iterable[tuple[int, int]]) -> Dag:
        """Feed another graph along edges of your choice.

        Parameters
        ----------
        other : Dag
            The graph to feed.
        edges : iterable of (int, int)
            For each (i, j), this graph's output i feeds the other's input j.

        Returns
        -------
        Dag

        Raises
        ------
        InputError
            If an edge is out of range, or is given twice.

        Examples
        --------
        >>> hama.source([2, 10]).connect(hama.stage(pow), [(1, 0), (0, 0)]).run()
        [100]
        """
        outputs, inputs = self._outputs, _graph(other)._inputs
        added: dict[_Edge, None] = {}
        for edge in edges:
            ends = tuple(edge) if isinstance(edge, Iterable) else ()
            if (
                len(ends) != 2
                or ends[0] not in range(len(outputs))
                or ends[1] not in range(len(inputs))
            ):
                raise InputError(
                    f"the edge {brief(edge)} does not join one of {len(outputs)} outputs "
                    f"to one of {len(inputs)} inputs, counted from 0"
                )
            if (pair := (outputs[int(ends[0])], inputs[int(ends[1])])) in added:
                raise InputError(f"the edge {brief(edge)} is given twice")
            added[pair] = None
        return Dag([*self._nodes, *other._nodes], [*self._edges, *added, *other._edges])

    def merge(self, other: Dag) -> Dag:
        """Join two graphs, counting shared vertices once: ``graph | other``. This makes forks.

        Parameters
        ----------
        other : Dag
            The graph to join with.

        Returns
        -------
        Dag

        Examples
        --------
        >>> data = hama.source([[3, 1, 2]])
        >>> (data >> hama.stage(sorted)).merge(data >> hama.stage(len)).run()
        [[1, 2, 3], 3]
        """
        return Dag([*self._nodes, *_graph(other)._nodes], [*self._edges, *other._edges])

    def tree(self, combine: Callable[..., Any], fan_in: int = FAN_IN) -> Dag:
        """Combine the outputs into one, a few neighbours at a time, in a fixed order.

        Parameters
        ----------
        combine : callable
            ``combine(*parts)`` makes one result of one or more.
        fan_in : int
            The most parts that one call gets, at least 2.

        Returns
        -------
        Dag

        Examples
        --------
        >>> hama.source(range(5)).tree(lambda *parts: sum(parts), fan_in=2).run()
        [10]
        """
        fan_in = whole_number("fan_in", fan_in, least=2)
        [pattern] = stage(combine)._nodes
        nodes, edges, level = list(self._nodes), list(self._edges), self._outputs
        while True:
            groups = [level[start : start + fan_in] for start in range(0, len(level), fan_in)]
            level = [replace(pattern, index=i, place=g[0].place) for i, g in enumerate(groups)]
            nodes += level
            edges += [(n, end) for group, end in zip(groups, level, strict=True) for n in group]
            if len(level) == 1:
                return Dag(nodes, edges)

    __xor__ = clone
    __ge__ = pointwise
    __rshift__ = all_to_all
    __or__ = merge

    def __rrshift__(self, other: Any) -> Dag:
        return _graph(other).all_to_all(self)

    # Running

    def run(self, *, debug: bool = False, workspace: Workspace | None = None) -> list[Any]:
        """Run the graph.

        Parameters
        ----------
        debug : bool
            Run everything in the calling thread, where `breakpoint()` and `print` work.
        workspace : Workspace, optional
            Where to run. By default the newest one.

        Returns
        -------
        list
            The result of each output.

        Raises
        ------
        ProgramError
            If a vertex's function raises.

        Examples
        --------
        >>> hama.stage(lambda: "hello").run()
        ['hello']
        """
        runner = runner_for(context_for(workspace), debug)
        results = runner.fetch(self._lower(runner))
        return [result.open() if type(result) is Packed else result for result in results]

    def explain(self) -> Plan:
        """Describe the stages that `run` would start. It needs no cluster.

        Returns
        -------
        Plan

        Examples
        --------
        >>> [stage.name for stage in (hama.source([1, 2]) >> hama.stage(max)).explain().stages]
        ['source', 'max']
        """
        return Plan(self._lower(None), [WorkerInfo("any", 1, 0)])

    def _repr_svg_(self) -> str:
        return self.explain().draw(vertices=len(self._nodes) <= FEW_VERTICES).svg

    def _lower(self, runner: Runner | None) -> list[Vertex]:
        """The engine's vertices for the outputs. Given values are sent only with a runner."""
        feeds: dict[_Node, list[tuple[_Node, int]]] = defaultdict(list)
        fanout: dict[_Node, int] = defaultdict(int)
        for start, end in self._edges:
            feeds[end].append((start, fanout[start]))
            fanout[start] += 1
        sent = {
            key: (runner.code(node.name, node.function), sealed_digest("stage", node.function))
            for key, node in {id(n.function): n for n in self._nodes}.items()
            if runner and node.function
        }
        made: dict[_Node, Vertex] = {}
        for node in self._order:
            name = "-".join(re.findall(r"[^\W_]+", node.name)) or "stage"
            if node.function is None and runner:
                made[node] = runner.hold(name, node.value, node.place or 0.0)
                continue
            inputs = [
                pick(made[n], item, SHUFFLE) if n.split else made[n] for n, item in feeds[node]
            ]
            code, digest = sent.get(id(node.function), (None, ""))
            call = _Call(node.name, node.index, node.indexed, digest, len(made))
            parts = fanout[node] if node.split else 0
            note = "" if name == node.name.strip("<>").replace("_", "-") else node.name
            made[node] = Vertex(
                name, call, code, parts, inputs, place=node.place, note=note, resumes=digest
            )
        return [made[node] for node in self._outputs]


@dataclass(frozen=True)
class _Call:
    name: str
    index: int
    indexed: bool
    digest: str
    position: int  # in the graph: clones that draw random numbers must not share a checkpoint

    def __call__(self, code: Callable[..., Any], parts: int, inputs: Sequence[Any]) -> Any:
        def identify() -> str:
            about = self.digest, self.position, self.index, self.indexed, parts
            small = sum(map(weigh, inputs)) < SAVED_BYTES
            return Hasher().digest([about, *inputs]) if small else ""

        compute = partial(self._compute, code, parts, inputs)
        return task_cache.recalled(_PLAIN, identify, compute) if self.digest else compute()

    def _compute(self, code: Callable[..., Any], parts: int, inputs: Sequence[Any]) -> Any:
        with blaming(f"{self.name}[{self.index}]"):
            result = code(*[self.index] * self.indexed, *map(private, inputs))
            if isinstance(result, Iterator):  # it could be read only once, and never sent
                result = list(result)
        if parts and (not isinstance(result, list | tuple) or len(result) != parts):
            raise InputError(
                f"{self.name} splits its result among {parts} vertices, so it must return "
                f"a list of {parts} items, not {brief(result)}"
            )
        return result


def _graph(value: Any) -> Dag:
    if isinstance(value, int):
        raise InputError(">> binds more tightly than ^: write (a ^ 4) >> b")
    if not isinstance(value, Dag):
        raise InputError(f"{brief(value)} is not a graph: wrap a function in hama.stage()")
    return value


def _place(place: Any) -> float | None:
    if place is not None and not (isinstance(place, Real) and 0 <= float(place) < 1):
        raise InputError(f"a place is a number from 0 to below 1, not {brief(place)}")
    return None if place is None else float(place)
