"""PageRank, as LDBC Graphalytics defines it: ranks sum to 1, and sinks give theirs to all.

Power iteration that pulls: a vertex adds up the shares of its in-neighbours, so no two threads
write to one place. A superstep moves 8 bytes for each vertex that another worker reads, and makes
one sum. Repeated edges count once, or add their weights, and a self-loop is an edge like any other.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.engines.choice import run_on
from hama_ops.engines.dag import persist
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.engines.origin import derived
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError, NotConverged, positive_number, whole_number
from hama_ops.graph.adjacency import require_strengths
from hama_ops.graph.algorithms import pagerank_shuffled
from hama_ops.graph.convert import as_graph
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.running import GraphLike, also_from, finish, require_room, run
from hama_ops.graph.tiles import Tiles, tile
from hama_ops.graph.values import VertexValues
from hama_ops.graph.vertex_weights import weights_by_row
from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits

UNDAMPED_ITERATIONS = 10_000
TILED_VERTICES = 1 << 18  # the shares of fewer fit the cache as they are
LANES = 256
EVEN = np.zeros(0)
Amounts = VertexValues | Mapping[Any, float]


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    damping: float
    weighted: bool
    tol: float | None
    count: int | None  # a fixed one, in place of tol: a checkpoint must not be past it
    iterations: int = field(metadata=ITERATION_LIMIT)


def pagerank(
    graph: GraphLike,
    damping: float = 0.85,
    *,
    tol: float | None = None,
    iterations: int | None = None,
    max_iterations: int | None = None,
    weighted: bool = False,
    personalization: Amounts | Iterable[int | str] | None = None,
    start: Amounts | None = None,
    missing_ok: bool = False,
    engine: str = "auto",
) -> VertexValues:
    """Rank the vertices, by iterating until sum(abs(new - old)) <= tol.

    Parameters
    ----------
    graph : Graph, table, NetworkX graph or square matrix
    damping : float
        The chance of following an edge, from 0 to 1.
    tol : float, optional
        The default is 1e-8.
    iterations : int, optional
        Iterate exactly this many times instead.
    max_iterations : int, optional
        The default is what the damping needs in the worst case.
    weighted : bool
        Split a rank over the out-edges by their weights.
    personalization : list of ids, dict or VertexValues, optional
        Where jumps land and sinks lead: evenly among ids, or by an amount for each id.
    start : dict or VertexValues, optional
        Earlier ranks. Of several columns, `rank` counts. Ids that have left the graph are ignored,
        and a vertex that has no rank starts at 1 / n.
    missing_ok : bool
        Ignore ids of `personalization` that are not in the graph.
    engine : str
        "auto", "bsp", "mapreduce" or an installed one.

    Returns
    -------
    VertexValues
        The column `rank`, which sums to 1, with the facts `iterations`, `converged`, `residual`
        (the last change) and `history`.

    Raises
    ------
    NotConverged
        After `max_iterations`. Its `result` holds the ranks so far.
    InputError
        If `personalization` names an id that is not a vertex, or gives no vertex more than 0.

    Examples
    --------
    >>> hama.pagerank(ws.graph([1], [2]), personalization=[2, 9], missing_ok=True).to_dict()
    {1: 0.0, 2: 1.0}
    """
    graph = as_graph(graph)
    if not isinstance(damping, Real) or not 0 <= float(damping) <= 1:
        raise InputError(f"damping must be a number from 0 to 1, not {damping!r}")
    if iterations is None:
        tol = positive_number("tol", 1e-8 if tol is None else tol)
        if max_iterations is None:
            max_iterations = _worst_case(damping, tol)
        limit = whole_number("max_iterations", max_iterations, least=1)
    elif tol is None and max_iterations is None:
        limit = whole_number("iterations", iterations)
    else:
        raise InputError("iterations fixes the count: leave out tol and max_iterations")
    weighted = bool(weighted) and graph.use_weights(required=True)
    if isinstance(start, VertexValues) and "rank" in start.columns:
        start = start["rank"]
    settings = {"damping": float(damping), "tol": tol, "iterations": limit, "weighted": weighted}
    settings |= {"personalization": personalization, "start": start}
    if missing_ok:  # an installed engine need not know it otherwise
        settings["missing_ok"] = True
    engines = {"bsp": partial(_rank, False), "mapreduce": partial(_rank, True)}
    result = also_from(run_on(engine, "pagerank", engines, graph, settings), personalization, start)
    if not result.facts.get("converged", True):
        raise NotConverged(
            f"PageRank still changed by {result.residual:.3g} after {limit} iterations, above tol "
            f"{tol:g}: raise max_iterations or tol",
            result,
        )
    return result


def _tiles(graph: Graph) -> Sequence[Vertex | None]:
    """They take up to 4 bytes an edge, which a graph with weights cannot spare."""
    if graph.weighted or graph.vertex_count < TILED_VERTICES:
        return [None] * graph.partitions
    stage = pointwise("tile-edges", partial(tile, splits=graph.shape.splits), graph.parts())
    return graph.cached("tiles", lambda: persist(graph.context.cluster, stage))


def _rank(shuffled: bool, graph: Graph, settings: dict[str, Any]) -> VertexValues:
    recorded = dict(settings)
    personalization, start = recorded.pop("personalization"), recorded.pop("start")
    strict = not recorded.pop("missing_ok", False)
    count = None if settings["tol"] else settings["iterations"]
    rules = _Rules(graph.shape.splits, count=count, **recorded)
    recorded["iterations"] = count
    recorded["personalized"] = personalization is not None
    with preparing():
        given = (
            weights_by_row(graph, personalization, "personalization", absent=0.0, strict=strict),
            weights_by_row(
                graph, start, "start", absent=1 / max(1, graph.vertex_count), strict=False
            ),
        )
    if not shuffled:
        require_room(graph, "pagerank", vertex=32, ghost=16)
        return run(graph, "pagerank", _iterate, rules, _tiles(graph), *given, **recorded)
    shards, history = pagerank_shuffled.iterate(graph, rules, *given)
    lineage, facts = derived("pagerank", graph.lineage, **recorded), _facts(rules, history)
    return VertexValues(graph.context, shards, ["rank"], graph.vertex_count, lineage, facts)


def _facts(rules: _Rules, history: list[float]) -> dict[str, Any]:
    residual = history[-1] if history else 0.0
    converged = rules.tol is None or residual <= rules.tol
    facts = {"iterations": len(history), "converged": converged, "residual": residual}
    return {**facts, "history": history}


def _worst_case(damping: float, tol: float) -> int:
    """The change starts at 2 or less, and shrinks by `damping` in each iteration."""
    if damping == 1:
        return UNDAMPED_ITERATIONS
    return 10 + max(0, math.ceil(math.log(tol / 2, damping))) if damping else 10


async def _iterate(
    peer: Peer,
    part: Part,
    tiles: Tiles | None,
    jumps: np.ndarray | None,
    start: np.ndarray | None,
    rules: _Rules,
) -> Outcome:
    damping, even = rules.damping, 1 / max(1, rules.splits[-1])
    if jumps is None:
        jumps, rank = EVEN, np.full(len(part), even)
    else:
        jumps = await _normalised(peer, jumps, "personalization")
        rank = jumps.copy()
    if start is not None:
        rank = await _normalised(peer, start, "start")
    state = peer.restored or {"rank": rank, "history": []}
    rank, history = state["rank"], state["history"]
    layout, weights, outgoing = Layout(peer, rules.splits), NO_WEIGHTS, part.out_degree
    if rules.weighted:
        weights, outgoing = part.costs, await _outgoing(layout, part)
    halo = await Halo.of(layout, part.needs)
    tiles = tiles and tiles.local(halo)
    sources, repeats = halo.local(part.needs[:0] if tiles else part.sources), part.repeat_sources
    repeats = halo.local(repeats if rules.weighted else repeats[:0])
    # Two vectors of shares: the next is written while other partitions still read the last.
    shares, next_shares = await halo.vector(np.float64), await halo.vector(np.float64)
    shares[halo.owned] = rank
    _, sunk = await peer.sum(_update(shares[halo.owned], 1.0, 0.0, EVEN, outgoing, rank))

    while len(history) < rules.iterations:
        await halo.update(shares)
        sums = next_shares[halo.owned]
        if tiles:
            tiles.add_up(shares, sums)
        else:
            _pull(part.indptr, sources, weights, shares, sums)
        if rules.weighted:
            _pull_repeats(part.repeat_rows, repeats, part.repeat_costs, shares, sums)
        jumping = (1 - damping + damping * sunk) * (even if jumps is EVEN else 1)
        change, sunk = await peer.sum(_update(sums, damping, jumping, jumps, outgoing, rank))
        shares, next_shares = next_shares, shares
        history.append(change)
        if rules.tol is not None and change <= rules.tol:
            break
        done = len(history) / rules.iterations
        final = done == 1 and rules.tol is not None
        await peer.tick(state, done, final=final, iteration=len(history), residual=change)
    return finish(peer, part, {"rank": rank}, **_facts(rules, history))


async def _normalised(peer: Peer, values: np.ndarray, name: str) -> np.ndarray:
    most = await peer.max(values.max(initial=0))  # so that the sum cannot overflow
    if not most and await peer.sum(len(values)):
        raise InputError(f"{name} must give some vertex of the graph more than 0")
    return values / most / await peer.sum((values / most).sum())


async def _outgoing(layout: Layout, part: Part) -> np.ndarray:
    """The sum of the weights of each vertex's out-edges."""
    require_strengths(part)

    def sums() -> tuple[np.ndarray, np.ndarray]:
        length, (needs, sources, repeats) = part.compact(
            part.needs, part.sources, part.repeat_sources
        )
        totals = np.zeros(length)
        with np.errstate(over="ignore"):
            np.add.at(totals, sources, part.costs)
            np.add.at(totals, repeats, part.repeat_costs)
        return part.needs, totals[needs]

    outgoing = await layout.reduce(np.zeros(layout.rows), sums)
    if ((outgoing > 1e290) | ((outgoing > 0) & (outgoing < 1e-290))).any():
        raise InputError(
            "a vertex's weights add up to more than 1e290 or less than 1e-290: scale them"
        )
    return outgoing


@jit
def _pull(
    indptr: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(sums)):
        total = 0.0
        if len(weights):
            for edge in range(indptr[row], indptr[row + 1]):
                total += shares[sources[edge]] * weights[edge]
        else:
            for edge in range(indptr[row], indptr[row + 1]):
                total += shares[sources[edge]]
        sums[row] = total


@jit
def _pull_repeats(
    rows: np.ndarray, sources: np.ndarray, weights: np.ndarray, shares: np.ndarray, sums: np.ndarray
) -> None:
    for edge, row in enumerate(rows):
        sums[row] += shares[sources[edge]] * weights[edge]


@jit(error_model="numpy")
def _update(
    sums: np.ndarray,
    damping: float,
    jumping: float,
    jumps: np.ndarray,
    outgoing: np.ndarray,
    rank: np.ndarray,
) -> tuple[float, float]:
    """Replace the ranks, and turn `sums` into what each vertex gives along an edge of weight 1.

    Returns how much the ranks changed, and the rank of the sinks.
    """
    # Summed by lane, so that it is vectorised, in a fixed order.
    change, sunk = zeros(LANES, np.float64), zeros(LANES, np.float64)
    for start in range(0, len(rank), LANES):
        for lane in range(min(LANES, len(rank) - start)):
            row = np.uint64(start + lane)
            value = damping * sums[row] + jumping * (jumps[row] if len(jumps) else 1.0)
            change[lane] += abs(value - rank[row])
            rank[row] = value
            share = value / outgoing[row]
            sums[row] = share if outgoing[row] else 0.0
            sunk[lane] += 0.0 if outgoing[row] else value
    for lane in range(1, LANES):
        change[0] += change[lane]
        sunk[0] += sunk[lane]
    return change[0], sunk[0]
