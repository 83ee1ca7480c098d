"""What is public: the reference shows these names, and tests/manual checks their docstrings."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import hama_ops as hama
from hama_ops.engines.job import JobReport
from hama_ops.programs.bsp import UserPeer
from hama_ops.programs.pregel.interpreted import CurrentVertex
from hama_ops.programs.pregel.program import Master
from hama_ops.storage import Lineage, open_catalog

# Users import these from a subpackage, or meet them as arguments or attributes.
OTHERS = [CurrentVertex, JobReport, Lineage, Master, UserPeer, open_catalog]
CALLED_BY_AIRFLOW = {"execute", "on_kill", "poke", "render_template", "test_connection"}


def function_of(member: Any) -> Any:
    """The function behind a method or a property, else None."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    member = getattr(member, "__func__", member)
    return member if inspect.isfunction(member) else None


def members(cls: type) -> dict[str, Any]:
    """The methods and properties that users call, also inherited ones, but no other library's."""
    found = {}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items():
            function = function_of(member)
            ours = function and function.__module__.startswith("hama_ops")
            if ours and (name == "__call__" or not name.startswith("_")):
                found[name] = member
    return {
        name: member
        for name, member in sorted(found.items())
        if name not in CALLED_BY_AIRFLOW
        and not (function_of(member).__doc__ or "").startswith("Internal:")
    }


def _returned(thing: Any) -> Iterator[type]:
    """The package's classes that a function, or a method of a class, is declared to return."""
    functions = map(function_of, members(thing).values()) if inspect.isclass(thing) else [thing]
    for function in map(inspect.unwrap, functions):
        names = vars(sys.modules[function.__module__])
        for word in re.findall(r"\w+", str(function.__annotations__.get("return"))):
            if inspect.isclass(cls := names.get(word)) and cls.__module__.startswith("hama_ops"):
                yield cls


def package() -> list[Any]:
    """All of `hama_ops.__all__`, and the classes that a user gets from those."""
    found = [getattr(hama, name) for name in hama.__all__] + OTHERS
    for thing in found:
        found += [cls for cls in dict.fromkeys(_returned(thing)) if cls not in found]
    return found


def provider() -> list[Any]:
    """Airflow's operators, sensor and hook. This imports Airflow, so set AIRFLOW_HOME first."""
    from hama_ops.airflow import assets, hooks, operators, sensors

    classes = [getattr(operators, name) for name in sorted(operators.__all__)]
    return [*classes, sensors.HamaSensor, hooks.HamaHook, assets.asset]
