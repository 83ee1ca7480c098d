"""A quick split of the commonest large text: rows of plain whole numbers, and maybe a last real.

It reads eight bytes at a time, and turns their digits into a number with three multiplications.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numba.cpython.unsafe.numbers import trailing_zeros

from hama_ops.formats.arrays import from_numpy
from hama_ops.kernels.jit import inline, jit

MOST_DIGITS = 18  # always fit int64
_TENS = 10 ** np.arange(9, dtype=np.uint64)
_IN_REALS = np.isin(np.arange(256), list(b"0123456789.eE+-"))
_u = np.uint64


def whole_numbers(data: bytes, width: int, separators: bytes) -> list[pa.Array] | None:
    """The columns, or None unless all the text is such rows. One of reals is still text.

    A row has one of up to two separators between its numbers. It ends in LF, CRLF or nothing more.
    """
    if not 8 <= len(data) < 2**31:
        return None
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # one for each byte
    given = np.frombuffer(data, np.uint8), words, separators[0], separators[-1]
    numbers = np.empty((width, len(data) // (2 * width) + 1), np.int64)
    if rows := _read(*given, numbers, np.empty(0, np.uint8)):
        return [from_numpy(column[:rows]) for column in numbers]
    text = np.empty(len(data), np.uint8)
    if not (width > 1 and (rows := _read(*given, numbers, text))):
        return None
    buffers = np.append(0, numbers[-1, :rows]).astype(np.int32), text
    reals = pa.StringArray.from_buffers(rows, *map(pa.py_buffer, buffers))
    return [*(from_numpy(column[:rows]) for column in numbers[:-1]), reals]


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
def _read(
    data: np.ndarray, words: np.ndarray, one: int, other: int, numbers: np.ndarray, text: np.ndarray
) -> int:
    """If there is room in `text`, the last column goes there, and `numbers` gets its ends."""
    at, end, row, last, copied = _u(0), _u(len(data)), 0, len(numbers) - 1, _u(0)
    while at < end:
        for column in range(len(numbers)):
            if column == last and len(text):
                length = _u(0)
                while at + length < end and _IN_REALS[data[at + length]]:
                    text[copied + length] = data[at + length]
                    length += _u(1)
                value = copied = copied + length
                if not length:
                    return 0
            else:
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
