"""The loop stage's entry point, and its results."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hama_ops.engines.bsp.driver import Driver, Loop
from hama_ops.engines.dag import Bound, persist
from hama_ops.engines.dry_run import about_to_run
from hama_ops.engines.job import job_on
from hama_ops.engines.vertex import Persisted, Recipe, Vertex, place_of
from hama_ops.runtime.cluster import Cluster, Future

Program = Callable[..., Coroutine[Any, Any, Any]]


@dataclass(frozen=True)
class Finished:
    """The `Outcome` of each partition."""

    kept: list[Persisted]
    told: list[Any]


def run_loop(
    cluster: Cluster,
    stage: str,
    program: Program,
    arguments: Sequence[Sequence[Any]],
    note: str = "",
    state_bytes: int = 0,
) -> Finished:
    """Run `program(peer, *arguments[p])` for each partition p. Vertices give their results.

    `note` ends the loop's plan. `state_bytes` is about what all the programs will allocate.
    """
    partitions = [
        Vertex(stage, program, *given, place=place_of(index, len(arguments)), note=note)
        for index, given in enumerate(arguments)
    ]
    about_to_run(cluster, partitions, "bsp")
    with job_on(cluster, stage) as job:
        # Inputs come first: a member that waited for them could hold the thread that makes them.
        sources = list(dict.fromkeys(source for p in partitions for source in p.inputs))
        held = dict(zip(sources, persist(cluster, sources), strict=True))
        inputs = [[held[source].recipe for source in p.inputs] for p in partitions]
        loop = Loop(cluster, stage, list(map(Bound, partitions)), inputs, state_bytes)
        futures, told = Driver(loop, job).finish()
    again = partial(_again, loop, {})
    needs = tuple(result.recipe for result in held.values())
    kept = []
    for index, (partition, future) in enumerate(zip(partitions, futures, strict=True)):
        recipe = Recipe(stage, partition.place, supply=partial(again, index), needs=needs)
        kept.append(Persisted(stage, cluster, future, partition.place, recipe=recipe))
    return Finished(kept, told)


def _again(loop: Loop, spare: dict[int, Future], index: int) -> Future:
    """One lost result. The loop runs once more for all that are lost together."""
    if index not in spare:
        with job_on(loop.cluster, loop.stage) as job:
            spare.update(enumerate(Driver(loop, job).finish()[0]))
            job.at_end(spare.clear)
    return spare.pop(index)
