"""Sets of vertices as a bit for each, in 64-bit words that all partitions align alike."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from hama_ops.kernels.intrinsics import trailing_zeros

ALL = 2**64 - 1


class Span(NamedTuple):
    """The words that cover a range of numbers. Its neighbours may share the first and the last."""

    first: int
    stop: int

    @property
    def shift(self) -> int:
        """The bit of row 0."""
        return self.first % 64

    @property
    def words(self) -> slice:
        return slice(self.first // 64, -(-self.stop // 64))

    def zeros(self) -> np.ndarray:
        return np.zeros(self.words.stop - self.words.start, np.uint64)

    def some(self, rows: np.ndarray) -> np.ndarray:
        """The set of a few rows."""
        bits = self.zeros()
        for row in rows.tolist():
            bits[(row + self.shift) // 64] |= 1 << (row + self.shift) % 64
        return bits

    def others(self, sets: list[np.ndarray]) -> np.ndarray:
        """The rows that are in none of the sets."""
        bits = ~reduce(or_, sets)
        if len(bits):
            bits[0] &= ALL << self.shift & ALL
            bits[-1] &= ALL >> -self.stop % 64
        return bits

    def join(self, pieces: list[tuple[Span, np.ndarray]]) -> np.ndarray:
        """The union of the sets of spans within this one, which starts at 0."""
        joined = self.zeros()
        for span, bits in pieces:
            joined[span.words] |= bits
        return joined


@njit(forceinline=True)
def lowest(index: int, word: Any, shift: int) -> tuple[Any, Any]:
    """The row of a word's lowest bit, and the word without that bit."""
    row = np.uint64(64 * index - shift + np.int64(trailing_zeros(word)))
    return row, word & word - np.uint64(1)


@njit(forceinline=True)
def bit_of(number: Any) -> tuple[Any, Any]:
    """The word that holds a vertex, and its bit there."""
    return np.uint64(number) >> np.uint64(6), np.uint64(1) << (np.uint64(number) & np.uint64(63))
