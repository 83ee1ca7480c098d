"""A user's Pregel program, and what its master sees and decides."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.engines.shipping import Portable
from hama_ops.engines.user_errors import brief, function
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.layout import Splits

Combine = Callable[[Any, Any], Any]

UserValue: TypeAlias = Any  # an id, a value, a message or a phase, in the type that the user chose


def _add(left: Any, right: Any) -> Any:
    return left + right


def _least(left: Any, right: Any) -> Any:
    return right if right < left else left  # numba's min takes no tuples


def _most(left: Any, right: Any) -> Any:
    return right if right > left else left


def _either(left: Any, right: Any) -> Any:
    return left or right


def _both(left: Any, right: Any) -> Any:
    return left and right


_NAMED: dict[str, tuple[Combine, Any]] = {
    "sum": (_add, 0),
    "min": (_least, math.inf),
    "max": (_most, -math.inf),
    "any": (_either, False),
    "all": (_both, True),
}
_BUILT_IN = {sum: "sum", operator.add: "sum", min: "min", max: "max", any: "any", all: "all"}


@dataclass(frozen=True)
class Program(Portable):
    compute: Callable[[Any, Any], None]
    value: Any
    message: Any
    combine: Combine | None
    aggregators: dict[str, tuple[Combine, Any]]  # each with its value when nothing is given
    master: Callable[[Master], None] | None
    phase: Any
    compiled: bool
    splits: Splits
    limit: int = field(metadata=ITERATION_LIMIT)
    weight_question: str = ""
    columns: tuple[str, ...] = ()  # of the result
    insists: bool = False  # on those, since the user named them

    def use_weights(self) -> None:
        if self.weight_question:
            raise InputError(self.weight_question)

    def aggregator(self, name: Any) -> tuple[Combine, Any]:
        if name not in self.aggregators:
            raise InputError(
                f"there is no aggregator {brief(name)}: declare it, as in "
                f"aggregators={{{brief(name)}: 'sum'}}"
            )
        return self.aggregators[name]


def ordinary(name: str, given: Any) -> Any:
    """A function whose body runs when it is called."""
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(test(function(name, given)) for test in tests):
        raise InputError(f"{name} must be an ordinary function, without yield or async")
    return given


def combiner(name: str, given: Any) -> Combine:
    named = _named(given)
    if not named and not callable(given):
        raise InputError(
            f"{name} must be one of {', '.join(_NAMED)}, or a function of two values, "
            f"not {brief(given)}"
        )
    return named[0] if named else given


def aggregators_of(given: Any, compiled: bool) -> dict[str, tuple[Combine, Any]]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError("aggregators must map names to kinds, as in {'total': 'sum'}")
    found = {}
    for name, kind in given.items():
        if isinstance(kind, tuple | list) and len(kind) == 2:
            found[name] = combiner(f"the aggregator {name!r}", kind[0]), kind[1]
        elif named := _named(kind):
            found[name] = (_add, 0.0) if compiled and named[0] is _add else named
        else:
            raise InputError(
                f"the aggregator {name!r} must be one of {', '.join(_NAMED)}, or a pair of "
                f"a function of two values and a starting value, not {brief(kind)}"
            )
    return found


def _named(given: Any) -> tuple[Combine, Any] | None:
    name = next((name for known, name in _BUILT_IN.items() if known is given), given)
    return _NAMED.get(name.lower()) if isinstance(name, str) else None


@dataclass
class Control:
    """What all partitions agree on before a superstep."""

    superstep: int
    phase: Any
    aggregated: dict[str, Any]
    active: int
    messages: int = 0  # on their way
    sent: int = 0  # in all supersteps
    memory: dict[Any, Any] = field(default_factory=dict)
    halted: bool = False
    woken: bool = False


class Master:
    """What the `master` function of a `pregel` program gets.

    That function runs before each superstep, and once more when all vertices have halted.

    Examples
    --------
    >>> def master(master):
    ...     master.phase = 5
    >>> def compute(vertex, messages):
    ...     vertex.value = vertex.phase
    ...     vertex.vote_to_halt()
    >>> g = ws.graph([1], [2])
    >>> options = {"value": 0, "master": master, "debug": True}
    >>> hama.pregel(g, compute, **options).to_dict()
    {1: 5, 2: 5}
    """

    __slots__ = ("_control", "_program")

    def __init__(self, program: Program, control: Control) -> None:
        self._program = program
        self._control = control

    @property
    def superstep(self) -> int:
        """The one about to run."""
        return self._control.superstep

    @property
    def active(self) -> int:
        """How many vertices have not voted to halt."""
        return self._control.active

    @property
    def messages(self) -> int:
        """How many were sent in the last superstep."""
        return self._control.messages

    @property
    def memory(self) -> dict[Any, Any]:
        """The master's own notes, which last from superstep to superstep."""
        return self._control.memory

    @property
    def phase(self) -> UserValue:
        """What vertices see as `vertex.phase`, until it is set again."""
        return self._control.phase

    @phase.setter
    def phase(self, phase: UserValue) -> None:
        self._control.phase = phase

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
        >>> def master(master):
        ...     if master.aggregated("n") >= 6:
        ...         master.halt()
        >>> def compute(vertex, messages):
        ...     vertex.value += 1
        ...     vertex.aggregate("n", vertex.value)
        >>> g = ws.graph([1], [2])
        >>> options = {"value": 0, "master": master, "aggregators": {"n": sum}, "debug": True}
        >>> hama.pregel(g, compute, **options).to_dict()
        {1: 3, 2: 3}
        """
        self._program.aggregator(name)
        return self._control.aggregated[name]

    def set(self, name: str, value: UserValue) -> None:
        """Replace what vertices get from `aggregated(name)` in the coming superstep.

        Parameters
        ----------
        name : str
            One of the job's `aggregators`.
        value : object
            What they get.

        Examples
        --------
        >>> def master(master):
        ...     master.set("n", 9)
        >>> def compute(vertex, messages):
        ...     vertex.value = vertex.aggregated("n")
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1], [2])
        >>> options = {"value": 0, "master": master, "aggregators": {"n": sum}, "debug": True}
        >>> hama.pregel(g, compute, **options).to_dict()
        {1: 9, 2: 9}
        """
        self._program.aggregator(name)
        self._control.aggregated[name] = value

    def wake(self) -> None:
        """Make every vertex run in the coming superstep.

        Examples
        --------
        >>> def master(master):
        ...     if master.superstep < 3:
        ...         master.wake()
        >>> def compute(vertex, messages):
        ...     vertex.value += 1
        ...     vertex.vote_to_halt()
        >>> g = ws.graph([1], [2])
        >>> options = {"value": 0, "master": master, "debug": True}
        >>> hama.pregel(g, compute, **options).to_dict()
        {1: 3, 2: 3}
        """
        self._control.woken = True

    def halt(self) -> None:
        """End the job, before the coming superstep.

        Examples
        --------
        >>> def master(master):
        ...     if master.superstep == 4:
        ...         master.halt()
        >>> def compute(vertex, messages):
        ...     vertex.value += 1
        >>> g = ws.graph([1], [2])
        >>> options = {"value": 0, "master": master, "debug": True}
        >>> hama.pregel(g, compute, **options).to_dict()
        {1: 4, 2: 4}
        """
        self._control.halted = True


@dataclass(frozen=True)
class Report:
    """What one partition did in a superstep."""

    active: int
    messages: int
    totals: dict[str, Any]  # of the aggregators that were given something
    broadcast: int = 0  # of the messages, those that still wait at their senders
    unplaced: int = 0  # and those to ids that the partition does not know
