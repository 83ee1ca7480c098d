"""Where things are: the home folder, and the scheduler, store and locks to use."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    """The folder of the default store and of the stack's state."""
    return Path(os.environ.get("HAMA_HOME") or user_data_path("hama-ops")).expanduser().absolute()
