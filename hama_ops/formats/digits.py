"""A quick split of the commonest large text: rows of nothing but plain whole numbers.

It reads eight bytes at a time, and turns their digits into a number with three multiplications.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hama_ops.kernels.jit import inline, jit

MOST_DIGITS = 18  # always fit int64
_TENS = 10 ** np.arange(9, dtype=np.uint64)
_u = np.uint64


def whole_numbers(data: bytes, width: int, separators: bytes) -> np.ndarray | None:
    """A line of the result for each column, or None unless all the text is such rows.

    A row has one of up to two separators between its numbers. It ends in LF, CRLF or nothing more.
    """
    if len(data) < 8:
        return None
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # one for each byte
    numbers = np.empty((width, len(data) // (2 * width) + 1), np.int64)
    rows = _read(np.frombuffer(data, np.uint8), words, separators[0], separators[-1], numbers)
    return numbers[:, :rows] if rows else None


@inline
def _digits(words: np.ndarray, at: Any) -> tuple[Any, Any]:
    """The value of the digits among the eight bytes from `at`, and their count."""
    start = min(at, _u(len(words) - 1))
    word = (words[start] >> _u(4) * (at - start) >> _u(4) * (at - start)) ^ _u(0x3030303030303030)
    others = (word + _u(0x7676767676767676) | word) & _u(0x8080808080808080)
    count = _u(trailing_zeros(others)) >> _u(3)
    word = word << _u(32) - _u(4) * count << _u(32) - _u(4) * count  # no shift may be by 64
    word = word * _u(1 + (10 << 8)) >> _u(8) & _u(0x00FF00FF00FF00FF)
    word = word * _u(1 + (100 << 16)) >> _u(16) & _u(0x0000FFFF0000FFFF)
    return word * _u(1 + (10_000 << 32)) >> _u(32), count


@jit
def _read(data: np.ndarray, words: np.ndarray, one: int, other: int, numbers: np.ndarray) -> int:
    at, end, row, last = _u(0), _u(len(data)), 0, len(numbers) - 1
    while at < end:
        for column in range(len(numbers)):
            value, count = _digits(words, at)
            length = count
            while count == 8 and length <= MOST_DIGITS:
                more, count = _digits(words, at + length)
                value, length = value * _TENS[count] + more, length + count
            if not 0 < length <= MOST_DIGITS or (data[at] == 48) & (length > 1):
                return 0
            numbers[_u(column), _u(row)] = value
            at += length
            mark = data[at] if at < end else 10
            if column == last and mark == 13:
                at += _u(1)
                mark = data[at] if at < end else 10
            if mark != 10 if column == last else mark != one and mark != other:
                return 0
            at += _u(1)
        row += 1
    return row
