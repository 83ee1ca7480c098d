"""Jobs on graphs."""

from typing import Annotated

import hama_ops as hama
from hama_ops.jobs.definition import GRAPH_OPTIONS, Result, job
from hama_ops.jobs.inputs import Inputs

GraphOperand = Annotated[str, "A graph: a file, or hama://NAME."]


@job(GRAPH_OPTIONS, "table", "hama pagerank edges.txt -o ranks.csv")
def pagerank(
    inputs: Inputs,
    graph: GraphOperand,
    *,
    damping: Annotated[float, "The chance of following an edge."] = 0.85,
    tol: Annotated[float | None, "Stop when the ranks change this little. [default: 1e-8]"] = None,
    iterations: Annotated[int | None, "Run exactly this many instead."] = None,
    max_iterations: Annotated[int | None, "Give up after this many."] = None,
) -> Result:
    """Rank the vertices of a graph."""
    loaded = inputs.graph(graph)
    ranks = hama.pagerank(
        loaded, damping, tol=tol, iterations=iterations, max_iterations=max_iterations
    )
    figures = {name: ranks.facts[name] for name in ("converged", "iterations", "residual")}
    return Result(ranks, {"edges": loaded.edge_count, **figures})
