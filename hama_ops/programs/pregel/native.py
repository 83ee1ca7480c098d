"""The vertex as numba sees it: the address of a frame, which says where everything else lies.

Each attribute and method here has a twin in interpreted.py.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs
# An overload and the code that it gives must have the same signature, annotations included.

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import ir
from numba.core.errors import TypingError
from numba.extending import (
    intrinsic,
    lower_setattr,
    lower_setattr_generic,
    models,
    overload_attribute,
    overload_method,
    register_jitable,
    register_model,
)

from hama_ops.programs.pregel.views import View, cast, load, loses, position_in, refuse, store, view

_NUMBERS = "row start degree superstep phase count size capacity broadcast listed known unplaced"
_ADDRESSES = (
    "values before halted indptr targets edge_values ids neighbors edges "
    "known_ids known_targets sorted_ids sorted_numbers names "
    "said spoke to messages totals given aggregated inbox starts counts"
)
FRAME = np.dtype([(name, np.intp) for name in f"{_NUMBERS} {_ADDRESSES}".split()])
UNPLACED = 2**32 - 1  # in place of the position of an id that the partition does not know
SLOT = 64  # bytes for an aggregator's value
FLAG, NUMBER, WEIGHT, INDEX = types.uint8, types.uint32, types.float64, types.intp
_resize = types.ExternalFunction("PyMem_RawRealloc", types.intp(types.intp, types.intp))
_serial = itertools.count()


class Kind(types.Type):
    """The vertices of one program. Compiling it fills `uses`, which says what to set up."""

    def __init__(self, value, message, message_bytes, id_, wide, combine, aggregators) -> None:
        self.value, self.message, self.message_bytes = value, message, message_bytes
        self.id = id_  # None for strings
        self.wide = wide  # whether some id is too large for a float
        self.combine = combine
        self.aggregators = aggregators  # by name: its slot, type and combining function
        self.uses: set[str] = set()
        super().__init__(f"vertex{next(_serial)}")

    def id_type(self, use: str) -> Any:
        if self.id is None:
            raise refuse("it uses ids, and this graph's are strings (send_along needs no id)")
        self.uses.add(use)
        return self.id

    def require(self, given: Any, wanted: Any, what: str, fix: str) -> None:
        if loses(given, wanted, self.wide):
            raise refuse(f"{what} is {wanted}, which cannot hold {types.unliteral(given)}; {fix}")

    def require_message(self, given: Any) -> None:
        self.require(given, self.message, "a message", "give an example as message=")

    def aggregator(self, name: Any) -> tuple[int, Any, Any]:
        if name.literal_value not in self.aggregators:
            raise refuse(f"there is no aggregator {name.literal_value!r}; add it to aggregators=")
        return self.aggregators[name.literal_value]


@register_model(Kind)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Kind) -> None:
        super().__init__(manager, kind, manager.lookup(types.intp).get_value_type())


@intrinsic
def vertex_at(_: Any, address: Any, kind: Any) -> Any:
    return kind.instance_type(types.intp, kind), lambda *given: given[3][0]


@intrinsic
def frame(_: Any, vertex: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.inttoptr(given[0], context.get_value_type(signature.return_type))

    return from_dtype(FRAME)(vertex), build


def check_assignments(compiled: Any, seen: set[Any]) -> None:
    """numba would cut 0.5 down to fit an integer value, and say nothing. Follows calls too."""
    seen.add(compiled)
    for signature, result in compiled.overloads.items():
        if not any(map(_holds_vertex, signature)):
            continue
        kinds = result.type_annotation.typemap
        for block in result.type_annotation.blocks.values():
            for statement in block.find_insts(ir.SetAttr):
                if isinstance(kind := kinds[statement.target.name], Kind):
                    given = kinds[statement.value.name]
                    try:
                        kind.require(given, kind.value, "a vertex's value", "start it in that type")
                    except TypingError as error:
                        raise TypingError(str(error), statement.loc) from None
        for called in kinds.values():
            if isinstance(called, types.Dispatcher) and called.dispatcher not in seen:
                check_assignments(called.dispatcher, seen)


def _holds_vertex(kind: Any) -> bool:
    parts = kind if isinstance(kind, types.BaseTuple) else ()
    return isinstance(kind, Kind) or any(map(_holds_vertex, parts))


@lower_setattr_generic(Kind)
def _set_other(context, builder, signature, given, attribute):
    raise refuse(f"vertex.{attribute} cannot be set")


def _field(attribute: str, name: str) -> None:
    position = FRAME.fields[name][1] // 8  # type: ignore[index]
    overload_attribute(Kind, attribute)(lambda vertex: lambda vertex: frame(vertex)[position])


_field("superstep", "superstep")
_field("phase", "phase")
_field("vertex_count", "count")
_field("out_degree", "degree")


@overload_attribute(Kind, "id")
def _id(vertex):
    item = vertex.id_type("id")
    return lambda vertex: load(frame(vertex).ids, frame(vertex).row, item)


@overload_attribute(Kind, "value")
def _value(vertex):
    item = vertex.value
    return lambda vertex: load(frame(vertex).values, frame(vertex).row, item)


@lower_setattr(Kind, "value")
def _set_value(context, builder, signature, given):
    item = signature.args[0].value

    def set_value(vertex, value):
        store(frame(vertex).values, frame(vertex).row, item, value)

    return context.compile_internal(builder, set_value, signature, given)


@overload_attribute(Kind, "neighbors")
def _neighbors(vertex):
    item = vertex.id_type("neighbors")
    sequence = View(item)

    def neighbors(vertex):
        at = frame(vertex)
        if at.listed != at.row:
            at.listed = at.row
            for edge in range(at.degree):
                name = load(at.known_ids, load(at.known_targets, at.start + edge, NUMBER), item)
                store(at.neighbors, edge, item, name)
        return view(at.neighbors, 0, at.degree, sequence)

    return neighbors


@overload_attribute(Kind, "edge_values")
def _edge_values(vertex):
    vertex.uses |= {"weights", "edge_values"}
    sequence = View(WEIGHT, writable=True)

    def edge_values(vertex):
        at = frame(vertex)
        return view(at.edge_values, at.start, at.degree, sequence)

    return edge_values


@overload_attribute(Kind, "edges")
def _edges(vertex):
    vertex.uses.add("weights")
    item = vertex.id_type("neighbors")
    pair = types.Tuple([item, WEIGHT])
    sequence = View(pair)

    def edges(vertex):
        at = frame(vertex)
        for edge in range(at.degree):
            name = load(at.known_ids, load(at.known_targets, at.start + edge, NUMBER), item)
            store(at.edges, edge, pair, (name, load(at.edge_values, at.start + edge, WEIGHT)))
        return view(at.edges, 0, at.degree, sequence)

    return edges


@register_jitable
def _make_room(at, message_bytes):
    capacity = max(1024, 2 * at.size)
    to = _resize(at.to, capacity * 4)
    at.to = to or at.to
    messages = _resize(at.messages, capacity * message_bytes)
    at.messages = messages or at.messages
    names = _resize(at.names, capacity * 16)  # its pages take memory only once written
    at.names = names or at.names
    if not (to and messages and names):
        raise MemoryError("no room for the messages of one superstep")
    at.capacity = capacity


@overload_method(Kind, "_post")
def _post(vertex, number, message):
    item, size = vertex.message, vertex.message_bytes

    def post(vertex, number, message):
        at = frame(vertex)
        if at.size == at.capacity:
            _make_room(at, size)
        store(at.to, at.size, NUMBER, number)
        store(at.messages, at.size, item, message)
        at.size += 1

    return post


@overload_method(Kind, "send")
def _send(vertex, target, message):
    vertex.require_message(message)
    item = vertex.id_type("search")
    vertex.require(target, item, "an id", "send to an integer")
    sender_and_id = types.Tuple([INDEX, item])

    def send(vertex, target, message):
        at, name = frame(vertex), item(target)
        # Ids without gaps are found at once.
        low = min(max(0, np.intp(name - load(at.sorted_ids, 0, item))), at.known - 1)
        if load(at.sorted_ids, low, item) != name:
            low, size = 0, at.known
            while size > 1:
                half = size // 2
                low += half if load(at.sorted_ids, low + half, item) <= name else 0
                size -= half
        found = load(at.sorted_ids, low, item) == name
        if (name < 0) != (target < 0) or (not found and at.known == at.count):
            raise KeyError("there is no such vertex to send to")
        vertex._post(load(at.sorted_numbers, low, NUMBER) if found else UNPLACED, message)
        if not found:
            store(at.names, at.size - 1, sender_and_id, (at.row, name))
            at.unplaced += 1

    return send


@overload_method(Kind, "send_along")
def _send_along(vertex, edge, message):
    vertex.require_message(message)
    vertex.require(edge, INDEX, "an edge's position", "count the edges from 0")

    def send_along(vertex, edge, message):
        at = frame(vertex)
        vertex._post(load(at.targets, at.start + position_in(at.degree, edge), NUMBER), message)

    return send_along


@overload_method(Kind, "send_to_neighbors")
def _send_to_neighbors(vertex, message):
    vertex.require_message(message)
    item, combine = vertex.message, vertex.combine

    def one_by_one(vertex, message):
        at = frame(vertex)
        for edge in range(at.start, at.start + at.degree):
            vertex._post(load(at.targets, edge, NUMBER), message)

    def once_for_all(vertex, message):
        at = frame(vertex)
        if load(at.spoke, at.row, FLAG):
            both = combine(load(at.said, at.row, item), cast(message, item))
            store(at.said, at.row, item, cast(both, item))
        else:
            store(at.said, at.row, item, message)
            store(at.spoke, at.row, FLAG, 1)
        at.broadcast += at.degree

    return once_for_all if combine else one_by_one


@overload_method(Kind, "vote_to_halt")
def _vote_to_halt(vertex):
    return lambda vertex: store(frame(vertex).halted, frame(vertex).row, FLAG, 1)


@overload_method(Kind, "aggregate", prefer_literal=True)
def _aggregate(vertex, name, value):
    if not isinstance(name, types.StringLiteral):
        return None
    slot, item, combine = vertex.aggregator(name)
    what = f"the aggregator {name.literal_value!r}"
    vertex.require(value, item, what, "give it a starting value of that type")

    def aggregate(vertex, name, value):
        at, total = frame(vertex), cast(value, item)
        if load(at.given, slot, FLAG):
            total = cast(combine(load(at.totals + slot * SLOT, 0, item), total), item)
        store(at.totals + slot * SLOT, 0, item, total)
        store(at.given, slot, FLAG, 1)

    return aggregate


@overload_method(Kind, "aggregated", prefer_literal=True)
def _aggregated(vertex, name):
    if not isinstance(name, types.StringLiteral):
        return None
    slot, item, _ = vertex.aggregator(name)
    return lambda vertex, name: load(frame(vertex).aggregated + slot * SLOT, 0, item)
