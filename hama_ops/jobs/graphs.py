"""Jobs on graphs."""

import glob
import os
from dataclasses import replace
from typing import Annotated, Any

import hama_ops as hama
from hama_ops.errors import InputError, without_secrets
from hama_ops.jobs.definition import GRAPH_OPTIONS, Result, given, job
from hama_ops.jobs.inputs import SCHEME, Inputs

GraphOperand = Annotated[str, "A graph: a file, or hama://NAME."]
Source = Annotated[list[str], "The id of a vertex to start from. Repeat it for several."]
Predecessors = Annotated[bool, "Add a column with the vertex before each on its path."]
MaxDepth = Annotated[int | None, "Follow only paths of at most this many edges."]
MissingSources = Annotated[bool, "Ignore sources that are not in the graph."]
Weighted = Annotated[bool, "Use the edges' weights."]
Seed = Annotated[int, "The same seed gives the same result."]
MaxWeight = Annotated[int | None, "Give the edges random whole weights from 1 to this."]
Partitions = Annotated[int | None, "Split into this many partitions."]


def _result(graph: Any, values: Any) -> Result:
    figures = {name: fact for name, fact in values.facts.items() if name != "history"}
    return Result(values, {"edges": graph.edge_count, **figures})


def _with_settings(value: Any, **settings: Any) -> Any:
    """Adds to a result's lineage what the job alone knows, such as the role of each input."""
    known = {n: without_secrets(s) if isinstance(s, str) else s for n, s in given(settings).items()}
    value.lineage = replace(value.lineage, parameters=value.lineage.parameters | known)
    return value


def _amounts(inputs: Inputs, operand: str | None) -> Any:
    from hama_ops.graph.vertex_weights import read_weights

    if operand is None:
        return None
    if operand.startswith(SCHEME):
        return inputs.stored(operand, "values")
    return read_weights(inputs.workspace.context, operand)


def _earlier(inputs: Inputs, start: str | None, missing_ok: bool) -> str | None:
    """The operand, or None on a first night. A URL must exist: its server might only be down."""
    if start is None or not missing_ok:
        return start
    if start.startswith(SCHEME):
        there = inputs.workspace.context.holds(start)
    else:
        path = os.path.expanduser(start)
        there = "://" in path or os.path.lexists(path) or bool(glob.glob(path, recursive=True))
    return start if there else None


@job(GRAPH_OPTIONS, "table", "hama pagerank edges.txt -o ranks.csv")
def pagerank(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    damping: Annotated[float, "The chance of following an edge."] = 0.85,
    tol: Annotated[float | None, "Stop when the ranks change this little. [default: 1e-8]"] = None,
    iterations: Annotated[int | None, "Run exactly this many instead."] = None,
    max_iterations: Annotated[int | None, "Give up after this many."] = None,
    weighted: Weighted = False,
    source: Annotated[list[str] | None, "Jump only to this id. Repeat it for several."] = None,
    personalization: Annotated[str | None, "Jump by a table of ids and amounts instead."] = None,
    start: Annotated[str | None, "Earlier ranks to start from: a file, or hama://NAME."] = None,
    missing_ok: Annotated[
        bool, "Ignore ids that are not in the graph, and a start that does not exist yet."
    ] = False,
    engine: Annotated[str, "auto, bsp, mapreduce or an installed one."] = "auto",
) -> Result:
    """Rank the vertices of a graph."""
    if source and personalization:
        raise InputError("give --source or --personalization, not both")
    start = _earlier(inputs, start, missing_ok)
    amounts = {
        "personalization": source or _amounts(inputs, personalization),
        "start": _amounts(inputs, start),
    }
    loaded = inputs.graph(graph)
    ranks = hama.pagerank(
        loaded,
        damping,
        tol=tol,
        iterations=iterations,
        max_iterations=max_iterations,
        weighted=weighted,
        missing_ok=missing_ok,
        engine=engine,
        **amounts,
    )
    _with_settings(ranks, source=source, personalization=personalization, start=start)
    return _result(loaded, ranks)


@job(GRAPH_OPTIONS, "table", "hama bfs edges.txt --source 30 -o hops.csv")
def bfs(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    source: Source,
    predecessors: Predecessors = False,
    max_depth: MaxDepth = None,
    missing_ok: MissingSources = False,
) -> Result:
    """Count the edges from a source to every vertex."""
    loaded = inputs.graph(graph)
    found = hama.bfs(
        loaded, source, predecessors=predecessors, max_depth=max_depth, missing_ok=missing_ok
    )
    return _result(loaded, found)


@job(GRAPH_OPTIONS, "table", "hama sssp roads.gr --source 1 -o distances.csv")
def sssp(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    source: Source,
    predecessors: Predecessors = False,
    max_depth: MaxDepth = None,
    missing_ok: MissingSources = False,
) -> Result:
    """Find the least total weight from a source to every vertex."""
    loaded = inputs.graph(graph)
    found = hama.sssp(
        loaded, source, predecessors=predecessors, max_depth=max_depth, missing_ok=missing_ok
    )
    return _result(loaded, found)


@job(GRAPH_OPTIONS, "table", "hama components edges.txt -o components.csv")
def components(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    strong: Annotated[bool, "Only by paths that lead both ways."] = False,
    start: Annotated[str | None, "Earlier labels to keep: a file, or hama://NAME."] = None,
    missing_ok: Annotated[bool, "Ignore a start that does not exist yet."] = False,
) -> Result:
    """Label each vertex with the smallest id that it is connected to, or keep earlier labels."""
    from hama_ops.graph.lasting_labels import read_labels

    labels = None
    if start := _earlier(inputs, start, missing_ok):
        stored = start.startswith(SCHEME)
        context = inputs.workspace.context
        labels = inputs.stored(start, "values") if stored else read_labels(context, start)
    loaded = inputs.graph(graph)
    found = hama.components(loaded, strong=strong, start=labels)
    return _result(loaded, _with_settings(found, start=start))


@job(GRAPH_OPTIONS, "table", "hama label-propagation edges.txt --iterations 5 -o labels.csv")
def label_propagation(
    inputs: Inputs, graph: GraphOperand, *, iterations: Annotated[int, "Rounds, at most."] = 10
) -> Result:
    """Let each vertex take the commonest label of its neighbours, round after round."""
    loaded = inputs.graph(graph)
    return _result(loaded, hama.label_propagation(loaded, iterations))


@job(GRAPH_OPTIONS, "table", "hama communities friends.txt -o groups.csv")
def communities(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    seed: Seed = 0,
    resolution: Annotated[float, "Higher gives smaller communities."] = 1.0,
    weighted: Weighted = False,
) -> Result:
    """Group the vertices by the Leiden method, and report the modularity."""
    loaded = inputs.graph(graph)
    found = hama.communities(loaded, seed=seed, resolution=resolution, weighted=weighted)
    return _result(loaded, found)


@job(GRAPH_OPTIONS, "table", "hama betweenness roads.gr --samples 256 -o busiest.csv")
def betweenness(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    samples: Annotated[int, "Vertices to start from. With all of them it is exact."] = 64,
    seed: Seed = 0,
    source: Annotated[list[str] | None, "Start from this id instead. Repeat it."] = None,
    weighted: Annotated[bool, "Take the edges' weights for their lengths."] = False,
    normalized: Annotated[bool, "Divide by the number of pairs of vertices."] = False,
) -> Result:
    """Estimate how many shortest paths pass through each vertex."""
    loaded = inputs.graph(graph)
    found = hama.betweenness(
        loaded, samples, seed=seed, sources=source or None, weighted=weighted, normalized=normalized
    )
    return _result(loaded, found)


@job(GRAPH_OPTIONS, "table", "hama clustering-coefficient edges.txt -o clustering.csv")
def clustering_coefficient(inputs: Inputs, graph: GraphOperand) -> Result:
    """Find how fully each vertex's neighbours are linked to each other."""
    loaded = inputs.graph(graph)
    return _result(loaded, hama.clustering_coefficient(loaded))


@job(GRAPH_OPTIONS, "table", "hama triangle-count edges.txt")
def triangle_count(inputs: Inputs, graph: GraphOperand) -> Result:
    """Count the triangles of a graph, and those at each vertex."""
    loaded = inputs.graph(graph)
    return _result(loaded, hama.triangle_count(loaded))


@job(GRAPH_OPTIONS, "table", "hama k-core edges.txt -o cores.csv")
def k_core(inputs: Inputs, graph: GraphOperand) -> Result:
    """Find the largest k for which each vertex is in the k-core."""
    loaded = inputs.graph(graph)
    return _result(loaded, hama.k_core(loaded))


@job(GRAPH_OPTIONS, "table", "hama degrees edges.txt --direction in -o degrees.csv")
def degrees(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    direction: Annotated[str, "in, out or both."] = "both",
    weighted: Weighted = False,
) -> Result:
    """Count the distinct edges at each vertex, or add up their weights."""
    loaded = inputs.graph(graph)
    return _result(loaded, hama.degrees(loaded, direction, weighted=weighted))


@job(GRAPH_OPTIONS, "any", "hama reverse links.txt -o hama://backlinks")
def reverse(inputs: Inputs, graph: GraphOperand) -> Result:
    """Turn every edge of a graph round."""
    return Result(inputs.graph(graph).reverse())


@job(GRAPH_OPTIONS, "any", "hama subgraph edges.txt members.txt -o hama://club")
def subgraph(
    inputs: Inputs,
    graph: GraphOperand,
    keep: Annotated[
        str | None, "A table whose first column is ids, or a stored mask: a file, or hama://NAME."
    ] = None,
    *,
    at_least: Annotated[float | None, "Keep only ids with this in the second column."] = None,
    min_weight: Annotated[float | None, "Keep only edges with at least this weight."] = None,
    max_weight: Annotated[float | None, "Keep only edges with at most this weight."] = None,
) -> Result:
    """Keep some vertices of a graph with the edges between them, or the edges of some weights."""
    from hama_ops.graph import vertex_weights

    ids = None
    if keep is not None:
        refusal = f"--at-least needs numbers, and {without_secrets(keep)} holds text"
        ids = vertex_weights.at_least(_amounts(inputs, keep), at_least, refusal)
    elif at_least is not None or (min_weight is None and max_weight is None):
        raise InputError("say what to keep: a table of ids, --min-weight or --max-weight")
    kept = inputs.graph(graph).subgraph(ids, min_weight=min_weight, max_weight=max_weight)
    return Result(_with_settings(kept, keep=keep, at_least=at_least))


@job((), "any", "hama rmat 20 -o hama://social")
def rmat(
    inputs: Inputs,
    scale: Annotated[int, "Ids are drawn from 2 to this power."],
    *,
    edge_factor: Annotated[int, "Edges drawn for each id."] = 16,
    max_weight: MaxWeight = None,
    directed: Annotated[bool, "Whether an edge leads one way only."] = True,
    seed: Seed = 0,
    partitions: Partitions = None,
) -> Result:
    """Generate a power-law graph."""
    settings = _generating(max_weight, seed, partitions)
    return Result(inputs.workspace.rmat(scale, edge_factor, directed=directed, **settings))


@job((), "any", "hama grid 1000 1000 --max-weight 255 -o hama://roads")
def grid(
    inputs: Inputs,
    rows: Annotated[int, "Vertices down."],
    columns: Annotated[int, "Vertices across."],
    *,
    max_weight: MaxWeight = None,
    shuffle: Annotated[bool, "Give the vertices their ids in a random order."] = False,
    seed: Seed = 0,
    partitions: Partitions = None,
) -> Result:
    """Generate an undirected lattice."""
    settings = _generating(max_weight, seed, partitions)
    return Result(inputs.workspace.grid(rows, columns, shuffle=shuffle, **settings))


def _generating(max_weight: int | None, seed: int, partitions: int | None) -> dict[str, Any]:
    weights = None if max_weight is None else (1, max_weight)
    return {"weights": weights, "seed": seed, "partitions": partitions}
