"""The command and the Python that fetch a version, with its name quoted for each."""

from __future__ import annotations

import re
import shlex

from hama_ops.storage import Version

IN_MEMORY = {"dense": "to_numpy", "sparse": "to_scipy", "values": "to_arrow", "pairs": "to_arrow"}


def file_name(version: Version, form: str, part: str = "") -> str:
    """Safe in a header and on any file system, and taken for no option."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", version.name).strip("-")[:100] or version.kind
    return f"{stem}-v{version.number}{part and '-'}{part}.{form}"


def command(version: Version, form: str, store: str, locks: str | None) -> str | None:
    """None for a model, which no one file holds."""
    if "matrices" in version.meta:
        return None
    words = ["hama", "export", version.uri, file_name(version, form)]
    where = ["--store", store, *(["--locks", locks] if locks else [])]
    return f"{shlex.join(words)} \\\n  {shlex.join(where)}"


def python(version: Version, store: str, locks: str | None) -> str:
    where = f"\n    store={store!r},\n    locks={locks!r},\n" if locks else f"store={store!r}"
    lines = ["import hama_ops as hama", "", f"ws = hama.connect({where})"]
    lines.append(f"{version.kind} = ws.load({version.uri!r})")
    if method := IN_MEMORY.get(version.meta["type"] if version.kind == "matrix" else version.kind):
        lines.append(f"data = {version.kind}.{method}()")
    return "\n".join(lines)
