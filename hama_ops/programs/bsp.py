"""Users' own loops: peers that exchange messages in supersteps, and the paper's nested map."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.engines.shipping import Portable
from hama_ops.engines.user_errors import blaming, brief, function
from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.errors import InputError, NotConverged, whole_number
from hama_ops.linalg.matrix.blocks import assemble_or_zeros
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.programs.copies import private
from hama_ops.programs.identity import run_digest
from hama_ops.programs.runner import Runner, context_for, runner_for

if TYPE_CHECKING:
    from hama_ops.workspace import Workspace

T = TypeVar("T")
State = TypeVar("State")


def bsp(
    program: Callable[..., Awaitable[T]],
    data: Matrix | Iterable[object] | int,
    *arguments: object,
    debug: bool = False,
    workspace: Workspace | None = None,
) -> list[T]:
    """Run your own bulk-synchronous (BSP) program, with a peer for each partition of the data.

    Parameters
    ----------
    program : async function
        ``program(peer, partition, *arguments)``, where `peer` is a `UserPeer`. All peers must
        await the same calls in the same order.
    data : list, Matrix or int
        The partitions; a Matrix, of which each peer gets a band of rows; or a number of peers,
        which then run ``program(peer, *arguments)``.
    *arguments
        Passed to every peer.
    debug : bool
        Run everything in the calling thread, where `breakpoint()` and `print` work.
    workspace : Workspace, optional
        Where to run. By default that of the data, else the newest one.

    Returns
    -------
    list
        What each peer returned.

    Raises
    ------
    ProgramError
        If the program raises.
    InputError
        If it is not `async`, lacks an `await`, or its peers make different calls.

    Examples
    --------
    >>> async def share(peer, numbers):
    ...     return sum(numbers) / await peer.sum(sum(numbers))
    >>> hama.bsp(share, [[1, 2], [3, 6]])
    [0.25, 0.75]
    """
    if not inspect.iscoroutinefunction(function("the program", program)):
        raise InputError(
            "a BSP program must be written `async def program(peer, ...)`, "
            "with `await` before each call that involves other peers"
        )
    runner = runner_for(context_for(workspace, data), debug)
    given = _Given(program, arguments)
    runner.pack("the program", given)
    digest = run_digest(program, arguments)
    return runner.loop("bsp", _host, [(given, digest, *p) for p in _partitions(runner, data)])[1]


def _partitions(runner: Runner, data: Any) -> list[list[Vertex]]:
    if isinstance(data, int):
        return [[] for _ in range(whole_number("the number of peers", data, least=1))]
    if isinstance(data, Matrix):
        return [[_band(data, index)] for index in range(data.partitions)]
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | Mapping):
        raise InputError(f"data must be a list of partitions or a Matrix, not {brief(data)}")
    if not (items := list(data)):
        raise InputError("data needs at least one partition")
    return [[runner.hold("input", item, place_of(i, len(items)))] for i, item in enumerate(items)]


def _band(matrix: Matrix, index: int) -> Vertex:
    grid = matrix.grid
    top, bottom = grid.layout.rows[index : index + 2]
    parts, _ = grid.window(slice(top, bottom), slice(0, grid.shape[1]))
    shape = (bottom - top, grid.shape[1])
    place = place_of(index, matrix.partitions)
    return Vertex("rows", _rows, matrix.ndim, parts, shape, grid.dtype, grid.sparse, place=place)


def _rows(dimensions: int, *arguments: Any) -> Any:
    block = assemble_or_zeros(*arguments)
    return block[:, 0] if dimensions == 1 else block


@dataclass(frozen=True)
class _Given(Portable):
    """Kept whole, so that a list among the user's arguments is not searched for vertices."""

    program: Callable[..., Awaitable[Any]]
    arguments: tuple[Any, ...]


async def _host(peer: Peer, given: _Given, digest: str, *partition: Any) -> Outcome:
    guest = UserPeer(peer)
    try:
        with blaming("the program", lambda: f"on peer {peer.index}"):
            result = await given.program(guest, *map(private, (*partition, *given.arguments)))
    except Exception as error:
        guest.require_awaited(error)  # the likely cause of whatever went wrong next
        raise
    guest.require_awaited()
    if guest.unsent:
        raise InputError("the program ended with messages unsent: `await peer.sync()` sends them")
    await _agree(peer, "has ended")
    return Outcome(told=result)


class UserPeer:
    """What a `bsp` program gets as `peer`: its place among the peers, and the calls between them.

    All peers must await the same calls, in the same order.

    Attributes
    ----------
    index : int
        Which peer this is, from 0.
    count : int
        How many peers there are.
    restored : object
        The state to go on from, out of an earlier `tick`, or None at a fresh start.

    Examples
    --------
    >>> async def place(peer):
    ...     return peer.index, peer.count
    >>> hama.bsp(place, 2)
    [(0, 2), (1, 2)]
    """

    def __init__(self, peer: Peer) -> None:
        self.index = peer.index
        self.count = peer.count
        self.restored = peer.restored and peer.restored["state"]
        self.unsent = False
        self._peer = peer
        self._pending: str | None = None

    def require_awaited(self, cause: Exception | None = None) -> None:
        """Internal: refuse to go on while a call has not been awaited."""
        if self._pending:
            call = f"peer.{self._pending}(...)"
            raise InputError(f"{call} was never awaited: write `await {call}`") from cause

    def _call(self, name: str, *arguments: Any, **figures: float) -> Awaitable[Any]:
        call: Any = (
            partial(_fold, self._peer) if name == "all_reduce" else getattr(self._peer, name)
        )
        self.require_awaited()
        self._pending = name

        async def start() -> Any:
            self._pending = None
            await _agree(self._peer, f"calls {name}")
            return private(await call(*arguments, **figures))

        return _Call(start)

    def send(self, target: int, message: object) -> None:
        """Queue a copy of a message, which the next `sync` delivers.

        Parameters
        ----------
        target : int
            The index of the peer that gets it.
        message : object
            Anything that pickles.

        Raises
        ------
        InputError
            If there is no such peer.

        Examples
        --------
        >>> async def program(peer):
        ...     peer.send((peer.index + 1) % peer.count, peer.index)
        ...     return await peer.sync()
        >>> hama.bsp(program, 3)
        [[2], [0], [1]]
        """
        self.require_awaited()
        if target not in range(self.count):
            raise InputError(f"there is no peer {brief(target)}: they are 0 to {self.count - 1}")
        self.unsent = True
        self._peer.send(int(target), private(message))

    def sync(self) -> Awaitable[list[Any]]:
        """Deliver what all peers have sent.

        Returns
        -------
        awaitable of list
            This peer's messages, by sender and then as sent.

        Examples
        --------
        >>> async def program(peer):
        ...     peer.send(0, peer.index)
        ...     return await peer.sync()
        >>> hama.bsp(program, 3)
        [[0, 1, 2], [], []]
        """
        self.unsent = False
        return self._call("sync")

    def barrier(self) -> Awaitable[None]:
        """Wait until every peer has come this far.

        Returns
        -------
        awaitable

        Examples
        --------
        >>> async def program(peer):
        ...     await peer.barrier()
        >>> hama.bsp(program, 3)
        [None, None, None]
        """
        return self._call("barrier")

    def all_gather(self, value: T) -> Awaitable[list[T]]:
        """Collect every peer's value, in the peers' order.

        Parameters
        ----------
        value : object
            This peer's share.

        Returns
        -------
        awaitable of list
            The same for every peer.

        Examples
        --------
        >>> async def program(peer):
        ...     return await peer.all_gather(10 * peer.index)
        >>> hama.bsp(program, 2)
        [[0, 10], [0, 10]]
        """
        return self._call("all_gather", private(value))

    def all_reduce(self, value: T, combine: Callable[[T, T], T]) -> Awaitable[T]:
        """Combine every peer's value, from left to right in the peers' order.

        Parameters
        ----------
        value : object
            This peer's share.
        combine : callable
            Makes one value of two. It need not be associative.

        Returns
        -------
        awaitable
            The same for every peer.

        Examples
        --------
        >>> async def program(peer):
        ...     return await peer.all_reduce("abc"[peer.index], lambda a, b: a + b)
        >>> hama.bsp(program, 3)
        ['abc', 'abc', 'abc']
        """
        return self._call("all_reduce", private(value), combine)

    def sum(self, value: T) -> Awaitable[T]:
        """Add up every peer's value. Tuples are summed item by item.

        Parameters
        ----------
        value : number, array or tuple
            This peer's share.

        Returns
        -------
        awaitable
            The same for every peer.

        Examples
        --------
        >>> async def program(peer):
        ...     return await peer.sum(peer.index)
        >>> hama.bsp(program, 3)
        [3, 3, 3]
        """
        return self._call("sum", private(value))

    def min(self, value: T) -> Awaitable[T]:
        """Find the least of every peer's value; of arrays, entry by entry.

        Parameters
        ----------
        value : number or array
            This peer's share.

        Returns
        -------
        awaitable
            The same for every peer.

        Examples
        --------
        >>> async def program(peer):
        ...     return int(await peer.min(peer.index))
        >>> hama.bsp(program, 3)
        [0, 0, 0]
        """
        return self._call("min", private(value))

    def max(self, value: T) -> Awaitable[T]:
        """Find the greatest of every peer's value; of arrays, entry by entry.

        Parameters
        ----------
        value : number or array
            This peer's share.

        Returns
        -------
        awaitable
            The same for every peer.

        Examples
        --------
        >>> async def program(peer):
        ...     return int(await peer.max(peer.index))
        >>> hama.bsp(program, 3)
        [2, 2, 2]
        """
        return self._call("max", private(value))

    def tick(
        self, state: object = None, fraction: float | None = None, **figures: float
    ) -> Awaitable[None]:
        """End a superstep: show progress, and offer a state for a checkpoint.

        Tick about once a second, or more often. After a lost worker the program starts again,
        with the `state` of one of its ticks as `peer.restored`.

        Parameters
        ----------
        state : object, optional
            Numbers, strings and arrays, or lists, tuples, sets and dicts of those. It is not
            saved while this peer has messages that no `sync` has delivered.
        fraction : float, optional
            How far the program is, from 0 to 1.
        **figures : float
            Numbers to show as progress, such as a residual.

        Returns
        -------
        awaitable

        Examples
        --------
        >>> async def program(peer):
        ...     done = peer.restored or 0
        ...     while done < 5:
        ...         done += 1
        ...         await peer.tick(done, done / 5)
        ...     return done
        >>> hama.bsp(program, 2)
        [5, 5]
        """
        saved: Any = None if state is None or self.unsent else partial(dict, state=state)
        return self._call("tick", saved, fraction, **figures)


async def _fold(peer: Peer, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """From left to right, since a user's function need not be associative."""

    def fold() -> Any:
        with blaming("the function of all_reduce"):
            return reduce(combine, values)

    values = await peer.all_gather(value)
    return await peer.shared(fold)


async def _agree(peer: Peer, doing: str) -> None:
    """Peers on different workers would wait for ever, or mix up their values, if they differed."""
    first_to = await peer.all_reduce({doing: peer.index}, lambda earlier, later: later | earlier)
    if len(first_to) > 1:
        usual, other, *_ = sorted(first_to, key=first_to.get)
        raise InputError(
            f"peer 0 {usual} while peer {first_to[other]} {other}: "
            "all peers must await the same calls, in the same order"
        )


class _Call:
    """Unlike a coroutine, it gives no warning of its own if it is never awaited."""

    def __init__(self, start: Callable[[], Awaitable[Any]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._start().__await__()


@dataclass(frozen=True)
class Iterated(Generic[State]):
    """The result of `iterate`.

    Attributes
    ----------
    state : object
        The last state.
    iterations : int
        How many times the state was updated.
    converged : bool
        False only in the `result` of a `NotConverged`.

    Examples
    --------
    >>> hama.iterate(max, [1, 2], 0, update=lambda _, parts: sum(parts), max_iterations=1)
    Iterated(state=3, iterations=1, converged=True)
    """

    state: State
    iterations: int
    converged: bool


@dataclass(frozen=True)
class _Nested(Portable):
    step: Callable[[Any, Any], Any]
    update: Callable[[Any, list[Any]], Any]
    until: Callable[[Any, Any], bool] | None
    start: Any
    limit: int = field(metadata=ITERATION_LIMIT)


def iterate(
    step: Callable[[Any, State], T],
    data: Matrix | Iterable[object] | int,
    state: State,
    *,
    update: Callable[[State, list[T]], State],
    until: Callable[[State, State], bool] | None = None,
    max_iterations: int = 1000,
    debug: bool = False,
    workspace: Workspace | None = None,
) -> Iterated[State]:
    """Repeat a map over partitions that stay on the workers, and an update of a shared state.

    This is the nested map of the HAMA paper. Each iteration computes
    ``new = update(state, [step(partition, state) for partition in data])``.

    Parameters
    ----------
    step : callable
        ``step(partition, state)`` gives a partition's part.
    data : list, Matrix or int
        The partitions; a Matrix, for its bands of rows; or n, for the numbers 0 to n - 1.
    state : object
        The first state.
    update : callable
        ``update(state, parts)`` gives the next state.
    until : callable, optional
        Stop when ``until(state, new)`` holds.
    max_iterations : int
        The limit. Without `until`, exactly this many iterations run.
    debug : bool
        Run everything in the calling thread, where `breakpoint()` and `print` work.
    workspace : Workspace, optional
        Where to run. By default that of the data, else the newest one.

    Returns
    -------
    Iterated

    Raises
    ------
    NotConverged
        If `until` does not hold in time. Its `result` has the last state.
    ProgramError
        If one of the functions raises.

    Examples
    --------
    The mean of numbers, by gradient descent:

    >>> found = hama.iterate(
    ...     lambda numbers, mean: np.sum(np.array(numbers) - mean),
    ...     [[1, 2], [3, 6]],
    ...     0.0,
    ...     update=lambda mean, parts: mean + 0.2 * sum(parts),
    ...     until=np.isclose,
    ... )
    >>> print(round(found.state, 3))
    3.0
    """
    if isinstance(data, int):
        data = range(data)
    rules = _Nested(
        function("step", step),
        function("update", update),
        None if until is None else function("until", until),
        state,
        whole_number("max_iterations", max_iterations),
    )
    runner = runner_for(context_for(workspace, data), debug)
    runner.pack("step, update, until or the state", rules)
    digest = run_digest(step, update, until, state)
    arguments = [(rules, digest, *partition) for partition in _partitions(runner, data)]
    result: Iterated = runner.loop("iterate", _repeat, arguments)[1][0]
    if not result.converged:
        raise NotConverged(
            f"`until` did not hold after {result.iterations} iterations: raise max_iterations",
            result,
        )
    return result


async def _repeat(peer: Peer, rules: _Nested, digest: str, partition: Any) -> Iterated | None:
    partition = private(partition)
    state, done = peer.restored["state"] if peer.restored else (rules.start, 0)
    stop = False

    def when() -> str:
        return f"in iteration {done}"

    while done < rules.limit and not stop:
        with blaming("step", lambda: f"on partition {peer.index} {when()}"):
            part = rules.step(partition, private(state))
        parts, verdict = await peer.exchange({0: part}), None
        if peer.index == 0:  # one peer decides, so that all agree even if the functions are random
            with blaming("update", when):
                new = rules.update(private(state), list(map(private, parts.values())))
            with blaming("until", when):
                verdict = new, bool(rules.until and rules.until(state, new))
        state, stop = (await peer.all_gather(verdict))[0]
        done += 1
        if not stop:
            fraction = None if rules.until else done / rules.limit
            saved: Any = partial(dict, state=(state, done))
            final = bool(rules.until) and done == rules.limit
            await peer.tick(saved, fraction, final=final, iteration=done)
    return None if peer.index else Iterated(state, done, stop or not rules.until)
