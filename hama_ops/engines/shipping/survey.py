"""The driver's side: which of the user's modules a job leads to, and their settings."""

from __future__ import annotations

import dis
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hama_ops.engines.shipping import settings
from hama_ops.engines.shipping.sources import Loads, users_module, workers_import

PROCESS = uuid.uuid4().hex
_WRAPPED = "__wrapped__", "__func__", "fget", "func"

_loads = Loads()


@dataclass(eq=False)
class Survey:
    driver: str = PROCESS
    reloads: int = 0
    sources: dict[str, str] = field(default_factory=dict)  # each module's digest
    folders: list[str] = field(default_factory=list)  # to import them from
    # By module and name. None is for a global that stays as the file sets it.
    settings: dict[tuple[str, str], bytes | None] = field(default_factory=dict)


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code, or a function inside it, names."""
    inner = [names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return sorted(set(code.co_names).union(*inner))


def survey_of(used: Iterable[Any]) -> Survey:
    """Of the functions, classes and modules that a job's pickles hold."""
    walk = _Walk(used)
    modules = {name: module for name, module in walk.modules.items() if workers_import(name)}
    if not modules:
        return Survey()
    reloads, digests = _loads.look()
    owners: list[tuple[str, str, Any]] = [(home, "", module) for home, module in modules.items()]
    for kind in walk.classes:
        if (home := modules.get(kind.__module__)) and vars(home).get(kind.__qualname__) is kind:
            owners.append((kind.__module__, f"{kind.__qualname__}.", kind))
    found = {
        (home, prefix + name): settings.pickled(vars(owner)[name])
        for home, prefix, owner in owners
        for name in sorted((walk.names | walk.texts) & vars(owner).keys())
        if not name.startswith("__")
    }
    folders = {folder for module in modules.values() for folder in _folder(module)}
    in_order = [*filter(folders.__contains__, sys.path), *sorted(folders.difference(sys.path))]
    sources = {name: digests.get(name, "") for name in modules}
    return Survey(PROCESS, reloads, sources, in_order, found)


def _folder(module: ModuleType) -> list[str]:
    """The one that its package lies in, if any."""
    if not ((spec := module.__spec__) and spec.origin):
        return []
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    return list(map(str, Path(spec.origin).parents[depth : depth + 1]))


class _Walk:
    """From some values to the user's modules, and on through each global that any code names."""

    def __init__(self, used: Iterable[Any]) -> None:
        self.names: set[str] = set()
        self.texts: set[str] = set()  # which may be names, as for `getattr`
        self.modules: dict[str, ModuleType] = {}
        self.classes: list[type] = []
        waiting, seen = list(used), dict[int, Any]()
        while waiting:
            while waiting:
                if id(value := waiting.pop()) not in seen:
                    seen[id(value)] = value
                    waiting += self._follow(value)
            for members in map(vars, self.modules.values()):
                named = [members[name] for name in self.names & members.keys()]
                # A text that happens to match must not make workers import a module.
                quoted = (members[text] for text in self.texts & members.keys())
                named += (member for member in quoted if not isinstance(member, ModuleType))
                waiting += (member for member in named if id(member) not in seen)

    def _follow(self, value: Any) -> Iterable[Any]:
        """Note the value's module and the names in its code, and give what else it leads to."""
        if type(value) in settings.CONTAINERS:
            items = islice(value.values() if type(value) is dict else value, settings.MOST_ITEMS)
            return (item if callable(item) else type(item) for item in items)
        if isinstance(value, CodeType):
            self.names.update(value.co_names)
            self.texts.update(item for item in value.co_consts if type(item) is str)
            inner = (item for item in value.co_consts if isinstance(item, CodeType))
            imported = (s.argval for s in dis.get_instructions(value) if s.opname == "IMPORT_NAME")
            return [*inner, *filter(None, map(users_module, imported))]
        if isinstance(value, ModuleType):
            if not users_module(value.__name__):
                return []
            self.modules[value.__name__] = sys.modules[value.__name__]
            return [users_module(value.__name__.rpartition(".")[0])]
        module = users_module(home := getattr(value, "__module__", None))
        further: list[Any] = [module, *filter(callable, (_own(value, n) for n in _WRAPPED))]
        if isinstance(value, FunctionType) and (module or home == "__main__"):
            further.append(value.__code__)
        elif module and isinstance(value, type):
            self.classes.append(value)
            further += [*value.__bases__, *vars(value).values()]
        elif module:
            further += [type(value), _own(value, "__dict__")]
        return further


def _own(value: Any, name: str) -> Any:
    """An attribute, without waking a proxy's `__getattr__`."""
    with suppress(AttributeError, TypeError):
        return object.__getattribute__(value, name)
