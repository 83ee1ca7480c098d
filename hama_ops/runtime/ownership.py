"""Tells users' own code from Python's, ours and that of installed packages."""

from __future__ import annotations

import os
import sysconfig
from pathlib import Path
from types import ModuleType

import numpy as np

# NumPy's folder stands for packages that were installed in one of another name.
_ROOTS = Path(__file__).parents[1], Path(np.__file__).parents[1], sysconfig.get_path("stdlib")
_FOLDERS = *(f"{root}{os.sep}" for root in _ROOTS), "<frozen"


def is_library(path: str) -> bool:
    return path.startswith(_FOLDERS) or "/site-packages/" in path or "/dist-packages/" in path


def in_library(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    # A folder without __init__.py has only a path, and a built-in module has neither.
    found = vars(module)
    places = [found["__file__"]] if found.get("__file__") else found.get("__path__", ())
    return all(is_library(str(place)) for place in places)
