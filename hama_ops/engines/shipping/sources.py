"""Which of a user's modules this process has, and from which files."""

from __future__ import annotations

import sys
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import xxhash

from hama_ops.runtime.ownership import in_library


def users_module(name: Any) -> ModuleType | None:
    """The module of that name, if it is the user's and not the script itself."""
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return module if isinstance(module, ModuleType) and not in_library(module) else None


def file_of(module: ModuleType) -> Path | None:
    """Its source. A folder has none, and compiled code cannot be loaded twice."""
    file = vars(module).get("__file__")
    return Path(file) if file and file.endswith(".py") else None


def digest_of(module: ModuleType) -> str:
    """Of its source as that is now. Empty if there is none to read."""
    file = file_of(module)
    return xxhash.xxh3_64_hexdigest(file.read_bytes()) if file and file.is_file() else ""


def send_if_hidden(module: ModuleType) -> None:
    """One that was loaded from a path, as Airflow loads a DAG, has to travel whole."""
    top = module.__name__.partition(".")[0]
    if not _findable(top, tuple(sys.path)):
        cloudpickle.register_pickle_by_value(sys.modules.get(top, module))


@lru_cache(256)
def _findable(name: str, _path: tuple[str, ...]) -> bool:
    return any(finder.find_spec(name, None) for finder in sys.meta_path)


def workers_import(name: str) -> bool:
    whole = cloudpickle.list_registry_pickle_by_value()
    travels = any(f"{name}.".startswith(f"{package}.") for package in whole)
    return not travels and _findable(name.partition(".")[0], tuple(sys.path))


@dataclass(frozen=True)
class _Load:
    spec: Any  # a reload makes a new one
    digest: str


class Loads:
    """The driver's record of its modules' sources, as each was when a job first saw it loaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loads: dict[str, _Load] = {}
        self._others: set[str] = set()
        self._reloads = 0

    def look(self) -> tuple[int, dict[str, str]]:
        """How many reloads there have been, and each module's digest."""
        with self._lock:
            for name in sys.modules.copy().keys() - self._others:
                known = self._loads.get(name)
                if not (module := users_module(name)):
                    self._others.add(name)
                elif not known or known.spec is not module.__spec__:
                    self._reloads += bool(known)
                    self._loads[name] = _Load(module.__spec__, digest_of(module))
            return self._reloads, {name: load.digest for name, load in self._loads.items()}
