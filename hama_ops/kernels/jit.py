"""The one way that a kernel is compiled: without the GIL, and cached on disk."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator, with or without numba's options."""
    if function is None:
        return partial(jit, **options)
    return njit(nogil=True, cache=True, **options)(function)
