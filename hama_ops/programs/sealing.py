"""Whether a user's function deals with its arguments and its globals alone.

One that may read a file, a server or the date could give another result tomorrow, and no digest
would show it. So only computing libraries are allowed, less their few ways out, and less the means
to get at something without naming it. In doubt a function is not sealed, which costs only a resume.
"""

from __future__ import annotations

import dis
import re
import sys
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

from hama_ops.runtime.ownership import in_library

LIBRARIES = re.compile(
    r"""_?(abc|array|base64|bisect|blake2|builtins|calendar|cmath|collections|contextlib|copy
    |copyreg|csv|dataclasses|datetime|decimal|enum|fractions|functools|hashlib|heapq|html|ipaddress
    |itertools|json|logging|math|numbers|operator|random|re|reprlib|statistics|string|struct
    |textwrap|time|types|typing|unicodedata|urllib\.parse|zlib
    |hama_ops|numba|numpy|scipy(?!\.(io|datasets))|pyarrow\.compute)(\..*)?""",
    re.VERBOSE,
)
FILES = r"""(open|read|write|load|save)(_\w+|lines?|txt|mat|z\w*)?|from(file|regex)
    |genfromtxt|memmap|tofile|dump|input|connect|DataSource|\w*FileHandler"""
CLOCKS = r"now|utcnow|today|time|time_ns|clock_\w+|(strf|c|asc|local|gm)time|datetime64"
MODULES = r"_?(os|sys|io)|ctypes\w*|datasets"  # as attributes of those libraries
REFLECTION = r"""eval|exec|getattr|attrgetter|methodcaller|vars|globals
    |__(import|builtins|globals|getattribute|subclasses)__"""
WAYS_OUT = re.compile("|".join([FILES, CLOCKS, MODULES, REFLECTION]), re.VERBOSE)


class Unsealed(Exception):
    pass


def require_sealed(value: Any) -> None:
    """Raise if this code, module, class or other object may reach outside."""
    names: list[Any] = []
    if isinstance(value, CodeType):
        steps = [step for step in dis.get_instructions(value) if step.opcode in dis.hasname]
        modules = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        # The module `time` itself is harmless, and a function of that name is met as an object.
        plain = ("IMPORT_NAME", "time"), ("LOAD_GLOBAL", "time")
        names += [step.argval for step in steps if (step.opname, step.argval) not in plain]
    elif isinstance(value, ModuleType):
        modules = [value.__name__] if in_library(value) else []
    else:
        owners = {type(value).__module__, getattr(value, "__module__", None) or "builtins"}
        unreadable = isinstance(value, BuiltinFunctionType)  # even if it is the user's own
        modules = [name for name in owners if unreadable or in_library(sys.modules.get(name))]
        if callable(value) and value is not getattr:  # which is also how pickle spells a method
            names.append(getattr(value, "__name__", type(value).__name__))
    if not all(map(LIBRARIES.fullmatch, modules)) or any(map(WAYS_OUT.fullmatch, names)):
        raise Unsealed
