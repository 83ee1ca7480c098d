"""A worker exits if it cannot unpickle a task, as when it lacks the package behind a store.

In an envelope, the function is unpickled only when the task runs, so only the task fails.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import get_worker
from distributed.protocol.pickle import dumps

from hama_ops.errors import InputError


@dataclass(eq=False, repr=False)
class Envelope:
    """As `partial(run, function)`. The scheduler seals it, so a graph's tasks share their parts."""

    run: Callable[..., Any]
    function: Callable[..., Any]
    on_scheduler: bool = False

    def __call__(self, *inputs: Any) -> Any:
        return self.run(self.function, *inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.on_scheduler:
            return partial, (_open, self.run, dumps(self.function))
        return Envelope, (self.run, self.function, True)


def _open(run: Callable[..., Any], sealed: bytes, *inputs: Any) -> Any:
    try:
        function = pickle.loads(sealed)
    except Exception as error:
        raise InputError(
            f"worker {get_worker().address} cannot load a task ({type(error).__name__}: {error}): "
            "install the driver's packages there"
        ) from error
    return run(function, *inputs)
