"""Results on our workers, as the first tasks of a user's Dask graph.

Which scheduler will run that graph is not known yet. Ours must get references to the results, and
any other needs tasks that fetch them, so each task changes as it is sent.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from operator import methodcaller
from typing import Any

from dask.task_spec import Task, TaskRef

from hama_ops.engines.dag import compute
from hama_ops.engines.vertex import Persisted
from hama_ops.runtime import internals
from hama_ops.runtime.cluster import new_token


class _Fetch:
    """Brings a result to the driver. Sent to another process, it carries the result."""

    def __init__(self, held: Persisted) -> None:
        self.held = held
        self.claim = held.cluster.share(held.future)

    def __call__(self) -> Any:
        return compute(self.held.cluster, [self.held])[0].copy()  # the user may change it

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (copy, self())

    def __dask_tokenize__(self) -> Any:
        return self.claim.key

    def in_place(self) -> tuple[Any, ...]:
        """The rest of a task that does the same on our cluster, whose scheduler may lack us."""
        return methodcaller("copy"), TaskRef(self.claim.key)


class _FetchTask(Task):
    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        fetch: Any = self.func
        ours = internals.is_submitting(fetch.held.cluster.client)
        return Task, (self.key, *(fetch.in_place() if ours else [fetch]))


class ResidentLayer(Mapping[Any, Task]):
    """A task for each result, which gives a copy of it."""

    def __init__(self, results: Sequence[Persisted]) -> None:
        self._name, self._client = f"partition-{new_token()}", results[0].cluster.client
        self._fetches = {(self._name, k): _Fetch(held) for k, held in enumerate(results)}
        self._sent_home = False

    def __len__(self) -> int:
        return len(self._fetches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fetches)

    def __getitem__(self, key: Any) -> Task:
        # A scheduler in this process gets this very object, since Dask keeps one of each
        # expression. It is the scheduler to which the layer was last sent.
        if self._sent_home and internals.is_materializing():
            return Task(key, *self._fetches[key].in_place())
        return _FetchTask(key, self._fetches[key])

    def __reduce__(self) -> tuple[Any, ...]:
        self._sent_home = internals.is_submitting(self._client)
        return dict, (list(self.items()),)

    def __dask_tokenize__(self) -> str:
        return self._name
