"""What is kept with a stored result, so that its page can be drawn with no cluster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hama_ops.engines.vertex import Persisted, Vertex, ancestry, in_order

if TYPE_CHECKING:
    from hama_ops.storage import Version
    from hama_ops.workspace import Workspace

CURVE_POINTS = 400
SHOWN = 10
TEXT = 200
READ_BYTES = 256 << 20  # a larger result is not read again just for a few entries
MOST_STAGES = 40
# A result whose first column has one of these names puts vertices in groups.
GROUPS = {"community": "communities", "component": "components", "label": "groups"}


class StageGraph:
    """The stages that a job ran, and which fed which."""

    def __init__(self) -> None:
        self._stages: dict[str, dict[str, Any]] = {}
        self._edges: dict[tuple[str, str], None] = {}

    def add(self, outputs: Sequence[Vertex], engine: str) -> None:
        graph = [vertex for vertex in ancestry(outputs) if not isinstance(vertex, Persisted)]
        for vertex in graph:
            for source in vertex.inputs:
                self._stage(source.stage)
                self._edges[source.stage, vertex.stage] = None
            self._stage(vertex.stage)
        # A loop's inputs come here again when they run, and are counted then.
        for vertex in outputs if engine == "bsp" else graph:
            stage = self._stage(vertex.stage)
            stage["vertices"] += 1
            stage["loop"] |= engine == "bsp"

    def summary(self) -> dict[str, Any]:
        """Each stage after those that feed it. An edge is [from stage, to stage].

        A stage that runs again later could close a circle, and that edge is left out.
        """
        feeders: dict[str, list[str]] = {name: [] for name in list(self._stages)[-MOST_STAGES:]}
        for start, end in self._edges:
            if {start, end} <= feeders.keys() and end not in in_order([start], feeders.__getitem__):
                feeders[end].append(start)
        at = {name: index for index, name in enumerate(in_order(feeders, feeders.__getitem__))}
        edges = sorted([at[start], at[end]] for end in at for start in feeders[end])
        return {"stages": [self._stages[name] for name in at], "edges": edges}

    def _stage(self, name: str) -> dict[str, Any]:
        return self._stages.setdefault(name, {"name": name, "vertices": 0, "loop": False})


def curve(history: Sequence[float]) -> list[list[float]]:
    """Evenly spaced [iteration, residual] points, with the first and the last."""
    step = -(-len(history) // CURVE_POINTS) or 1
    chosen = sorted({*range(0, len(history), step), len(history) - 1} - {-1})
    return [[index, float(history[index])] for index in chosen]


def group_noun(version: Version) -> str | None:
    """What a result's groups are called, if its values are the labels of groups."""
    return GROUPS.get(version.meta["columns"][0]) if version.kind == "values" else None


def glimpse(workspace: Workspace, value: Any, version: Version) -> dict[str, Any]:
    """A result's top values, the sizes of its groups, or a dense matrix's corner."""
    from hama_ops.programs.columns import jsonable

    if group_noun(version):
        if version.nbytes <= READ_BYTES:  # the page counts them itself
            return {}
        counts = value[value.columns[0]].value_counts()
        largest = [[_short(label), size] for label, size in counts.top(SHOWN)]
        return {"groups": {"largest": largest, "sizes": [*counts.value_counts().to_dict().items()]}}
    if version.kind in ("values", "pairs"):
        return {"top": [[_short(item) for item in pair] for pair in value.top(SHOWN)]}
    if version.meta.get("type") != "dense" or version.nbytes > READ_BYTES or not all(value.shape):
        return {}
    if not value.grid.resident:  # reading it is cheaper than making it again
        value = workspace.load(version.uri)
    return {"corner": jsonable(value.head(SHOWN).reshape(min(SHOWN, value.shape[0]), -1))}


def _short(item: Any) -> Any:
    return item if isinstance(item, int | float) else str(item)[:TEXT]
