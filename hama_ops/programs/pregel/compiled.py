"""A partition that runs a Pregel program as machine code, on arrays.

With a combiner, a message to all neighbours is kept once, at its sender. When many vertices sent
one, the receivers pull and combine them along their in-edges, as the built-in PageRank does; when
few did, they are pushed like any other message.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hama_ops.engines.bsp import Peer, State
from hama_ops.engines.user_errors import blaming, brief
from hama_ops.errors import InputError
from hama_ops.formats.nulls import without_nulls
from hama_ops.graph.part import Part
from hama_ops.graph.tables.shard import holds_numbers
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.ids import to_arrow
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.shuffle import Columns
from hama_ops.programs import columns
from hama_ops.programs.pregel.first_values import first_values
from hama_ops.programs.pregel.interpreted import Interpreted
from hama_ops.programs.pregel.kernels import Kernels, Types, kernels_for
from hama_ops.programs.pregel.known_ids import KnownIds
from hama_ops.programs.pregel.native import FRAME, SLOT, UNPLACED
from hama_ops.programs.pregel.program import Control, Program, Report

PULL_SHARE = 16  # pull once messages run along more than one edge in so many
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


async def start(
    layout: Layout, program: Program, outward: Part, inward: Part, table: Columns
) -> Compiled:
    peer = layout.peer
    first = await _first(peer, program, outward, table)
    value = first.dtype
    ids = outward.ids if isinstance(outward.ids, np.ndarray) else None
    wide = ids is not None and max(int(ids.max(initial=0)), -int(ids.min(initial=0))) > 2**53
    edges, wide = await peer.sum((len(outward.sources), int(wide)))
    given = Types(
        value,
        value if program.message is None else _dtype("a message", [_shape([program.message])]),
        {
            name: _dtype(f"the aggregator {name!r}", [_shape([start])])
            for name, (_, start) in program.aggregators.items()
        },
        None if ids is None else ids.dtype,
        bool(wide),
    )
    kernels = await peer.shared(lambda: kernels_for(program, given))
    known = await KnownIds.of(layout, outward) if kernels.uses & {"neighbors", "search"} else None
    partition = Compiled(program, layout, outward, known, given, kernels, first)
    if program.combine:
        halo = await Halo.of(layout, inward.needs)
        said, spoke = await halo.vector(given.message), await halo.vector(np.uint8)
        partition.broadcasts = _Broadcasts(halo, said, spoke, inward, edges)
        partition.point(said=said[halo.owned], spoke=spoke[halo.owned])
    return partition


async def _first(peer: Peer, program: Program, part: Part, table: Columns) -> np.ndarray:
    """The first values, in one type for all partitions."""
    if not table and not callable(program.value):
        constant = 0.0 if program.value is None else program.value
        return np.full(len(part), np.array(constant, _dtype("a value", [_shape([constant])])))
    # A table's types count even where only the default gives values.
    shapes = [(len(table) > 1, list(map(_kinds_of, table)))] if table else []
    if table and not await peer.sum(sum(getattr(column, "null_count", 0) for column in table)):
        first = np.zeros(len(part), _dtype("a value", shapes))
        for field, column in zip(first.dtype.names or [...], table, strict=True):
            first[field] = without_nulls(column)[0]
        return first
    values = first_values(program, to_arrow(part.ids).to_pylist(), table)
    shapes += filter(None, await peer.all_gather(_shape(values) if values else None))
    return np.array(values, _dtype("a value", shapes or [_shape([0.0])]))


def _kinds_of(column: Any) -> set[str]:
    """As `columns.kinds_in`, from a column's type."""
    if not holds_numbers(column):
        return {"string"}
    dtype = without_nulls(column[:0])[0].dtype
    return {"huge" if dtype == np.uint64 else {"b": "bool", "f": "float"}.get(dtype.kind, "small")}


def _shape(values: Sequence[Any]) -> tuple[bool, list[set[str]]]:
    """Whether the values are tuples of one length, and the kinds of number at each position."""
    if all(type(value) is tuple and 0 < len(value) == len(values[0]) for value in values):
        return True, [columns.kinds_in(column) for column in zip(*values, strict=True)]
    return False, [columns.kinds_in(values)]


def _dtype(what: str, shapes: Sequence[tuple[bool, list[set[str]]]]) -> np.dtype:
    forms = {(tupled, len(fields)) for tupled, fields in shapes}
    positions = zip(*(fields for _, fields in shapes), strict=False)
    kinds = [columns.common(set().union(*found)) for found in positions]
    if len(forms) > 1 or {"json", "string", "uuid"} & set(kinds) or len(kinds) * 8 > SLOT:
        raise InputError(
            f"in a compiled program {what} is a number, or a tuple of up to {SLOT // 8} numbers, "
            "of one type for all vertices. Without compiled=True it can be anything"
        )
    return (
        np.dtype([("", kind) for kind in kinds], align=True) if shapes[0][0] else np.dtype(kinds[0])
    )


class _Broadcasts:
    """What each vertex and ghost last sent to all its neighbours, if it `spoke`."""

    def __init__(
        self, halo: Halo, said: np.ndarray, spoke: np.ndarray, inward: Part, edges: int
    ) -> None:
        self.halo, self.said, self.spoke, self.edges = halo, said, spoke, edges
        self.indptr = inward.indptr.astype(np.intp)
        self.sources = np.ascontiguousarray(halo.local(inward.sources))
        self.linked = inward.out_degree > 0


class Compiled:
    def __init__(
        self,
        program: Program,
        layout: Layout,
        part: Part,
        known: KnownIds | None,
        types: Types,
        kernels: Kernels,
        values: np.ndarray,
    ) -> None:
        self.broadcasts: _Broadcasts | None = None
        self._program, self._layout, self._part, self._known = program, layout, part, known
        self._types, self._kernels = types, kernels
        self._frame = np.zeros((), FRAME)
        self._frame["count"] = layout.size
        self._arrays: dict[str, np.ndarray] = {}
        weakref.finalize(self, _drop_outbox, self._frame)
        rows, slots = len(part), len(program.aggregators)
        indptr = part.indptr.astype(np.intp)
        self.point(
            values=values,
            before=np.zeros(1, types.value),
            halted=np.zeros(rows, np.uint8),
            indptr=indptr,
            targets=part.sources,
            totals=np.zeros((slots, SLOT), np.uint8),
            aggregated=np.zeros((slots, SLOT), np.uint8),
            given=np.zeros(slots, np.uint8),
            inbox=np.zeros(rows if program.combine else 0, types.message),
            starts=np.zeros(0 if program.combine else rows, np.intp),
            counts=np.zeros(rows, np.uint32),
        )
        if "id" in kernels.uses:
            self.point(ids=part.ids)
        if known and "neighbors" in kernels.uses:
            widest = int(np.diff(indptr).max(initial=0))
            self.point(known_ids=known.table.ids, known_targets=known.targets)
            self.point(neighbors=np.zeros(widest), edges=np.zeros((widest, 2)))
        if known and "search" in kernels.uses:
            self._frame["known"] = len(known.table.ids)
            self.point(sorted_ids=known.table.ordered[0], sorted_numbers=known.table.ordered[1])
        if "weights" in kernels.uses:
            program.use_weights()
            weights = np.ones(len(part.sources)) if part.weights is None else part.weights
            own = "edge_values" in kernels.uses and weights is part.weights
            self.point(edge_values=np.array(weights) if own else weights)

    def point(self, **arrays: np.ndarray) -> None:
        """Give arrays to the kernels, and keep them alive."""
        for name, array in arrays.items():
            self._arrays[name] = np.ascontiguousarray(array)
            self._frame[name] = self._arrays[name].ctypes.data

    def _slot(self, array: str, slot: int, dtype: np.dtype) -> np.ndarray:
        return self._arrays[array][slot, : dtype.itemsize].view(dtype)

    def sweep(self, control: Control) -> Report:
        frame, arrays = self._frame, self._arrays
        frame["superstep"], frame["broadcast"], frame["listed"] = control.superstep, 0, -1
        frame["unplaced"] = 0
        frame["phase"] = _exactly("the phase", control.phase, np.dtype(np.intp))
        slots = list(enumerate(self._types.aggregators.items()))
        for slot, (name, dtype) in slots:
            what = f"the aggregator {name!r}"
            self._slot("aggregated", slot, dtype)[0] = _exactly(
                what, control.aggregated[name], dtype
            )
        arrays["given"][:] = 0
        if control.woken:
            arrays["halted"][:] = 0
        if self.broadcasts:
            self.broadcasts.spoke[self.broadcasts.halo.owned] = 0
        try:
            self._kernels.sweep(frame.ctypes.data, len(self._part))
        except Exception as error:
            self._replay(control, error)
        arrays["counts"][:] = 0
        totals = {n: self._slot("totals", s, d).item() for s, (n, d) in slots if arrays["given"][s]}
        active = len(self._part) - int(np.count_nonzero(arrays["halted"]))
        broadcast = int(frame["broadcast"])
        return Report(
            active, int(frame["size"]) + broadcast, totals, broadcast, int(frame["unplaced"])
        )

    def _replay(self, control: Control, error: Exception) -> None:
        """Machine code has no traceback, so run the vertex that failed again as plain Python."""
        arrays, row = self._arrays, int(self._frame["row"])
        blank = replace(self._program, value=None)
        twin = Interpreted(blank, self._part, cast(KnownIds, self._known))  # None if it is not used
        start = row if self._program.combine else int(arrays["starts"][row])
        twin.active, twin.vertex_values[row] = [row], arrays["before"].item()
        twin.inbox = {row: arrays["inbox"][start : start + int(arrays["counts"][row])].tolist()}
        if "edge_values" in arrays:
            twin.edge_values[row] = arrays["edge_values"][
                slice(*twin.starts[row : row + 2])
            ].tolist()
        twin.sweep(replace(control, woken=False))
        where = f"at vertex {brief(twin.ids[row])} in superstep {control.superstep}"
        with blaming("compiled compute", lambda: where):
            raise error

    async def deliver(self, peer: Peer, reports: Sequence[Report], superstep: int) -> None:
        to, messages = self._outbox("to", np.uint32), self._outbox("messages", self._types.message)
        if self._known and any(report.unplaced for report in reports):
            unplaced = np.flatnonzero(to == UNPLACED)
            senders, names = self._outbox("names", (np.int64, 2))[unplaced].T
            to[unplaced] = await self._known.find(names.astype(self._types.id), senders, superstep)
        self._frame["size"] = 0
        direct = sum(report.messages - report.broadcast for report in reports)
        volume = sum(report.broadcast for report in reports)
        if self.broadcasts and volume * PULL_SHARE > self.broadcasts.edges:
            await self._pull(peer, self.broadcasts)
            if not direct:
                return
        elif self.broadcasts and volume:
            to, messages = map(np.concatenate, zip(self._pushed(), (to, messages), strict=True))
        arrived = list((await peer.exchange(self._parcels(to, messages))).values())
        if self._program.combine:
            for rows, items in arrived:
                self._fold(rows, items, self._arrays["inbox"], self._arrays["counts"])
        elif arrived:
            rows, items = map(np.concatenate, zip(*arrived, strict=True))
            counts = np.bincount(rows, minlength=len(self._part))
            inbox = items[_stable_order(rows)].astype(self._types.message, copy=False)
            self.point(
                inbox=inbox, counts=counts.astype(np.uint32), starts=counts.cumsum() - counts
            )

    def _outbox(self, column: str, dtype: Any) -> np.ndarray:
        taken = np.empty(int(self._frame["size"]), dtype)
        ctypes.memmove(taken.ctypes.data, int(self._frame[column]), taken.nbytes)
        return taken

    async def _pull(self, peer: Peer, sent: _Broadcasts) -> None:
        silent = (sent.spoke[sent.halo.owned] == 0) & sent.linked
        everyone = not await peer.sum(int(silent.any()))
        await sent.halo.update(sent.said)
        if not everyone:
            await sent.halo.update(sent.spoke)
        given = _addresses(sent.indptr, sent.sources, sent.said, sent.spoke)
        wanted = _addresses(self._arrays["inbox"], self._arrays["counts"])
        assert self._kernels.pull
        with blaming("combine"):
            self._kernels.pull(len(self._part), *given, everyone, *wanted)

    def _pushed(self) -> tuple[np.ndarray, np.ndarray]:
        """The broadcasts, as a message for each edge."""
        assert self.broadcasts
        owned, indptr = self.broadcasts.halo.owned, self._arrays["indptr"]
        rows = np.flatnonzero(self.broadcasts.spoke[owned].view(bool))
        degrees = indptr[rows + 1] - indptr[rows]
        edges = np.repeat(indptr[rows + 1] - degrees.cumsum(), degrees) + np.arange(degrees.sum())
        return self._part.sources[edges], np.repeat(self.broadcasts.said[owned][rows], degrees)

    def _parcels(self, to: np.ndarray, messages: np.ndarray) -> dict[int, Any]:
        """For each partition, its rows and their messages, combined here if there are many."""
        splits = self._layout.splits
        parcels = self._layout.parcels(to, messages) if len(splits) > 2 else {0: [to, messages]}
        for owner, (rows, items) in parcels.items():
            size = splits[owner + 1] - splits[owner]
            if self._program.combine and len(rows) > size // 4:
                combined, counts = np.empty(size, self._types.message), np.zeros(size, np.uint32)
                self._fold(rows, items, combined, counts)
                rows = np.flatnonzero(counts).astype(np.uint32)
                parcels[owner] = [rows, combined[rows]]
        return parcels

    def _fold(self, rows: np.ndarray, items: np.ndarray, *into: np.ndarray) -> None:
        assert self._kernels.fold
        items = np.ascontiguousarray(items, self._types.message)
        with blaming("combine"):
            self._kernels.fold(len(rows), *_addresses(rows, items, *into))

    def _changing(self) -> list[str]:
        names = ["values", "halted", "inbox", "starts", "counts"]
        return names + ["edge_values"] * ("edge_values" in self._kernels.uses)

    def saved(self) -> tuple[Any, dict[str, np.ndarray]]:
        return None, {name: self._arrays[name].view(np.uint8) for name in self._changing()}

    def restore(self, value: Any, arrays: State) -> None:
        dtypes = {name: self._arrays[name].dtype for name in self._changing()}
        self.point(**{name: arrays[name].copy().view(dtype) for name, dtype in dtypes.items()})

    def values(self) -> np.ndarray:
        return self._arrays["values"]


def _addresses(*arrays: np.ndarray) -> list[int]:
    return [array.ctypes.data for array in arrays]


def _stable_order(rows: np.ndarray) -> np.ndarray:
    """NumPy sorts distinct keys several times as fast as it sorts stably."""
    keys = rows.astype(np.uint64) << np.uint64(32) | np.arange(len(rows), dtype=np.uint64)
    keys.sort()
    return keys.astype(np.uint32)


def _exactly(what: str, value: Any, dtype: np.dtype) -> np.ndarray:
    try:
        held = np.array(value, dtype)
        if held.item() == value or (dtype.kind == "f" and value != value):
            return held
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"in a compiled program {what} is {dtype}, which cannot hold {brief(value)}")


def _drop_outbox(frame: np.ndarray) -> None:
    for name in ("to", "messages", "names"):
        _free(int(frame[name]))
