"""The errors that users see. Each carries the exit status of the command that met it."""

from __future__ import annotations

import math
import re
from numbers import Integral, Real
from typing import Any


class HamaError(Exception):
    """The base of every error that hama-ops raises on purpose. Its one line names the cause.

    Attributes
    ----------
    exit_status : int
        What a command exits with when it meets this error.

    Examples
    --------
    >>> try:
    ...     ws.load("never saved")
    ... except hama.HamaError as error:
    ...     print(error.exit_status)
    2
    """

    exit_status = 1


class InputError(HamaError, ValueError):
    """A file, operand, name or setting is wrong. Trying again will not help.

    It is also a `ValueError`. A command exits with status 2.

    Examples
    --------
    >>> ws.identity(2) @ np.ones(3)
    Traceback (most recent call last):
    hama_ops.errors.InputError: shapes do not fit: cannot multiply 2 x 2 by a vector of 3, ...
    """

    exit_status = 2


class Overflow(InputError, OverflowError):
    """An integer result does not fit its type."""


class NotConverged(HamaError):
    """An iteration ended without meeting its tolerance. A command exits with status 3.

    Attributes
    ----------
    result : object
        What the call would have returned, as far as it got, such as a `Solution`, or None.

    Examples
    --------
    >>> try:
    ...     hama.solve(ws.poisson(100), np.ones(100), method="cg", max_iterations=2)
    ... except hama.NotConverged as error:
    ...     print(error.result.reason)
    iteration limit
    """

    exit_status = 3

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class ProgramError(HamaError):
    """A function of your own raised. `__cause__` is its exception, with your traceback.

    Examples
    --------
    >>> try:
    ...     ws.assemble(lambda piece: 1 / piece, [0], shape=3)
    ... except hama.ProgramError as error:
    ...     print(repr(error.__cause__))
    ZeroDivisionError('division by zero')
    """


class Cancelled(HamaError):
    """Someone cancelled the job with `hama jobs --cancel`. Its checkpoint stays.

    Examples
    --------
    >>> try:
    ...     x = hama.solve(ws.poisson(100), np.ones(100)).x
    ... except hama.Cancelled:
    ...     print("run it again to go on")
    """


class Unavailable(HamaError):
    """A scheduler, worker, store or lock service did not answer. Trying again may help.

    `hama doctor` finds the cause.

    Examples
    --------
    >>> try:
    ...     version = ws.identity(2).save("shared")
    ... except hama.Unavailable as error:
    ...     print("try again later:", error)
    """


class WorkerLost(Unavailable):
    """A worker left while a job needed it."""


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int, or an error that names the setting."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    """`value` as a float, or an error that names the setting."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


# A colon after the first name starts a password, unless a port follows, which S3 never has.
_USER = r"(?!arn:)(?:(?<=s3://)[^/:]*:|[^/:?#\[]*:(?!:|\d+[/?]))"
# In these schemes, a lone name before the @ is a user or a container, and no token.
_NOT_NAMED = "".join(f"(?<!{end}://)" for end in ("ftp", "ssh", "fs", "fss", "az", "wasb", "wasbs"))
_SECRETS = (  # each is replaced by its group
    # A password may hold anything, so it goes up to the last @, even if that is a query's.
    rf"(?<=://){_USER}.*@(.*?)(?:[?&][^/]*=.*)?$",
    rf"(://)(?![^/@]*\?[^/@]*=)(?:[^/]*:[^/]*|{_NOT_NAMED}[^/]*)@",
    r"(https?://[^?#]*).*",
    r"()\?[^/?=]+=.*",  # any other ? is a glob's
)


def without_secrets(path: str) -> str:
    """A URL loses its login and its signature, before it is shown or stored."""
    for secret in _SECRETS if "://" in path else ():
        path = re.sub(secret, r"\1", path, flags=re.IGNORECASE | re.DOTALL)
    return path
