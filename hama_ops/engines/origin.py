"""What made an object, for the lineage that is stored with it."""

from __future__ import annotations

import os
from typing import Any

from hama_ops.errors import without_secrets
from hama_ops.storage import Lineage

Path = str | os.PathLike[str]


def imported(path: Path, summary: str) -> Lineage:
    name = without_secrets(os.fspath(path))
    return Lineage("import", {"read": summary}, [name if "://" in name else os.path.abspath(name)])


def derived(operation: str, *sources: Lineage, **parameters: Any) -> Lineage:
    """The lineage of a result: its last operation, and every file and version behind it."""
    inputs = dict.fromkeys(name for source in sources for name in source.inputs)
    return Lineage(operation, parameters, list(inputs))
