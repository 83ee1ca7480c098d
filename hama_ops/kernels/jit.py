"""The one way that a kernel is compiled: without the GIL, and cached on disk.

numba's own cache looks at a kernel's file alone, though helpers and constants of other files are
compiled in. It also fails at import if no folder is writable. So each kernel gets the cache below,
which does nothing until the first call.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import builtin_registry

from hama_ops.kernels.pipeline import KernelCompiler

FEW_ITEMS = 1 << 14  # for which a library's call will do, and spares a first run the compiling
TURN_SECONDS = 10  # after which a process gives up waiting for another, which may be frozen

_compiled = partial(numba.njit, pipeline_class=KernelCompiler, no_cfunc_wrapper=True)
# For a function that only kernels call. It is compiled into each of them.
inline = _compiled(forceinline=True, no_cpython_wrapper=True)


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator, with or without numba's options."""
    if function is None:
        return partial(jit, **options)
    kernel = _compiled(nogil=True, **options)(function)
    kernel._cache = _KernelCache(function, options)
    kernel.compile = partial(kernel._cache.in_turn, kernel.compile, kernel.targetctx)
    return kernel


def start_runtime() -> None:
    """All that a compiled kernel needs. numba's own cache would load the whole compiler too."""
    rtsys.initialize(cpu_target.target_context)


class _KernelCache(caching.NullCache):
    """A file for each signature, replaced in one step: others may be reading it."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function = function
        self._options = options

    @cached_property
    def _stamp(self) -> str:
        """Of the code in memory. The files may have changed since they were imported."""
        return self._digest(numba.__version__, np.__version__, self._function)

    @cached_property
    def _folders(self) -> list[Path]:
        """numba's choice of a writable folder, then the install's, which `hama compile` filled."""
        installed = Path(self._function.__code__.co_filename).with_name("__pycache__")
        try:
            chosen = caching.CompileResultCacheImpl(self._function).locator.get_cache_path()
        except RuntimeError:
            return [installed]
        return [Path(chosen), installed]

    def _digest(self, *values: Any) -> str:
        package = self._function.__module__.partition(".")[0]
        return hashlib.sha256(repr([*_describe(values, package, (), {})]).encode()).hexdigest()

    def _files(self, signature: Any, context: Any) -> list[Path]:
        function = self._function
        target = sys.implementation.cache_tag, context.codegen().magic_tuple()
        variant = self._digest(str(signature), target, self._options, _cells(function))
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}-{variant[:24]}.nbc"
        return [folder / name for folder in self._folders]

    def in_turn(self, compile: Callable[[Any], Any], context: Any, signature: Any) -> Any:
        """Of the workers that need a new kernel at once, one compiles it and the rest load it."""
        files = self._files(signature, context)
        with global_compiler_lock, ExitStack() as turn:
            if not any(map(os.path.exists, files)):
                with suppress(OSError, NotImplementedError):  # the time-out is an OSError too
                    turn.enter_context(FileLock(files[0].with_suffix(".lock"), TURN_SECONDS))
            return compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        start_runtime()
        for path in self._files(signature, context):
            with suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
                if pickle.load(file) == self._stamp:
                    return numba.core.compiler.CompileResult._rebuild(context, *pickle.load(file))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which hold in this process only
            return
        file = self._files(signature, compiled.target_context)[0]
        draft = file.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # a read-only or full disk only costs the next process time
            try:
                draft.write_bytes(pickle.dumps(self._stamp) + serialize.dumps(compiled._reduce()))
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)


def _describe(value: Any, package: str, names: Any, seen: dict[Any, int]) -> Iterator[Any]:
    """All that numba would compile in from a value. `names` are those in the code that uses it."""
    parts: Any = ()
    if isinstance(value, tuple | list):
        yield type(value).__name__, len(value), getattr(value, "_fields", None)
        parts = value
    elif isinstance(value, dict):
        parts = sorted(value.items(), key=lambda item: repr(item[0]))
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable
        parts = value.co_consts
    elif isinstance(value, ModuleType):
        yield value.__name__
        if value.__name__.partition(".")[0] == package and (value, names) not in seen:
            seen[value, names] = len(seen)
            parts = [vars(value)[name] for name in names if name in vars(value)]
    elif isinstance(value, FunctionType) and value.__module__.partition(".")[0] == package:
        if value not in seen:
            seen[value] = len(seen)
            names = tuple(_names(value.__code__))
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            parts = value.__code__, value.__defaults__, _cells(value), used, _overloads(value)
        yield seen[value]
    elif callable(value) and hasattr(value, "__wrapped__"):  # a compiled helper or an intrinsic
        parts = value.__wrapped__, getattr(value, "targetoptions", None)
    elif callable(value) and hasattr(value, "__name__"):
        yield value.__name__, getattr(value, "_fields", None)
    else:
        yield repr(value)
    for part in parts:
        yield from _describe(part, package, names, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _cells(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _overloads(function: FunctionType) -> list[Any]:
    """What `numba.extending.overload` compiles in the function's place."""
    kinds = [kind for stub, kind in builtin_registry.globals if stub is function]
    return [getattr(t, "_overload_func", None) for kind in kinds for t in kind.templates]


# Full fast-math would assume that there is no infinity or NaN.
kernel = jit(fastmath={"reassoc", "contract"}, error_model="numpy")
# For loops over a sparse row, which is too short to gain from being vectorised.
row_kernel = jit(fastmath={"contract"}, error_model="numpy")
