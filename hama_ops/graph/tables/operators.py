"""Comparisons and logic, which make masks of tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self
from uuid import UUID

from hama_ops.errors import InputError
from hama_ops.graph.tables import masks
from hama_ops.parallel.locating import is_several, listed

SHOWN = 200  # characters of a mask's expression, in its lineage
_BRACES = str.maketrans({"{": "{{", "}": "}}"})


def _comparison(sign: str) -> Callable[[Any, Any], Any]:
    def compare(self: Operators, other: Any) -> Any:
        if isinstance(other, Operators):
            return self._mask(partial(masks.compare, sign), f"{{}} {sign} {{}}", other)
        if isinstance(other, masks.NUMBER | str | bytes | UUID):
            shown = (repr(other) if isinstance(other, str) else str(other)).translate(_BRACES)
            return self._mask(partial(masks.compare_with, sign, other), f"{{}} {sign} {shown}")
        if hasattr(other, "__array__"):  # which has no ids to go by
            raise InputError(f"compare with a value or a table, not a {type(other).__name__}")
        return NotImplemented

    return compare


def _logic(sign: str) -> Callable[[Any, Any], Any]:
    def combine(self: Operators, other: Any) -> Any:
        if not isinstance(other, Operators):
            raise InputError(f"{sign} takes two masks: write brackets, as in (a > 1) & (b < 2)")
        return self._mask(partial(masks.combine, sign), f"({{}}) {sign} ({{}})", other)

    return combine


class Operators:
    """Everything here goes through `_mask`."""

    def _mask(self, function: Callable[..., Any], expression: str, *others: Any) -> Self:
        """`function` of each table's one column. `expression` has braces for each table."""
        raise NotImplementedError

    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __and__ = __rand__ = _logic("&")
    __or__ = __ror__ = _logic("|")
    __xor__ = __rxor__ = _logic("^")
    __hash__ = object.__hash__
    __array_ufunc__ = None  # so that `np.float64(1) < table` comes here

    def __invert__(self) -> Self:
        return self._mask(masks.negate, "~({})")

    def isin(self, values: Iterable[Any]) -> Self:
        """Mark the rows whose value is one of these.

        Parameters
        ----------
        values : iterable
            Numbers or ids, as the table's one column holds.

        Returns
        -------
        VertexValues
            A mask.

        Raises
        ------
        InputError
            If the table has several columns, or a value is of another type than the column.

        Examples
        --------
        >>> hama.components(ws.graph(["a", "c"], ["b", "d"])).isin(["c"]).to_dict()
        {'a': False, 'b': False, 'c': True, 'd': True}
        """
        if not is_several(values):
            raise InputError(f"isin takes a list of values, not a {type(values).__name__}")
        values = listed(values)
        return self._mask(partial(masks.is_in, values), f"{{}} in {len(values):,} values")

    def isna(self) -> Self:
        """Mark the rows whose value is null or NaN.

        Returns
        -------
        VertexValues
            A mask.

        Examples
        --------
        >>> old, new = hama.degrees(ws.graph([1], [2])), hama.degrees(ws.graph([2], [3]))
        >>> hama.join(old=old, new=new)["old"].isna().to_dict()
        {1: False, 2: False, 3: True}
        """
        return self._mask(masks.is_missing, "{} is missing")

    def notna(self) -> Self:
        """Mark the rows that have a value: the opposite of `isna`.

        Returns
        -------
        VertexValues
            A mask.

        Examples
        --------
        >>> old, new = hama.degrees(ws.graph([1], [2])), hama.degrees(ws.graph([2], [3]))
        >>> hama.join(old=old, new=new)["old"].notna().to_dict()
        {1: True, 2: True, 3: False}
        """
        return ~self.isna()
