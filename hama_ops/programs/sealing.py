"""Whether a user's function depends on its code, its arguments and its globals alone.

One that may read a file, a server or the environment could give another result tomorrow, and no
digest would show it. In doubt a function is not sealed, which only costs its job a resume.
"""

from __future__ import annotations

import dis
import re
import sys
from types import CodeType, ModuleType
from typing import Any

from hama_ops.engines.faults import is_library

LIBRARIES = re.compile(
    r"""_?(abc|array|base64|bisect|builtins|cmath|collections|copy|csv|dataclasses|datetime|decimal
    |enum|fractions|functools|hashlib|heapq|itertools|json|logging|math|operator|random|re
    |reprlib|statistics|string|struct|textwrap|thread|time|typing|unicodedata
    |urllib\.parse|zlib|hama_ops|numba|numpy|scipy(?!\.(io|datasets))|pyarrow\.compute)(\..*)?""",
    re.VERBOSE,
)
# The ways out that those libraries leave.
DOORS = re.compile(
    r"""open\w*|read(_\w+|lines?)?|load(_\w+|txt|mat)?|fromfile|fromregex|genfromtxt|memmap
    |connect|input|eval|exec|__import__|io|now|utcnow|today""",
    re.VERBOSE,
)


class Unsealed(Exception):
    pass


def in_library(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    return not getattr(module, "__file__", None) or is_library(str(module.__file__))


def require_sealed(value: Any) -> None:
    """Raise if this code, module, class or other object may reach outside."""
    names: list[Any] = []
    if isinstance(value, CodeType):
        steps = list(dis.get_instructions(value))
        modules = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        names += value.co_names
    elif isinstance(value, ModuleType):
        modules = [value.__name__] if in_library(value) else []
    else:
        owners = {type(value).__module__, getattr(value, "__module__", None) or "builtins"}
        modules = [name for name in owners if in_library(sys.modules.get(name))]
        names += [getattr(value, "__name__", "")] if callable(value) else []
    if not all(map(LIBRARIES.fullmatch, modules)) or any(map(DOORS.fullmatch, names)):
        raise Unsealed
