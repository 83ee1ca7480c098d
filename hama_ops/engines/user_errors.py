"""Errors in users' own functions, told so that they name the place and reach the driver."""

from __future__ import annotations

import os
import pickle
import reprlib
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hama_ops.engines.shipping import dumps
from hama_ops.errors import HamaError, InputError, Overflow, ProgramError, Unavailable
from hama_ops.runtime.ownership import is_library

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
brief = _short.repr


@contextmanager
def blaming(who: str, where: Callable[[], str] = str, ours: bool = False) -> Iterator[None]:
    """Turn an exception into "WHO failed WHERE: ...". `where` is asked only then.

    With `ours`, the function runs jobs itself, and their errors pass as they are.
    """
    try:
        yield
    except (ProgramError, Unavailable, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        if ours and isinstance(error, HamaError):
            raise
        report = _report(" ".join([who, "failed", where()]).strip(), error)
        try:
            raise report from _portable(error)
        finally:
            report.__context__ = None  # Dask would pickle that too


def _report(failure: str, error: BaseException) -> Exception:
    frames = traceback.extract_tb(error.__traceback__)
    if own := [frame for frame in frames if not is_library(frame.filename)]:
        last = own[-1]
        failure += f" ({os.path.basename(last.filename)}, line {last.lineno}, in {last.name})"
    if isinstance(error, InputError):
        return (Overflow if isinstance(error, Overflow) else InputError)(f"{failure}: {error}")
    return ProgramError(f"{failure}: {type(error).__name__}: {error}")


def _portable(error: BaseException) -> BaseException:
    """The exception from the user's first frame on, or a stand-in if it cannot reach the driver."""
    start = trace = error.__traceback__
    while trace and is_library(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    try:
        pickle.loads(dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return error.with_traceback(trace or start)


def function(name: str, value: Any) -> Any:
    """`value`, once it is known to be a function."""
    if not callable(value):
        raise InputError(f"{name} must be a function, not {brief(value)}")
    return value
