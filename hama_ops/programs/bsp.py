"""Users' own loops: peers that exchange messages in supersteps, and the paper's nested map."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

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


def bsp(
    program: Callable[..., Awaitable[Any]],
    data: Any,
    *arguments: Any,
    debug: bool = False,
    workspace: Any = None,
) -> list[Any]:
    """Run `async program(peer, partition, *arguments)` on each partition, and list the results.

    `data` is a list of partitions, or a Matrix for its bands of rows. If it is a number, that many
    peers run `program(peer, *arguments)`. `debug` runs them in turn in the calling thread.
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
    """One of `count` peers. All must await the same calls, in the same order."""

    def __init__(self, peer: Peer) -> None:
        self.index = peer.index
        self.count = peer.count
        self.restored = peer.restored and peer.restored["state"]
        self.unsent = False
        self._peer = peer
        self._pending: str | None = None

    def require_awaited(self, cause: Exception | None = None) -> None:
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

    def send(self, target: int, message: Any) -> None:
        """Queue a copy of the message for the next `sync`."""
        self.require_awaited()
        if target not in range(self.count):
            raise InputError(f"there is no peer {brief(target)}: they are 0 to {self.count - 1}")
        self.unsent = True
        self._peer.send(int(target), private(message))

    def sync(self) -> Awaitable[list[Any]]:
        """Deliver what was sent. Gives this peer's messages, by sender, then as sent."""
        self.unsent = False
        return self._call("sync")

    def barrier(self) -> Awaitable[Any]:
        return self._call("barrier")

    def all_gather(self, value: Any) -> Awaitable[list[Any]]:
        """Every peer's value, in the peers' order."""
        return self._call("all_gather", private(value))

    def all_reduce(self, value: Any, combine: Callable[[Any, Any], Any]) -> Awaitable[Any]:
        """The values, combined two at a time in the peers' order."""
        return self._call("all_reduce", private(value), combine)

    def sum(self, value: Any) -> Awaitable[Any]:
        """The sum of numbers or arrays. Tuples are summed item by item."""
        return self._call("sum", private(value))

    def min(self, value: Any) -> Awaitable[Any]:
        return self._call("min", private(value))

    def max(self, value: Any) -> Awaitable[Any]:
        return self._call("max", private(value))

    def tick(
        self, state: Any = None, fraction: float | None = None, **figures: float
    ) -> Awaitable[None]:
        """End a superstep. After a lost worker the program starts again, with a `state` from one
        of its ticks as `peer.restored`. `fraction` and `figures` are shown as progress."""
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
class Iterated:
    """Where a nested map ended."""

    state: Any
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
    step: Callable[[Any, Any], Any],
    data: Any,
    state: Any,
    *,
    update: Callable[[Any, list[Any]], Any],
    until: Callable[[Any, Any], bool] | None = None,
    max_iterations: int = 1000,
    debug: bool = False,
    workspace: Any = None,
) -> Iterated:
    """The nested map of the HAMA paper, over partitions that stay on the workers:

        new = update(state, [step(partition, state) for partition in data])

    It repeats until `until(state, new)` holds, and raises NotConverged after `max_iterations`.
    Without `until` it runs exactly that many times.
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
