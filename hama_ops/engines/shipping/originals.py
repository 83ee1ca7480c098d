"""Keeps a script's classes from being overwritten by their own copies.

An instance that comes back from a worker brings its class along, and cloudpickle would write that
over the original. Its methods would then see the script's globals as they were when it was sent.
"""

from __future__ import annotations

import sys
from functools import wraps
from types import FunctionType
from typing import Any

from cloudpickle import cloudpickle

_set_state = cloudpickle._class_setstate


@wraps(_set_state)  # pickles go on naming cloudpickle's own
def _set_state_of_copy(kind: type, state: Any) -> type:
    names = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    methods = (member for member in vars(kind).values() if isinstance(member, FunctionType))
    original = names.get(kind.__qualname__) is kind or any(m.__globals__ is names for m in methods)
    return kind if original else _set_state(kind, state)


def protect() -> None:
    cloudpickle._class_setstate = _set_state_of_copy
