"""Users' own functions: getting them to the workers, and their exceptions back."""

from __future__ import annotations

import io
import marshal
import os
import pickle
import reprlib
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from hama_ops.errors import HamaError, InputError, Overflow, ProgramError, Unavailable

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_NOT_USERS = (_PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
brief = _short.repr


def is_library(path: str) -> bool:
    """Whether a file is ours, Python's or an installed package's, and so not the user's."""
    return path.startswith(_NOT_USERS)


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
        raise _report(" ".join([who, "failed", where()]).strip(), error) from _portable(error)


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
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return error.with_traceback(trace or start)


def function(name: str, value: Any) -> Any:
    """`value`, once it is known to be a function."""
    if not callable(value):
        raise InputError(f"{name} must be a function, not {brief(value)}")
    return value


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class Portable:
    """Holds users' functions. Dask would pickle some by a name that no worker can import."""

    def __getstate__(self) -> bytes:
        stream = io.BytesIO()
        _Pickler(stream).dump(vars(self))
        return stream.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def require_portable(name: str, value: Any) -> None:
    """Refuse what cannot be sent to a worker, in better words than Dask's."""
    try:
        cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to the workers ({error}): it must not refer to a workspace, "
            "a lock or an open file; open those inside it"
        ) from error
