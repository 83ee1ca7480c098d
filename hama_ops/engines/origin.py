"""What made an object, for the lineage that is stored with it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from hama_ops.errors import without_secrets
from hama_ops.settings import log
from hama_ops.storage import Lineage

Path = str | os.PathLike[str]

# Told of each path, glob, folder or URL that is opened for reading, and of the files there.
on_open: ContextVar[Callable[[str, Sequence[str]], None] | None] = ContextVar(
    "hama_on_open", default=None
)


def input_name(path: Path) -> str:
    """A file's name in a lineage."""
    name = without_secrets(os.fspath(path)).removeprefix("file://")
    return name if "://" in name else os.path.abspath(os.path.expanduser(name))


def imported(path: Path, summary: str) -> Lineage:
    log.info("Read %s", summary)
    return Lineage("import", {"read": summary}, [input_name(path)])


def derived(operation: str, *sources: Lineage, **parameters: Any) -> Lineage:
    """The lineage of a result: its last operation, and every file and version behind it."""
    inputs = dict.fromkeys(name for source in sources for name in source.inputs)
    return Lineage(operation, parameters, list(inputs))
