"""Picks the engine that runs an operation: one of ours, or one that another package installed.

An engine is any object under an entry point of the group `hama_ops.engines`. It has a function for
each operation that it can run, named like the operation, and may have
`suits(operation, *arguments)`, which says when it should run without being asked for.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hama_ops.errors import InputError

GROUP = "hama_ops.engines"
Operation = Callable[..., Any]


def run_on(engine: str, operation: str, own: Mapping[str, Operation], *arguments: Any) -> Any:
    """Run `operation(*arguments)` on the engine of that name, or on the best for "auto".

    `own` has our engines for the operation, the usual one first. No plug-in can take their names.
    """
    name = engine.strip().lower() if isinstance(engine, str) else None
    if name in own:
        return own[name](*arguments)
    installed = {key: point for key, point in _installed(*sys.path).items() if key not in own}
    if name == "auto":
        for plugin in _willing(installed, operation).values():
            if hasattr(plugin, "suits") and plugin.suits(operation, *arguments):
                return getattr(plugin, operation)(*arguments)
        return next(iter(own.values()))(*arguments)
    if name in installed and hasattr(plugin := _load(installed[name]), operation):
        return getattr(plugin, operation)(*arguments)
    names = ", ".join(["auto", *own, *_willing(installed, operation)])
    raise InputError(f"{operation} has no engine {engine!r}: choose from {names}")


@lru_cache(1)
def _installed(*path: str) -> dict[str, EntryPoint]:
    """By name. Reading every package's metadata is slow, so it is done once for a search path."""
    return dict(sorted((point.name.lower(), point) for point in entry_points(group=GROUP)))


def _load(point: EntryPoint) -> Any:
    try:
        return point.load()
    except Exception as error:
        raise InputError(
            f"the engine {point.name!r} does not load ({type(error).__name__}: {error}): "
            "mend or uninstall its package"
        ) from error


def _willing(installed: Mapping[str, EntryPoint], operation: str) -> dict[str, Any]:
    """The plug-ins that can run the operation. A broken one must not stop the other engines."""
    found = {}
    for name, point in installed.items():
        try:
            found[name] = _load(point)
        except InputError as error:
            warnings.warn(str(error), stacklevel=4)
    return {name: plugin for name, plugin in found.items() if hasattr(plugin, operation)}
