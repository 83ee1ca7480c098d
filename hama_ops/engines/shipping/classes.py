"""Which class an object of the user's has, in each process that it gets to.

In the driver it is the original, which nothing overwrites. On a worker it is the running job's own
copy, also for an object that an earlier job made. cloudpickle alone keeps one copy for all jobs,
and writes over that copy, or over the original, whenever an object arrives.
"""

from __future__ import annotations

import copyreg
import pickle
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from enum import EnumType
from types import MemberDescriptorType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

running_job: ContextVar[str] = ContextVar("running_job", default="")  # each task has its own
loading = threading.RLock()  # no thread may see a class that is half filled

Outliner = Callable[[type, str], bytes]  # of a copy and its job

_NEW = vars(copyreg)["__newobj__"]
# What it takes to load an object as a key, as in a table that one of its own methods uses.
_FIRST = "__hash__", "__eq__", "__dataclass_fields__", "__setstate__"
_ids: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_originals: WeakValueDictionary[str, type] = WeakValueDictionary()
_copies: WeakValueDictionary[tuple[str, str], type] = WeakValueDictionary()  # by job and id
references: WeakKeyDictionary[type, ClassReference] = WeakKeyDictionary()  # of filled copies


class Reduced:
    """Pickles as the given reduction."""

    def __init__(self, *reduced: Any) -> None:
        self.reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


@dataclass
class ClassReference:
    """Stands for a copied class in the pickles of its objects."""

    job: str
    id: str
    outliner: Outliner
    outline: bytes = b""  # the class without its large globals, for a process that lacks the job

    def resolve(self) -> type:
        return _resolve(self.job, self.id, self.outline)

    def __reduce__(self) -> tuple[Any, ...]:
        self.outline = self.outline or self.outliner(_copies[self.job, self.id], self.job)
        return _resolve, (self.job, self.id, self.outline)

    def __deepcopy__(self, memo: Any) -> ClassReference:
        return self


def is_by_value(reduced: Any) -> bool:
    """Whether cloudpickle's reduction of a class holds its members, and not just its name."""
    return reduced is not NotImplemented and len(reduced) > 2


def tracked(kind: type, reduced: Any, job: str, refill: bool, outliner: Outliner) -> Any:
    """cloudpickle's reduction of a class, with the job's tracking in place of cloudpickle's.

    With `refill`, loading gives a copy that exists the methods and attributes in this pickle.
    """
    make, (*shape, _tracker, extra), (given, slots), _, _, set_state = reduced
    with loading:
        if kind not in _ids:
            _ids[kind] = uuid.uuid4().hex
            _originals[_ids[kind]] = kind
    members = {n: m for n, m in given.items() if not isinstance(m, MemberDescriptorType)}
    first = [(kind, name, members.pop(name)) for name in _FIRST if name in members]
    if isinstance(kind, EnumType):  # cloudpickle leaves out aliases, and the members' attributes
        constants: dict[str, Any] = dict(kind.__members__)
        shape[3] = {name: constant.value for name, constant in constants.items()}
        members = {name: member for name, member in members.items() if name not in constants}
        for constant in constants.values():
            first += ((constant, n, v) for n, v in vars(constant).items() if n[0] + n[-1] != "__")
    skeleton = job, _ids[kind], make, (*shape, None, extra)
    early = [Reduced(_set, (kind, refill, *setting)) for setting in first]
    state = early, job, refill, outliner, set_state, (members, slots)
    return _skeleton, skeleton, state, None, None, _fill


def _skeleton(job: str, id_: str, make: Callable[..., type], arguments: Any) -> type:
    with loading:
        if (kind := _originals.get(id_, _copies.get((job, id_)))) is None:
            with _without_hooks(arguments):
                kind = _copies[job, id_] = make(*arguments)
            _ids[kind] = id_
        return kind


def _without_hooks(arguments: Any) -> ExitStack:
    """Hide the user's metaclass and `__init_subclass__`, which would run again on an empty class.

    They have run in the driver, and their effects travel.
    """
    hooks = []
    for argument in arguments:
        if isinstance(argument, type):  # the metaclass
            hooks += [(argument, name) for name in ("__prepare__", "__new__", "__init__")]
        elif isinstance(argument, tuple):  # the bases
            hooks += [(base, "__init_subclass__") for base in argument if isinstance(base, type)]
    restore = ExitStack()
    for heir, name in hooks:
        for kind in heir.__mro__:
            if kind in _ids and _ids[kind] not in _originals and name in vars(kind):
                restore.callback(setattr, kind, name, vars(kind)[name])
                delattr(kind, name)
    return restore


def _is_settled(kind: type, refill: bool) -> bool:
    return _ids[kind] in _originals or (kind in references and not refill)


def _set(kind: type, refill: bool, target: Any, name: str, value: Any) -> None:
    if not _is_settled(kind, refill):
        setattr(target, name, value)


def _fill(kind: Any, given: Any) -> None:
    _early, job, refill, outliner, set_state, state = given
    if _is_settled(kind, refill):
        return
    set_state(kind, state)
    kind.__module__ = "__main__"  # or pickle would import the module, to look for the class
    references.setdefault(kind, ClassReference(job, _ids[kind], outliner))
    # Dask pickles an exception with tblib, which knows only the older method.
    method = "__reduce__" if issubclass(kind, BaseException) else "__reduce_ex__"
    if not hasattr(own := vars(kind).get(method), "hama_wraps"):

        def reduce(self: Any, *protocol: int) -> Any:
            usual = own(self, *protocol) if own else getattr(super(kind, self), method)(*protocol)
            return _referring(self, usual, kind)

        vars(reduce)["hama_wraps"] = own
        setattr(kind, method, reduce)


def _referring(value: Any, reduced: Any, kind: type) -> Any:
    """The object's usual reduction, with a reference in place of its class."""
    if type(value) is not kind or type(reduced) is str or not (reference := references.get(kind)):
        return reduced
    if reduced[0] is _NEW and len(reduced[1]) == 1:  # most objects, so it is worth a short cut
        return _new, (reference,), *reduced[2:]
    call = [reference if part is kind else part for part in (reduced[0], *reduced[1])]
    return _rebuild, tuple(call), *reduced[2:]


def reduces_as_object(kind: type) -> bool:
    """Whether this is a copy whose `__reduce_ex__` only adds the reference to that of `object`."""
    methods = (vars(base).get("__reduce_ex__") for base in kind.__mro__[:-1])
    return kind in references and not any(getattr(m, "hama_wraps", m) for m in methods)


def _new(kind: Any) -> Any:
    kind = kind.resolve() if type(kind) is ClassReference else kind
    return kind.__new__(kind)


def _rebuild(*call: Any) -> Any:
    # Unpickling has resolved the reference already, but the `copy` module has not.
    make, *arguments = [part.resolve() if type(part) is ClassReference else part for part in call]
    return make(*arguments)


def _resolve(job: str, id_: str, outline: bytes) -> type:
    with loading:
        if (kind := _copies.get((running_job.get(), id_))) is not None:
            return kind
        if (kind := _originals.get(id_, _copies.get((job, id_)))) is not None:
            return kind
        return pickle.loads(outline)
