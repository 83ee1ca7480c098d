"""Copies of what users' functions receive.

Two vertices on one worker would share an object that two workers each have their own of. If a
function changed it, the result would depend on the cluster.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.shipping import Packed

FROZEN = frozenset({int, float, str, bool, bytes, complex, type(None), np.float64, np.int64})


def is_frozen(value: Any) -> bool:
    return type(value) in FROZEN or (type(value) is tuple and all(map(is_frozen, value)))


def copier(value: Any) -> Callable[[], Any]:
    """Makes any number of copies of the value as it is now."""
    try:
        return partial(pickle.loads, pickle.dumps(value, 5))  # several times as fast as deepcopy
    except (pickle.PicklingError, AttributeError):  # a class from a script or a notebook
        return partial(deepcopy, deepcopy(value))


def private(value: Any) -> Any:
    """The value, safe to change."""
    if is_frozen(value):
        return value
    if type(value) is Packed:
        return value.open()
    return value.copy() if type(value) is np.ndarray and value.dtype != object else copier(value)()
