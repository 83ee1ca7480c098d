"""How the copies of an entry or an edge become one."""

from __future__ import annotations

from typing import Literal, get_args

import numpy as np

from hama_ops.errors import InputError

Repeats = Literal["sum", "max", "min", "mean", "last"]
RULES = get_args(Repeats)


def require_rule(repeats: str | None) -> None:
    if repeats is not None and not (isinstance(repeats, str) and repeats in RULES):
        raise InputError(f"the repeats option must be one of {', '.join(RULES)}, not {repeats!r}")


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])


def combined(rule: str, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """One value for each run. A mean is taken in double precision."""
    stops = np.append(starts[1:], len(values))[: len(starts)]
    if rule == "last":
        return values[stops - 1]
    with np.errstate(invalid="ignore"):
        if rule == "mean":
            wide = np.result_type(values, np.float64)
            return np.add.reduceat(values, starts, dtype=wide) / (stops - starts)
        return {"sum": np.add, "max": np.maximum, "min": np.minimum}[rule].reduceat(values, starts)
