"""Raw memory for numba: items by address, and a sequence of them that behaves like a list.

numba's arrays count their references with atomic instructions, which would cost more than most
vertex programs. And `if messages:` on an array of one 0 would be false, where Python says true.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs
# An overload and the code that it gives must have the same signature, annotations included.

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import RefType, iternext_impl
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload,
    register_model,
)

MARK = "hama: "  # finds our own reasons among numba's many lines


def refuse(reason: str) -> TypingError:
    return TypingError(MARK + reason)


def item_type(dtype: np.dtype) -> Any:
    """A number, or for a record the tuple with the same layout."""
    if dtype.names:
        return types.Tuple([from_dtype(dtype[name]) for name in dtype.names])
    return from_dtype(dtype)


def loses(given: Any, wanted: Any, wide: bool) -> bool:
    """Whether a cast could change the value. `wide` says that integers may outgrow a float."""
    given = types.unliteral(given)
    if isinstance(wanted, types.BaseTuple):
        same = isinstance(given, types.BaseTuple) and len(given) == len(wanted)
        return not same or any(loses(g, w, wide) for g, w in zip(given, wanted, strict=True))
    if isinstance(given, types.Integer):
        return isinstance(wanted, types.Boolean) or (wide and isinstance(wanted, types.Float))
    if isinstance(given, types.Float):
        return not isinstance(wanted, types.Float)
    return not isinstance(given, types.Boolean)


def _pointer(context: Any, builder: Any, address: Any, index: Any, item: Any) -> Any:
    start = builder.inttoptr(address, context.get_data_type(item).as_pointer())
    return builder.gep(start, [index])


@intrinsic
def load(_: Any, address: Any, index: Any, kind: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        item = kind.instance_type
        return context.unpack_value(
            builder, item, _pointer(context, builder, given[0], given[1], item)
        )

    return kind.instance_type(types.intp, types.intp, kind), build


@intrinsic
def store(_: Any, address: Any, index: Any, kind: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        item = kind.instance_type
        context.pack_value(
            builder, item, given[3], _pointer(context, builder, given[0], given[1], item)
        )
        return context.get_dummy_value()

    return types.none(types.intp, types.intp, kind, kind.instance_type), build


@intrinsic
def cast(_: Any, value: Any, kind: Any) -> Any:
    if loses(value, kind.instance_type, wide=False):
        raise refuse(f"a combining function gives {value}, where it was given {kind.instance_type}")
    return kind.instance_type(kind.instance_type, kind), lambda *given: given[3][0]


class Cursor(types.SimpleIteratorType):
    def __init__(self, item: Any) -> None:
        super().__init__(f"cursor({item})", item)


class View(types.SimpleIterableType):
    def __init__(self, item: Any, writable: bool = False) -> None:
        self.dtype = item
        self.writable = writable
        super().__init__(f"{'list' if writable else 'sequence'}({item})", Cursor(item))


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: View) -> None:
        super().__init__(manager, kind, [("address", types.intp), ("size", types.intp)])


@register_model(Cursor)
class _CursorModel(models.StructModel):
    def __init__(self, manager: Any, kind: Cursor) -> None:
        position = ("position", types.EphemeralPointer(types.intp))
        super().__init__(manager, kind, [("address", types.intp), ("size", types.intp), position])


make_attribute_wrapper(View, "address", "_address")
make_attribute_wrapper(View, "size", "_size")


@intrinsic
def view(_: Any, address: Any, start: Any, size: Any, kind: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        first = _pointer(context, builder, given[0], given[1], kind.instance_type.dtype)
        return cgutils.make_anonymous_struct(
            builder, [builder.ptrtoint(first, given[0].type), given[2]]
        )

    return kind.instance_type(types.intp, types.intp, types.intp, kind), build


@lower_builtin("getiter", View)
def _start(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    cursor = context.make_helper(builder, signature.return_type)
    cursor.address, cursor.size = (builder.extract_value(given[0], field) for field in (0, 1))
    cursor.position = cgutils.alloca_once_value(builder, context.get_constant(types.intp, 0))
    return cursor._getvalue()


@lower_builtin("iternext", Cursor)
@iternext_impl(RefType.BORROWED)
def _advance(context: Any, builder: Any, signature: Any, given: Any, result: Any) -> None:
    cursor = context.make_helper(builder, signature.args[0], given[0])
    item, position = signature.args[0].yield_type, builder.load(cursor.position)
    more = builder.icmp_signed("<", position, cursor.size)
    result.set_valid(more)
    with builder.if_then(more):
        pointer = _pointer(context, builder, cursor.address, position, item)
        result.yield_(context.unpack_value(builder, item, pointer))
        builder.store(cgutils.increment_index(builder, position), cursor.position)


def position_in(size, index):
    if not -size <= index < size:
        raise IndexError("index out of range")
    return np.intp(index) + size if index < 0 else np.intp(index)


overload(position_in, strict=False)(lambda size, index: position_in)


@overload(len)
def _length(items):
    if isinstance(items, View):
        return lambda items: items._size


@overload(bool)
def _truth(items):
    if isinstance(items, View):
        return lambda items: items._size > 0


@overload(operator.not_)
def _emptiness(items):
    if isinstance(items, View):
        return lambda items: items._size == 0


@overload(operator.getitem)
def _get(items, index):
    if isinstance(items, View) and isinstance(index, types.Integer):
        item = items.dtype
        return lambda items, index: load(items._address, position_in(items._size, index), item)


@overload(operator.setitem)
def _set(items, index, value):
    if isinstance(items, View) and items.writable and isinstance(index, types.Integer):
        item = items.dtype

        def set_item(items, index, value):
            store(items._address, position_in(items._size, index), item, value)

        return set_item


@overload(operator.contains)
def _contains(items, wanted):
    def contains(items, wanted):
        for item in items:  # noqa: SIM110  numba has no generator expressions
            if item == wanted:
                return True
        return False

    return contains if isinstance(items, View) else None


@overload(sum)
def _sum(items, start=0):
    def add_up(items, start=0):
        total = start
        for item in items:
            total = total + item
        return total

    return add_up if isinstance(items, View) else None


def _with_default(best):
    def choose(items, default):
        if isinstance(items, View) and not isinstance(default, View):
            return lambda items, default: best(items) if items._size else default

    overload(best)(choose)


_with_default(min)
_with_default(max)
