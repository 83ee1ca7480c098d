"""Where a user's program runs: on worker processes, or in the calling thread for a debugger."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from typing import Any, cast

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.bsp.loop import Program
from hama_ops.engines.bsp.member import Member
from hama_ops.engines.context import Context
from hama_ops.engines.dag import Bound, compute, persist_and_compute, scatter
from hama_ops.engines.ingest import scatter_streamed, streamed_place
from hama_ops.engines.job import job_on
from hama_ops.engines.shipping import Cargo, Packed, Portable
from hama_ops.engines.user_errors import brief
from hama_ops.engines.vertex import Persisted, Vertex, ancestry, find
from hama_ops.errors import InputError
from hama_ops.runtime.cluster import Cluster, WorkerInfo

LIBRARY_BYTES = 1 << 20  # a larger one goes to each worker once, and not with each task
Kept = tuple[Sequence[Vertex], list[Any]]  # resident results, and values for the driver


def context_for(workspace: Any, *data: Any) -> Context:
    """That of the given workspace, else of the data, else the newest."""
    if workspace is not None and not isinstance(getattr(workspace, "context", None), Context):
        raise InputError(f"workspace must come from hama.connect(), and is {brief(workspace)}")
    contexts = (getattr(holder, "context", None) for holder in (workspace, *data))
    return next((c for c in contexts if isinstance(c, Context)), None) or Context.current()


def runner_for(context: Context, debug: bool, compiled: bool = False) -> Runner:
    return Here(context) if debug else Runner(context, compiled)


class Runner:
    """Runs on the workers. Only compiled code, which frees the GIL, shares a process."""

    def __init__(self, context: Context, compiled: bool = False) -> None:
        self.context = context
        self._compiled = compiled
        self._cargo = Cargo()
        self._library: Persisted | None = None

    @cached_property
    def cluster(self) -> Cluster:
        return self.context.cluster if self._compiled else self.context.cluster_for_python()

    def workers(self) -> list[WorkerInfo]:
        return self.cluster.workers()

    def admit(self, name: str, value: Any) -> None:
        """Refuse early what could not get to where it will run."""
        self._cargo.check(name, value)

    def pack(self, name: str, program: Portable) -> None:
        """Fix the functions as they are now, for all vertices that will get them."""
        program.pack(name, self._cargo)

    def code(self, name: str, function: Any) -> Any:
        """The same for one function, as an argument of vertices."""
        return self._cargo.code(name, function)

    def pickled(self, name: str, value: Any) -> bytes:
        return self._cargo.pickled(name, value)

    def inherit(self, earlier: Runner) -> None:
        """Take along the classes of an earlier job, whose results this one reads."""
        for kind in earlier._cargo.classes:
            self._cargo.refer(kind)

    def sees(self, visible: Callable[[], bool]) -> bool:
        """Whether some files are within reach of every worker."""
        return self.context.cluster.sees(visible)

    def hold(self, stage: str, value: Any, place: float) -> Vertex:
        """A value of the driver, as a vertex whose users take a `private` copy."""
        return scatter(self.cluster, stage, [self._cargo.data(stage, value)], [place])[0]

    def hold_streamed(self, value: Any, index: int) -> Vertex:
        """One of an unknown number of inputs. The driver's spare copy goes to its disk."""
        return scatter_streamed(self.cluster, value, index)

    def job(self, name: str) -> AbstractContextManager[Any]:
        """Makes several steps one job, to be listed and cancelled."""
        return job_on(self.cluster, name)

    def step(self, kept: Sequence[Vertex], fetched: Sequence[Vertex]) -> Kept:
        library = self._cargo.seal()
        if len(library.data) > LIBRARY_BYTES and not self.cluster.embedded:
            for vertex in ancestry([*kept, *fetched]):
                if list(find(vertex.arguments, (Packed, Portable))):
                    self._cargo.apart = True  # never for a loop's results: it may run again
                    self._library = self._library or scatter(self.cluster, "modules", [library])[0]
                    vertex.inputs = tuple(dict.fromkeys([*vertex.inputs, self._library]))
        return persist_and_compute(self.cluster, kept, fetched)

    def fetch(self, vertices: Sequence[Vertex]) -> list[Any]:
        return self.step([], vertices)[1]

    def loop(
        self, stage: str, program: Program, arguments: Sequence[Sequence[Any]], state_bytes: int = 0
    ) -> Kept:
        self._cargo.seal()
        finished = run_loop(self.cluster, stage, program, arguments, state_bytes=state_bytes)
        return finished.kept, finished.told


class Here(Runner):
    """Runs one vertex or partition after another, so breakpoints and prints just work."""

    @cached_property
    def cluster(self) -> Cluster:
        return self.context.cluster

    def workers(self) -> list[WorkerInfo]:
        return [WorkerInfo("here", 1, self.context.cluster.workers()[0].memory)]

    def admit(self, name: str, value: Any) -> None:
        pass

    def pack(self, name: str, program: Portable) -> None:
        pass

    def code(self, name: str, function: Any) -> Any:
        return function

    def hold(self, stage: str, value: Any, place: float | None) -> Vertex:
        return Vertex(stage, lambda: value, place=place)

    def hold_streamed(self, value: Any, index: int) -> Vertex:
        return self.hold("input", value, streamed_place(index))

    def job(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def step(self, kept: Sequence[Vertex], fetched: Sequence[Vertex]) -> Kept:
        results: dict[Vertex, Any] = {}
        for vertex in ancestry([*kept, *fetched]):
            if isinstance(vertex, Persisted):
                [results[vertex]] = compute(vertex.cluster, [vertex])
            else:
                results[vertex] = Bound(vertex)(*map(results.__getitem__, vertex.inputs))
        held = [self.hold(vertex.stage, results[vertex], vertex.place) for vertex in kept]
        return held, [results[vertex] for vertex in fetched]

    def loop(
        self, stage: str, program: Program, arguments: Sequence[Sequence[Any]], state_bytes: int = 0
    ) -> Kept:
        given = self.fetch([Vertex(stage, lambda *values: values, *some) for some in arguments])
        seat = _LoneSeat()
        with seat.cleanup:
            member = Member(cast(Any, seat), [0] * len(given))
            member.programs = [program(Peer(i, len(given), None), *a) for i, a in enumerate(given)]
            outcomes: list[Any] = [None]
            while not isinstance(outcomes[0], Outcome):  # it also returns at a final tick
                try:
                    member.run(float("inf")).send(None)  # with no other member, it never waits
                except StopIteration as end:
                    outcomes = end.value
        return [self.hold(stage, o.kept, None) for o in outcomes], [o.told for o in outcomes]


class _LoneSeat:
    """The seat and the links of a gang of one."""

    rank = 0
    threads = 1

    def __init__(self) -> None:
        self.links = self
        self.cleanup = ExitStack()

    def check(self) -> None:
        pass

    async def swap(self, sends: Any, sources: Any) -> list[Any]:
        return []
