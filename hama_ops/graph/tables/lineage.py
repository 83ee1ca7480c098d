"""What made each column of a table that comes from other tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hama_ops.engines.origin import derived
from hama_ops.storage import Lineage

Source = tuple[Lineage, str]  # of a table, and one of its columns


def traced(
    operation: str, columns: Mapping[str, Source], *others: Lineage, **parameters: Any
) -> Lineage:
    """As `derived`, with the steps behind each column in the parameter `sources`."""
    sources = {name: _steps(*source) for name, source in columns.items()}
    lineages = (lineage for lineage, _ in columns.values())
    return derived(operation, *lineages, *others, **parameters, sources=sources)


def _steps(lineage: Lineage, column: str) -> dict[str, Any]:
    parameters = dict(lineage.parameters)
    before = None
    if isinstance(parameters.get("sources"), dict):  # a search has a list of that name
        before = parameters.pop("sources").get(column)
    if before and lineage.operation == "join":  # which changes no value
        return before
    step = {"operation": lineage.operation, "parameters": parameters, "inputs": lineage.inputs}
    return {**step, "from": before} if before else {**step, "column": column}
