"""Where things are: the home folder, and the scheduler, store and locks to use."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from hama_ops.errors import InputError, whole_number


def home() -> Path:
    """The folder of the default store and of the stack's state."""
    return Path(os.environ.get("HAMA_HOME") or user_data_path("hama-ops")).expanduser().absolute()


@dataclass(frozen=True)
class Settings:
    """What a workspace connects to. With no scheduler it starts a private cluster."""

    store: str
    locks: str | None = None
    scheduler: Any = None
    workers: int | None = None
    credentials: Path | None = None  # a folder with cert.pem and key.pem, for mutual TLS


def resolve(
    store: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    locks: str | None = None,
    workers: int | None = None,
) -> Settings:
    """Fill in what the caller left out: from the environment, then from the defaults."""
    if workers is not None:
        workers = whole_number("workers", workers, least=1)
        if scheduler is not None:
            raise InputError("workers starts a private cluster: give it or a scheduler, not both")
    elif scheduler is None:
        scheduler = os.environ.get("HAMA_SCHEDULER") or None
    return Settings(
        store=os.fspath(store or os.environ.get("HAMA_STORE") or home() / "store"),
        locks=locks or os.environ.get("HAMA_LOCKS") or None,
        scheduler=scheduler,
        workers=workers,
    )
