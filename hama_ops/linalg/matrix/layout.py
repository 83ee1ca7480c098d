"""How a matrix is cut into blocks.

The default cut depends on the matrix, never on the number of workers, so that any cluster gives the
same bits; only workers with little memory `shrink` the blocks. It makes more blocks than a small
cluster has cores, so that work can move.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from hama_ops.engines.vertex import place_of
from hama_ops.errors import InputError, whole_number
from hama_ops.parallel.layout import Splits

Index = tuple[int, int]
Shape = tuple[int, int]
Box = tuple[slice, slice]  # a range of rows and a range of columns

MAX_BLOCKS = 1 << 22
MAX_PARTITIONS = 1 << 12
DENSE_EDGE = 2048
SMALL = 200_000  # entries: below this, a second partition costs more than it saves


@dataclass(frozen=True)
class BlockLayout:
    rows: Splits
    columns: Splits

    @property
    def shape(self) -> Shape:
        return self.rows[-1], self.columns[-1]

    @property
    def counts(self) -> Shape:
        """Blocks down and across."""
        return len(self.rows) - 1, len(self.columns) - 1

    def indices(self) -> Iterator[Index]:
        return product(range(self.counts[0]), range(self.counts[1]))

    def ranges(self, index: Index) -> tuple[slice, slice]:
        """The rows and the columns of a block."""
        i, j = index
        return slice(*self.rows[i : i + 2]), slice(*self.columns[j : j + 2])

    def block_shape(self, index: Index) -> Shape:
        rows, columns = self.ranges(index)
        return length(rows), length(columns)

    def place(self, index: Index) -> float:
        down, across = self.counts
        return place_of(index[0] * across + index[1], down * across)

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[Index, np.ndarray]]:
        """Each block that holds some of these entries, and which of them, in their order."""
        across = self.counts[1]
        block = (np.searchsorted(self.rows, rows, "right") - 1) * across
        block += np.searchsorted(self.columns, columns, "right") - 1
        block = block.astype(np.min_scalar_type(block.max(initial=0)))  # NumPy then sorts by radix
        for number, chosen in groups(block):
            yield divmod(number, across), chosen

    def panels(self) -> BlockLayout:
        """The same rows, at full width."""
        return BlockLayout(self.rows, (0, self.shape[1]))


def length(span: slice) -> int:
    return span.stop - span.start


def meet(first: slice, second: slice, shift: int = 0) -> slice:
    """What two ranges share, moved by `shift`. Its length is 0 if they are apart."""
    start = max(first.start, second.start)
    return slice(start + shift, max(start, min(first.stop, second.stop)) + shift)


def hull(boxes: Sequence[Box]) -> Box:
    """The smallest box around one or more boxes."""
    rows, columns = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*boxes, strict=True)
    )
    return rows, columns


def even_splits(size: int, count: int) -> Splits:
    count = max(1, min(count, size))
    return tuple(size * part // count for part in range(count + 1))


def overlaps(splits: Splits, span: slice) -> Iterator[tuple[int, slice, int]]:
    """Each block that meets `span`: its number, the part of it, and where that lies in `span`."""
    for block in range(bisect_right(splits, span.start) - 1, len(splits) - 1):
        start, stop = max(span.start, splits[block]), min(span.stop, splits[block + 1])
        if start >= span.stop:
            return
        yield block, slice(start - splits[block], stop - splits[block]), start - span.start


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, with the rising positions that hold it."""
    order = np.argsort(keys, kind="stable")
    for where in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[where[0]]), where


def partition_count(entries: int, partitions: int | None = None, shrink: int = 1) -> int:
    """Partitions of a sparse matrix or a graph: about 1 M entries each, up to 8 M when many."""
    if partitions is not None:
        if whole_number("partitions", partitions, least=1) > MAX_PARTITIONS:
            raise InputError(f"partitions can be at most {MAX_PARTITIONS}, not {partitions}")
        return int(partitions)
    if entries < SMALL:
        return 1
    count = max(2, min(16, _power_of_two(entries / 2**20)), _power_of_two(entries * shrink / 2**23))
    return min(count, MAX_PARTITIONS)


def choose_layout(
    shape: Shape,
    sparse: bool,
    entries: int = 0,
    block_size: int | Shape | None = None,
    partitions: int | None = None,
    shrink: int = 1,
) -> BlockLayout:
    """Sparse matrices are cut into full-width panels, dense ones both ways."""
    height, width = shape
    if sparse:
        down, across = partition_count(entries + height, None, shrink), 1
    elif height * width < SMALL:
        down, across = 1, 1
    else:
        edge = DENSE_EDGE / math.sqrt(shrink)
        across = _power_of_two(width / max(edge, edge**2 / height))
        down = _power_of_two(height / max(edge, edge**2 / width))
        down = max(down, partition_count(height * width // 4) // across, 2 // across)
        if shrink == 1 and across > 1 and down * across >= 16:
            across //= 2  # BLAS gains a few per cent from wide blocks, and there are enough
    steps: list[int] = []
    if block_size is not None:
        sizes = block_size if isinstance(block_size, tuple | list) else (block_size, block_size)
        if len(sizes) != 2:
            raise InputError(f"block_size must be a number or (rows, columns), not {block_size!r}")
        steps = [whole_number("block_size", size, least=1) for size in sizes]
        down, across = math.ceil(height / steps[0]), math.ceil(width / steps[1])
    if partitions is not None:
        down = partition_count(0, partitions)
    if down * across > MAX_BLOCKS:
        raise InputError(
            f"a {height} x {width} matrix would have {down * across} blocks, and {MAX_BLOCKS} "
            "is the limit: choose a larger block_size"
        )
    rows, columns = even_splits(height, down), even_splits(width, across)
    if steps:
        columns = (0, *range(steps[1], width, steps[1]), width)
        if partitions is None:
            rows = (0, *range(steps[0], height, steps[0]), height)
    return BlockLayout(rows, columns)


def _power_of_two(least: float) -> int:
    return 1 << max(0, math.ceil(least) - 1).bit_length()
