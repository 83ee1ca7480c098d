"""Reads the pieces of a file or a frame on the workers."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, starmap
from typing import Any

from hama_ops.engines.dag import compute, persist_and_compute, scatter
from hama_ops.engines.mapreduce.runs import Frame
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Persisted, Vertex, place_of
from hama_ops.runtime.cluster import Cluster
from hama_ops.runtime.worker_memory import give_back_if_full

PIECES_PER_THREAD = 8  # sent ahead, so that a file that is streamed does not pile up unread
SPARE_BYTES = 1 << 20  # of spare copies, beyond a few times which they go to the driver's disk


def streamed_place(number: int) -> float:
    """Places for values of unknown number: however many there are, they lie evenly."""
    return int(f"{number:032b}"[::-1], 2) / 2**32


def scatter_streamed(cluster: Cluster, value: Any, number: int) -> Persisted:
    """Send one of an unknown number of values that cannot be read a second time."""
    spare = None if cluster.embedded else Frame(pickle.dumps(value, 5), 1, 0, SPARE_BYTES).load
    return scatter(cluster, "input", [value], [streamed_place(number)], spare)[0]


def ingest(
    cluster: Cluster,
    stage: str,
    pieces: Callable[[], Iterator[Any]],
    parse: Callable[[Any], Any],
    describe: Callable[[Any], Any],
) -> tuple[list[Persisted], list[Any]]:
    """Keep `parse(piece.read())` for each piece, and fetch what `describe` says of that.

    A piece whose worker cannot see the file is read by the driver, one piece at a time, and sent.
    One whose part is on a worker is read there.
    """
    threads = sum(worker.threads for worker in cluster.workers())

    rereading = _Rereading(pieces)

    def send(number: int, piece: Any) -> Vertex:
        """Gives the vertex that reads it."""
        if isinstance(part := piece.part, Vertex):
            return Vertex(stage, _decode, parse, piece.decode, part, place=part.place)
        place = place_of(number % threads, threads)
        [sent] = scatter(cluster, "piece", [piece], [place], partial(rereading.piece, number))
        return Vertex(stage, _read, parse, sent, place=place)

    def read(readers: list[Vertex]) -> tuple[list[Persisted], list[Any]]:
        return persist_and_compute(
            cluster, readers, pointwise("describe", partial(_describe, describe), readers)
        )

    contents: list[Persisted] = []
    facts: list[Any] = []
    sending = starmap(send, enumerate(pieces()))
    while sent := list(islice(sending, threads * PIECES_PER_THREAD)):
        held, told = read(sent)
        unseen = [number for number, fact in enumerate(told) if fact is None]
        first = len(contents)
        again = read(
            [send(first + n, compute(cluster, sent[n].inputs)[0].loaded()) for n in unseen]
        )
        for number, content, fact in zip(unseen, *again, strict=True):
            held[number], told[number] = content, fact
        contents += held
        facts += told
    return contents, facts


class _Rereading:
    """Gets a lost piece from the file again, so that the driver need not keep any."""

    def __init__(self, pieces: Callable[[], Iterator[Any]]) -> None:
        self._pieces = pieces
        self._rest: Iterator[Any] = iter(())
        self._next = math.inf

    def piece(self, number: int) -> Any:
        if number < self._next:  # a compressed file can only be read from its start
            self._rest, self._next = self._pieces(), 0
        piece = next(islice(self._rest, int(number - self._next), None))
        self._next = number + 1
        return piece.loaded()  # the new worker may not see the file


def _read(parse: Callable[[Any], Any], piece: Any) -> Any:
    if not piece.visible():
        return None
    content = piece.read()
    give_back_if_full()  # Arrow keeps what reading has freed: twice the content
    return parse(content)


def _decode(parse: Callable[[Any], Any], decode: Callable[[Any], Any], part: Any) -> Any:
    return parse(decode(part))


def _describe(describe: Callable[[Any], Any], content: Any) -> Any:
    return None if content is None else describe(content)
