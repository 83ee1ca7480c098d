"""Hashing, comparing and moving strings, given as Arrow's offsets and bytes, a word at a time."""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.intrinsics import big_endian_word, copy_16_bytes, empty, pick, prefetch
from hama_ops.kernels.jit import inline, jit

Strings = tuple[np.ndarray, np.ndarray]  # offsets and bytes
AHEAD = 16  # items whose memory is asked for early
ODD = np.uint64(0x9E3779B97F4A7C15)


@inline
def _word(data: np.ndarray, start: int, stop: int) -> np.uint64:
    """The first eight of these bytes, padded with zeros."""
    if start < stop and start + 8 <= len(data):
        spare = np.uint64(8 * max(0, start + 8 - stop))
        return big_endian_word(data, start) >> spare << spare
    word = np.uint64(0)
    for index in range(start, stop):  # fewer than eight, at the end of the buffer
        word |= np.uint64(data[index]) << np.uint64(56 - 8 * (index - start))
    return word


@inline
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ word >> np.uint64(32)) * ODD
    return (word ^ word >> np.uint64(29)) * ODD


@inline
def _compare(left: Strings, i: int, right: Strings, j: int) -> int:
    """Below, at or above 0 as string i sorts before, with or after string j."""
    a, a_stop, b, b_stop = left[0][i], left[0][i + 1], right[0][j], right[0][j + 1]
    while a < a_stop and b < b_stop:
        ours, theirs = _word(left[1], a, a_stop), _word(right[1], b, b_stop)
        if ours != theirs:
            return -1 if ours < theirs else 1
        a, b = a + 8, b + 8
    return (a_stop - a) - (b_stop - b)


@jit
def hash_integers(words: np.ndarray, hashes: np.ndarray) -> None:
    """Different integers get different hashes."""
    for index, word in enumerate(words):
        hashes[index] = _mix(word)


@jit
def hash_strings(strings: Strings, hashes: np.ndarray) -> None:
    offsets, data = strings
    for index in range(len(hashes)):
        start, stop = offsets[index], offsets[index + 1]
        state = np.uint64(stop - start) * ODD
        while start < stop:
            state = _mix(state ^ _word(data, start, stop))
            start += 8
        hashes[index] = state


@jit
def number_hashes(hashes: np.ndarray, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Number the hashes as they first appear. Returns where each does.

    `slots` is an empty table for linear probing, with a power of two of entries.
    """
    shift, mask = np.uint64(64 - np.log2(len(slots))), np.uint64(len(slots) - 1)
    seen, firsts, count = empty(hashes.shape, hashes.dtype), empty(len(hashes), np.uint32), 0
    for index, key in enumerate(hashes):
        if index + 2 * AHEAD < len(hashes):
            prefetch(slots, hashes[index + 2 * AHEAD] >> shift)
            prefetch(seen, slots[hashes[index + AHEAD] >> shift])
        slot = key >> shift
        while slots[slot] and seen[slots[slot] - 1] != key:
            slot = slot + np.uint64(1) & mask
        if not slots[slot]:
            seen[count], firsts[count] = key, index
            count += 1
            slots[slot] = count
        codes[index] = slots[slot] - 1
    return firsts[:count]


@jit
def all_equal(strings: Strings, others: np.ndarray) -> bool:
    """Whether each string equals the one at its position in `others`."""
    for index, other in enumerate(others):
        if index + 2 * AHEAD < len(others):
            prefetch(strings[0], others[index + 2 * AHEAD])
            prefetch(strings[1], strings[0][others[index + AHEAD]])
        if other != index and _compare(strings, index, strings, np.int64(other)):
            return False
    return True


@jit
def leading_words(strings: Strings, skipped: int, words: np.ndarray) -> None:
    """Eight bytes of each string, after the `skipped` ones."""
    offsets, data = strings
    for index in range(len(words)):
        words[index] = _word(data, offsets[index] + skipped, offsets[index + 1])


@jit
def bisect_strings(
    splitters: Strings, words: np.ndarray, strings: Strings, skipped: int, found: np.ndarray
) -> None:
    """For each string, how many of the rising splitters are at or before it.

    All start with the same `skipped` bytes. `words` has the splitters' next two `leading_words`,
    which settle most comparisons without a branch.
    """
    offsets, data = strings
    for index in range(len(found)):
        start, stop = offsets[index] + skipped, offsets[index + 1]
        first, second = _word(data, start, stop), _word(data, start + 8, stop)
        low, span = 0, len(splitters[0])
        while span > 1:
            half = span // 2
            k = low + half - 1
            tied = words[0, k] == first
            before = (words[0, k] < first) | (tied & (words[1, k] < second))
            if tied & (words[1, k] == second):
                before = _compare(splitters, k, strings, index) <= 0
            low = pick(before, low + half, low)
            span -= half
        found[index] = low


@jit
def find_strings(
    offsets: np.ndarray, positions: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> None:
    """Where each of the chosen strings starts, and their offsets once they are taken."""
    ends[0] = total = 0
    for index, position in enumerate(positions):
        if index + AHEAD < len(positions):
            prefetch(offsets, positions[index + AHEAD])
        starts[index] = offsets[position]
        total += offsets[position + 1] - offsets[position]
        ends[index + 1] = total


@jit
def copy_strings(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, taken: np.ndarray) -> None:
    """`taken` has 16 bytes to spare, since each copy runs on to a multiple of that."""
    for index, start in enumerate(starts):
        if index + AHEAD < len(starts):
            prefetch(data, starts[index + AHEAD])
            prefetch(data, starts[index + AHEAD] + 31)
        to, stop = ends[index], ends[index + 1]
        while to < stop and start + 16 <= len(data):
            copy_16_bytes(taken, to, data, start)
            to, start = to + 16, start + 16
        for k in range(stop - to):  # at the end of the buffer
            taken[to + k] = data[start + k]
