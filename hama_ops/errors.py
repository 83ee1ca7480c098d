"""The errors that users see. Each carries the exit status of the command that met it."""

from __future__ import annotations

from typing import Any


class HamaError(Exception):
    """Base of every error that hama-ops raises on purpose."""

    exit_status = 1


class InputError(HamaError, ValueError):
    """A file, operand, name or setting is wrong. Trying again will not help."""

    exit_status = 2


class NotConverged(HamaError):
    """An iteration ended without meeting its tolerance. `result` holds what it reached."""

    exit_status = 3

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Unavailable(HamaError):
    """A scheduler, worker, store or lock service did not answer. Trying again may help."""
