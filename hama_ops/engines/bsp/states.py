"""A partition's state as plain arrays for the store, and back. Nothing in it is a pickle."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from hama_ops.engines.bsp.member import State
from hama_ops.storage import Arrays

_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


def encode(state: State) -> Arrays | None:
    """A copy that shares nothing with the running program, or None if it cannot be written."""
    arrays: Arrays = {}

    def plain(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, dict):
            return {"dict": [[plain(key), plain(item)] for key, item in value.items()]}
        if type(value) in _COLLECTIONS.values():
            return {type(value).__name__: list(map(plain, value))}
        if isinstance(value, bytes):
            tag, array = "bytes", np.frombuffer(value, np.uint8)
        elif isinstance(value, np.ndarray | np.generic | complex):
            tag, array = "array" if isinstance(value, np.ndarray) else "number", np.array(value)
        else:
            raise TypeError
        if array.dtype.kind not in "biufc":
            raise TypeError
        arrays[name := str(len(arrays))] = array
        return {tag: name}

    try:
        text = json.dumps(plain(state))
    except TypeError:
        return None
    return {**arrays, "json": np.frombuffer(text.encode(), np.uint8)}


def decode(arrays: Arrays) -> State:
    """A state that the program may change."""

    def tagged(node: dict[str, Any]) -> Any:
        [(tag, content)] = node.items()
        if tag == "dict":
            return dict(content)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        array = arrays[content]
        return array.tobytes() if tag == "bytes" else array.copy() if tag == "array" else array[()]

    return json.loads(arrays["json"].tobytes(), object_hook=tagged)
