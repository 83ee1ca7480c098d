"""Compiles a Pregel program into its kernels, once in a process."""

# mypy: allow-untyped-defs

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np
from numba import njit, types
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from hama_ops.errors import InputError
from hama_ops.programs.identity import digest_of, references
from hama_ops.programs.pregel.native import (
    FLAG,
    INDEX,
    NUMBER,
    Kind,
    check_assignments,
    frame,
    vertex_at,
)
from hama_ops.programs.pregel.program import Program
from hama_ops.programs.pregel.views import MARK, View, cast, item_type, load, store, view
from hama_ops.runtime.ownership import is_library

_compiled: dict[str, Kernels] = {}


@dataclass(frozen=True)
class Types:
    value: np.dtype
    message: np.dtype
    aggregators: dict[str, np.dtype]
    id: np.dtype | None  # None for strings
    wide: bool


@dataclass(frozen=True)
class Kernels:
    """They take addresses, so that one signature serves arrays of every origin."""

    uses: set[str]
    sweep: Callable[..., None]
    fold: Callable[..., None] | None = None
    pull: Callable[..., None] | None = None


def kernels_for(program: Program, given: Types) -> Kernels:
    combiners = [combine for combine, _ in program.aggregators.values()]
    key = digest_of(program.compute, program.combine, combiners, repr(given))
    if key not in _compiled:
        try:
            _compiled[key] = _compile(program, given)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise InputError(
                f"the program does not compile: {_reason(str(error))}. "
                "Without compiled=True it runs as plain Python"
            ) from None
    return _compiled[key]


def _compile(program: Program, given: Types) -> Kernels:
    value, message = item_type(given.value), item_type(given.message)
    combine = program.combine and _jitted(program.combine, {})
    aggregators = {
        name: (slot, item_type(given.aggregators[name]), _jitted(function, {}))
        for slot, (name, (function, _)) in enumerate(program.aggregators.items())
    }
    ids = None if given.id is None else item_type(given.id)
    kind = Kind(value, message, given.message.itemsize, ids, given.wide, combine, aggregators)
    compute, inbox, combined = _jitted(program.compute, {}), View(message), bool(combine)
    compute.compile((kind, inbox))  # alone first, so that an error speaks of the user's code only
    check_assignments(compute, set())

    def sweep(address, rows):
        vertex = vertex_at(address, kind)
        at = frame(vertex)
        for row in range(rows):
            waiting = load(at.counts, row, NUMBER)
            if waiting or not load(at.halted, row, FLAG):
                at.row, at.start = row, load(at.indptr, row, INDEX)
                at.degree = load(at.indptr, row + 1, INDEX) - at.start
                store(at.halted, row, FLAG, 0)
                store(at.before, 0, value, load(at.values, row, value))
                start = row if combined else load(at.starts, row, INDEX)
                compute(vertex, view(at.inbox, start, waiting, inbox))

    def fold(size, rows, messages, items, counts):
        for index in range(size):
            row, one = load(rows, index, NUMBER), load(messages, index, message)
            if load(counts, row, NUMBER):
                one = cast(combine(load(items, row, message), one), message)
            store(items, row, message, one)
            store(counts, row, NUMBER, 1)

    @njit(forceinline=True)
    def two(said, sources, edge):
        one = load(said, load(sources, edge, NUMBER), message)
        return cast(combine(one, load(said, load(sources, edge + 1, NUMBER), message)), message)

    def pull(rows, indptr, sources, said, spoke, everyone, items, counts):
        for row in range(rows):
            first, stop = load(indptr, row, INDEX), load(indptr, row + 1, INDEX)
            while first < stop and not (
                everyone or load(spoke, load(sources, first, NUMBER), FLAG)
            ):
                first += 1
            if first < stop:
                total = load(said, load(sources, first, NUMBER), message)
                while everyone and first + 4 < stop:  # only one combine waits for the last
                    left = two(said, sources, first + 1)
                    four = cast(combine(left, two(said, sources, first + 3)), message)
                    total, first = cast(combine(total, four), message), first + 4
                for edge in range(first + 1, stop):
                    source = load(sources, edge, NUMBER)
                    if everyone or load(spoke, source, FLAG):
                        total = cast(combine(total, load(said, source, message)), message)
                store(items, row, message, total)
                store(counts, row, NUMBER, 1)

    def build(kernel):
        return njit((types.intp,) * kernel.__code__.co_argcount, nogil=True)(kernel)

    return Kernels(kind.uses, *map(build, [sweep, fold, pull] if combine else [sweep]))


def _jitted(function: Any, done: dict[Any, Any]) -> Any:
    """The function under numba, and with it the user's plain functions that it calls."""
    if hasattr(function, "py_func"):
        return function
    if not isinstance(function, FunctionType):
        raise InputError(f"only a def or a lambda can be compiled, not a {type(function).__name__}")
    if function not in done:
        code, scope = function.__code__, dict(function.__globals__)
        cells = {name: CellType() for name in code.co_freevars}
        twin = FunctionType(code, scope, None, function.__defaults__, tuple(cells.values()))
        twin.__module__ = function.__module__  # which numba imports
        done[function] = njit(nogil=True, boundscheck=True, no_cpython_wrapper=True)(twin)
        for name, used in references(function).items():
            if isinstance(used, FunctionType) and not is_library(used.__code__.co_filename):
                used = _jitted(used, done)
            if name in cells:
                cells[name].cell_contents = used
            else:
                scope[name] = used
    return done[function]


def _reason(message: str) -> str:
    """One line of numba's many: our own reason or else its first, and the user's line."""
    text = re.sub(r"\x1b\[\d+m", "", message)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    ours = [line.partition(MARK)[2] for line in lines if MARK in line]
    theirs = [line for line in lines if not line.startswith("Failed in nopython")]
    calls = [line.removeprefix(">>> ") for line in lines if line.startswith(">>> ")]
    reason = ours[0] if ours else f"numba has no {calls[0]}" if calls else theirs[0]
    places = [p for p in re.findall(r'File "(.+?)", line (\d+)', text) if not is_library(p[0])]
    where = f" ({places[0][0].rpartition('/')[2]}, line {places[0][1]})" if places else ""
    return re.sub(r"vertex\d+", "vertex", reason.rstrip(".:")) + where
