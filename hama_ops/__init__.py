"""Large matrix and graph jobs as graphs of vertices on Dask. Start with `connect()`."""

# ruff: noqa: F403
from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hama_ops.errors import HamaError as HamaError
from hama_ops.errors import InputError as InputError
from hama_ops.errors import NotConverged as NotConverged
from hama_ops.errors import Unavailable as Unavailable

if TYPE_CHECKING:
    # mypy does not follow `__all__ += ...` in api.py, so the subpackages are named here too.
    from hama_ops.api import *
    from hama_ops.graph.algorithms import *
    from hama_ops.linalg.direct import *
    from hama_ops.linalg.eigen import *
    from hama_ops.linalg.mining import *
    from hama_ops.linalg.solvers import *
    from hama_ops.programs import *
else:  # or a type checker would take a misspelt name for Any

    def __getattr__(name: str) -> Any:
        # Loaded at first use, so that `hama --help` and Airflow's parsing of DAGs stay quick.
        if name == "__all__" or not (name.startswith("_") or find_spec(f"hama_ops.{name}")):
            api = import_module("hama_ops.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'hama_ops' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
