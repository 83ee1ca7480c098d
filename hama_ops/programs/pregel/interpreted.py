"""A partition that runs a Pregel program as plain Python, with any values."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Peer, State
from hama_ops.engines.user_errors import blaming, brief
from hama_ops.formats.id_kinds import stored_kind
from hama_ops.graph.part import Part
from hama_ops.parallel.ids import as_ids, convert, to_arrow
from hama_ops.parallel.shuffle import Columns
from hama_ops.programs.copies import copier, is_frozen, private
from hama_ops.programs.pregel.first_values import first_values
from hama_ops.programs.pregel.known_ids import KnownIds, no_such_vertex
from hama_ops.programs.pregel.program import Control, Program, Report, UserValue


class Interpreted:
    def __init__(self, program: Program, part: Part, known: KnownIds, given: Columns = ()) -> None:
        self.program = program
        self.part = part  # of the reversed graph: its sources are our targets
        self.known = known
        self.ids = to_arrow(part.ids).to_pylist()
        self.starts: list[int] = part.indptr.tolist()
        self.vertex_values = first_values(program, self.ids, given)
        self.edge_values: dict[int, list[Any]] = {}  # of the rows that asked for them
        self.active = list(range(len(part)))
        self.inbox: dict[int, list[Any]] = {}
        # By position, or by (id,) if that is unknown: a list of messages, or one if they combine.
        self.outbox: dict[Any, Any] = {}
        self.unplaced: dict[Any, int] = {}  # those ids, with the first row that sent to each
        self.sent = 0
        self.totals: dict[str, Any] = {}

    def sweep(self, control: Control) -> Report:
        everyone = control.woken or len(self.active) == len(self.ids)
        rows = range(len(self.ids)) if everyone else sorted({*self.active, *self.inbox})
        inbox, compute, vertex = self.inbox, self.program.compute, CurrentVertex(self, control)
        self.inbox, self.active, self.sent, self.totals = {}, [], 0, {}
        where = lambda: f"at vertex {brief(vertex.id)} in superstep {control.superstep}"  # noqa: E731
        with blaming("compute", where):
            for row in rows:
                vertex._row, vertex._halted, vertex.value = row, False, self.vertex_values[row]
                compute(vertex, inbox.pop(row, None) or [])
                self.vertex_values[row] = vertex.value
                if not vertex._halted:
                    self.active.append(row)
        return Report(len(self.active), self.sent, self.totals, unplaced=len(self.unplaced))

    def post(self, numbers: Sequence[Any], message: Any) -> None:
        """Each receiver gets its own copy of a message that could be changed."""
        outbox, combine = self.outbox, self.program.combine
        copy = None if is_frozen(message) else copier(message)
        self.sent += len(numbers)
        for number in numbers:
            if copy:
                message = copy()
            if number not in outbox:
                outbox[number] = message if combine else [message]
            elif combine:
                outbox[number] = combine(outbox[number], message)
            else:
                outbox[number].append(message)

    def unknown(self, target: Any, row: int) -> tuple[Any]:
        """The outbox's key for an id that only another partition may know."""
        if isinstance(ids := self.part.ids, np.ndarray):
            limits: Any = np.iinfo(ids.dtype)
            valid = (
                isinstance(target, Real) and limits.min <= target <= limits.max and not target % 1
            )
        else:
            valid = isinstance(target, type(self.ids[row])) and (
                isinstance(target, str)
                or len(convert(as_ids([target], "target"), stored_kind(ids))[0]) > 0
            )
        if self.known.complete or not valid:
            raise no_such_vertex(target)
        self.unplaced.setdefault(target, row)
        return (target,)

    async def deliver(self, peer: Peer, reports: Sequence[Report], superstep: int) -> None:
        splits, combine = self.program.splits, self.program.combine
        if any(report.unplaced for report in reports):
            names, senders, ids = list(self.unplaced), list(self.unplaced.values()), self.part.ids
            ids = (
                np.array(names, ids.dtype)
                if isinstance(ids, np.ndarray)
                else convert(as_ids(names, "targets"), stored_kind(ids))[0]
            )
            found = await self.known.find(ids, senders, superstep)
            self.outbox |= {
                p: self.outbox.pop((n,)) for p, n in zip(found.tolist(), names, strict=True)
            }
            self.unplaced = {}
        parcels: dict[int, dict[int, Any]] = defaultdict(dict)
        for number, waiting in self.outbox.items():
            owner = bisect_right(splits, number) - 1
            parcels[owner][number - splits[owner]] = waiting
        self.outbox, inbox, row = {}, self.inbox, 0
        arrived = await peer.exchange(parcels)
        with blaming("combine", lambda: f"for vertex {brief(self.ids[row])}"):
            for parcel in arrived.values():
                for row, waiting in parcel.items():
                    if row not in inbox:
                        inbox[row] = [waiting] if combine else waiting
                    elif combine:
                        inbox[row][0] = combine(inbox[row][0], waiting)
                    else:
                        inbox[row] += waiting

    def saved(self) -> tuple[Any, dict[str, np.ndarray]]:
        return [self.vertex_values, self.edge_values, self.active, self.inbox], {}

    def restore(self, value: Any, arrays: State) -> None:
        self.vertex_values, self.edge_values, self.active, self.inbox = value

    def values(self) -> list[Any]:
        return self.vertex_values


class CurrentVertex:
    """What the function of a `pregel` program gets as `vertex`.

    Attributes
    ----------
    value : object
        The vertex's value. Only it and the items of `edge_values` can be set.

    Examples
    --------
    >>> def compute(vertex, messages):
    ...     vertex.value = vertex.out_degree
    ...     vertex.vote_to_halt()
    >>> g = ws.graph([1, 1], [2, 3])
    >>> result = hama.pregel(g, compute, value=0, debug=True)
    >>> result.to_dict()
    {1: 2, 2: 0, 3: 0}
    """

    __slots__ = ("_control", "_halted", "_home", "_row", "value")
    value: Any

    def __init__(self, home: Interpreted, control: Control) -> None:
        self._home = home
        self._control = control
        self._row = 0
        self._halted = False

    def __repr__(self) -> str:
        return f"<vertex {self.id!r} in superstep {self.superstep}, value {brief(self.value)}>"

    @property
    def id(self) -> UserValue:
        """The vertex's id."""
        return self._home.ids[self._row]

    @property
    def superstep(self) -> int:
        """The number of this superstep, from 0."""
        return self._control.superstep

    @property
    def phase(self) -> UserValue:
        """What the master last set as `phase`."""
        return self._control.phase

    @property
    def vertex_count(self) -> int:
        """The number of vertices in the graph."""
        return self._home.program.splits[-1]

    @property
    def out_degree(self) -> int:
        """The number of distinct out-edges."""
        starts = self._home.starts
        return starts[self._row + 1] - starts[self._row]

    def _mine(self, column: np.ndarray) -> list[Any]:
        starts = self._home.starts
        return column[starts[self._row] : starts[self._row + 1]].tolist()

    @property
    def neighbors(self) -> tuple[Any, ...]:
        """The ids that the out-edges lead to."""
        known = self._home.known
        return tuple(map(known.table.names.__getitem__, self._mine(known.targets)))

    def _weights(self) -> list[Any]:
        self._home.program.use_weights()
        weights = self._home.part.weights
        return [1.0] * self.out_degree if weights is None else self._mine(weights)

    @property
    def edge_values(self) -> list[Any]:
        """The out-edges' values, at first their weights or 1. Items can be set."""
        if self._row not in self._home.edge_values:
            self._home.edge_values[self._row] = self._weights()
        return self._home.edge_values[self._row]

    @property
    def edges(self) -> tuple[tuple[Any, Any], ...]:
        """(neighbour, value) of each out-edge."""
        values = self._home.edge_values.get(self._row) or self._weights()
        return tuple(zip(self.neighbors, values, strict=True))

    def send(self, target: UserValue, message: UserValue) -> None:
        """Send a message to any vertex, a neighbour or not.

        Parameters
        ----------
        target : id
            A vertex of the graph. An unknown id ends the job with an error.
        message : object
            The receiver gets a copy in the next superstep.

        Examples
        --------
        >>> def compute(vertex, messages):
        ...     vertex.value += sum(messages)
        ...     if vertex.superstep == 0 and vertex.id == 1:
        ...         vertex.send(3, 7)
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1, 1], [2, 3])
        >>> result = hama.pregel(g, compute, value=0, debug=True)
        >>> result.to_dict()
        {1: 0, 2: 0, 3: 7}
        """
        key: Any = self._home.known.table.positions.get(target)
        if key is None:
            key = self._home.unknown(target, self._row)
        self._home.post((key,), message)

    def send_along(self, edge: int, message: UserValue) -> None:
        """Send a message along one out-edge.

        Parameters
        ----------
        edge : int
            Its position in `neighbors` and `edges`.
        message : object
            The receiver gets a copy in the next superstep.

        Examples
        --------
        >>> def compute(vertex, messages):
        ...     vertex.value += sum(messages)
        ...     if vertex.superstep == 0 and vertex.id == 1:
        ...         vertex.send_along(vertex.neighbors.index(2), 7)
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1, 1], [2, 3])
        >>> result = hama.pregel(g, compute, value=0, debug=True)
        >>> result.to_dict()
        {1: 0, 2: 7, 3: 0}
        """
        start, stop = self._home.starts[self._row : self._row + 2]
        self._home.post((int(self._home.part.sources[range(start, stop)[edge]]),), message)

    def send_to_neighbors(self, message: UserValue) -> None:
        """Send a message along every out-edge.

        Parameters
        ----------
        message : object
            Each receiver gets a copy in the next superstep.

        Examples
        --------
        >>> def compute(vertex, messages):
        ...     vertex.value += sum(messages)
        ...     if vertex.superstep == 0 and vertex.id == 1:
        ...         vertex.send_to_neighbors(7)
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1, 1], [2, 3])
        >>> result = hama.pregel(g, compute, value=0, debug=True)
        >>> result.to_dict()
        {1: 0, 2: 7, 3: 7}
        """
        self._home.post(self._mine(self._home.part.sources), message)

    def vote_to_halt(self) -> None:
        """Sleep until a message comes. The job ends when all vertices sleep.

        Examples
        --------
        >>> def compute(vertex, messages):
        ...     vertex.value += 1
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1, 1], [2, 3])
        >>> result = hama.pregel(g, compute, value=0, debug=True)
        >>> result.to_dict()
        {1: 1, 2: 1, 3: 1}
        """
        self._halted = True

    def aggregate(self, name: str, value: UserValue) -> None:
        """Give a value to an aggregator. All vertices see the total in the next superstep.

        Parameters
        ----------
        name : str
            One of the job's `aggregators`.
        value : object
            What to add to it.

        Examples
        --------
        >>> def compute(vertex, messages):
        ...     vertex.aggregate("n", vertex.out_degree)
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1, 1], [2, 3])
        >>> result = hama.pregel(g, compute, value=0, aggregators={"n": sum}, debug=True)
        >>> result.aggregated
        {'n': 2}
        """
        combine, totals = self._home.program.aggregator(name)[0], self._home.totals
        totals[name] = combine(totals[name], private(value)) if name in totals else private(value)

    def aggregated(self, name: str) -> UserValue:
        """Read an aggregator's total of the last superstep.

        Parameters
        ----------
        name : str
            One of the job's `aggregators`.

        Returns
        -------
        object

        Examples
        --------
        >>> def compute(vertex, messages):
        ...     vertex.value = vertex.aggregated("n")
        ...     if vertex.superstep == 0:
        ...         return vertex.aggregate("n", 1)
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1, 1], [2, 3])
        >>> result = hama.pregel(g, compute, value=0, aggregators={"n": sum}, debug=True)
        >>> result.to_dict()
        {1: 3, 2: 3, 3: 3}
        """
        self._home.program.aggregator(name)
        return self._control.aggregated[name]
