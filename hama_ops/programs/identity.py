"""A digest of users' functions: their code, and the values and functions that they refer to.

Compiled code and checkpoints are found by it, so a program that was edited never gets old ones.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import xxhash

from hama_ops.programs.sealing import in_library, require_sealed

Visit = Callable[[Any], object]  # sees what the functions use, and may raise


def digest_of(*values: Any) -> str:
    """Equal digests mean equal code and values. What cannot be read gets one that never repeats."""
    return _digest(values, id) or uuid.uuid4().hex


def sealed_digest(*values: Any) -> str:
    """Equal digests mean equal results. Empty if the functions may read from outside the job."""
    return _digest(values, require_sealed)


def run_digest(*values: Any) -> str:
    """For a loop's checkpoints: later runs find them only if the functions are sealed."""
    return sealed_digest(*values) or uuid.uuid4().hex


def _digest(value: Any, visit: Visit) -> str:
    state = xxhash.xxh3_128()
    try:
        for piece in _pieces(value, {}, visit):
            state.update(len(piece).to_bytes(8) + piece)
    except Exception:
        return ""
    return state.hexdigest()


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code, or a function inside it, names."""
    inner = [names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return sorted(set(code.co_names).union(*inner))


def references(function: FunctionType) -> dict[str, Any]:
    """What a function uses from outside itself, by name. A module's members are `module.name`."""
    names = names_in(function.__code__)
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    for prefix, module in list(found.items()):
        if isinstance(module, ModuleType) and not in_library(module):
            found |= {f"{prefix}.{n}": vars(module)[n] for n in names if n in vars(module)}
    return found


def _pieces(value: Any, seen: dict[int, Any], visit: Visit) -> Iterator[bytes]:
    value = getattr(value, "py_func", value)  # of a function that numba has wrapped
    own = isinstance(value, FunctionType | type) and not in_library(
        sys.modules.get(value.__module__)
    )
    yield type(value).__name__.encode()
    if not own:
        visit(value)
    parts: Any
    if own and id(value) in seen:
        parts = [value.__qualname__]
    elif own and isinstance(value, FunctionType):
        seen[id(value)] = value
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, references(value)]
    elif own:
        seen[id(value)] = value
        members = {n: getattr(m, "__func__", getattr(m, "fget", m)) for n, m in vars(value).items()}
        parts = [value.__bases__, {n: m for n, m in members.items() if _matters(n, m)}]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, ModuleType):
        parts = [value.__name__]
    elif type(value) in (list, tuple, dict) and len(value) < 100:
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, frozenset | set):
        parts = sorted(b"".join(_pieces(item, dict(seen), visit)) for item in value)
    elif hasattr(value, "__dict__") and not in_library(sys.modules.get(type(value).__module__)):
        parts = [type(value), vars(value)] if _is_simple(value) else [cloudpickle.dumps(value)]
    else:
        yield cloudpickle.dumps(value)
        return
    for part in parts:
        yield from _pieces(part, seen, visit)
    yield b"end"


def _is_simple(value: Any) -> bool:
    """Whether the instance's dictionary is all of it."""
    return all(
        base is object
        or ("__slots__" not in vars(base) and not in_library(sys.modules.get(base.__module__)))
        for base in type(value).__mro__
    )


def _matters(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not name.startswith("__")
