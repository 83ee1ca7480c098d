"""Plans for C = A B, in the two ways of the HAMA paper (Seo et al., 2010).

block      The collection table pairs A(i,k) with B(k,j). A vertex multiplies a run of pairs into
           one block, in place. Where C(i,j) has several runs, a tree of fixed order sums them.
iterative  B's rows are collected into a few tall blocks, and each row of A scales and adds them.
           Where A is banded, each of its panels collects only the rows of B that it uses.

A product with the operand's own transpose is symmetric, so half of it is computed. For a tall,
sparse A, the transpose in Aᵀ B is not recut: each panel of A is multiplied where it lies.

The table holds references, so planning copies no block. Operands with different block sizes are
paired on the common refinement of their inner splits.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise

from dask.sizeof import sizeof

from hama_ops.engines import task_cache
from hama_ops.engines.fingerprint import digest
from hama_ops.engines.stages import tree
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.arithmetic import total
from hama_ops.linalg.matrix.blocks import Block, transposed
from hama_ops.linalg.matrix.fill import measured_panels
from hama_ops.linalg.matrix.gram import Gram
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Index, Shape, Splits, length
from hama_ops.linalg.matrix.numbers import result_dtype
from hama_ops.linalg.matrix.product import DENSIFIED_ENTRIES, Product, Term
from hama_ops.linalg.matrix.reblock import collect, reblock, transpose_blocks
from hama_ops.linalg.matrix.stored import decode_block, encode_block

METHODS = ("auto", "block", "iterative")
RUN_BYTES = 256 << 20  # the operands of one vertex
BUSY_VERTICES = 8  # a result with fewer blocks has its sums split, to keep cores busy
RUN_WORK = 1 << 26  # multiply-adds that are worth a vertex of their own
RESUMED_WORK = 1 << 24  # and those that may be worth a checkpoint
BAND_COPIES = 4  # how many times over the bands may copy B
GRAM_TERMS = 16  # for each entry of a sparse result, that are worth dense sums of their own

Table = dict[Index, list[Term]]


def multiply(
    left: Grid, right: Grid, method: str = "auto", shrink: int = 1, limit: float = math.inf
) -> Grid:
    """The lazy product. A sparse block that outgrows `limit` bytes, unforeseen, is refused."""
    if method not in METHODS:
        raise InputError(f"method must be auto, block or iterative, not {method!r}")
    dtype = result_dtype(left.dtype, right.dtype)
    product = Product(left.dtype, left.sparse, right.dtype, right.sparse, dtype, limit)
    budget, bounds = RUN_BYTES // shrink, None
    symmetric = method != "iterative" and _is_symmetric(left, right, shrink)
    if left.sparse and method != "iterative" and (symmetric or _is_tall_by_dense(left, right)):
        assert left.transpose_of
        left, method = transpose_blocks(left.transpose_of), "block"
    elif measured := measured_panels(left, right, budget // 2 // (dtype.itemsize + 4)):
        splits, bounds = measured
        left = reblock(left, BlockLayout(splits, left.layout.columns))
    result = Grid(BlockLayout(left.layout.rows, right.layout.columns), dtype, product.sparse)
    density, inner = left.density * right.density, left.shape[1]
    typical = (_widest(left.layout.rows), _widest(right.layout.columns))
    blas = product.suits_blas(typical, _widest(right.layout.rows), density)
    if method == "auto":
        method = "iterative" if left.sparse and not blas else "block"
    reaches = _reaches(left)
    if method == "iterative":
        table = _iterative_table(left, right, reaches, budget)
    else:
        splits = tuple(sorted({*left.layout.columns, *right.layout.rows}))
        table = _collection_table(left, right, splits, range(len(reaches)))
    kernel = "BLAS gemm" if blas else "sparse rows"
    note = f"{method} method: collect, multiply by {kernel}, sum in place"
    kind = f"multiply {left.shape} {right.shape} {dtype}"

    if symmetric:
        table = {(i, j): terms for (i, j), terms in table.items() if i <= j}

    for index, terms in sorted(table.items()):
        shape = result.layout.block_shape(index)
        area = shape[0] * shape[1]
        entries = area * -math.expm1(-density * inner)
        work = area * inner * density
        if bounds is not None:
            entries, work = int(bounds[index]), max(work, int(bounds[index]))
        busy = min(BUSY_VERTICES // len(table), work // RUN_WORK)
        function, words = product, note
        if symmetric and index[0] == index[1]:
            function, words = Gram(**vars(product)), "block method: one triangle of a Gram matrix"
            terms = [([], parts, size) for _, parts, size in terms]
            busy = min(busy, max(2, work // (GRAM_TERMS * area))) if product.sparse else busy
        runs = _runs(terms, int(busy), budget)
        place, nbytes = result.layout.place(index), result.nbytes(shape, entries)
        partials = [
            Vertex(
                "multiply",
                _multiply,
                function,
                run,
                shape,
                place=place if len(runs) == 1 else None,  # a run goes to its operands
                nbytes=nbytes,
                note=words,
                resumes=kind if work >= RESUMED_WORK * len(runs) else "",
            )
            for run in runs
        ]
        add_up = partial(total, dtype=dtype, sparse=product.sparse)
        rows, columns = result.layout.ranges(index)
        reach = reaches[index[0]]
        box = right.extent(reach, columns) if result.sparse and reach else None
        root = tree("sum", add_up, partials, fan_in=4, place=place)
        result.set(index, root, entries, box and (slice(0, length(rows)), box[1]))
        if symmetric and index[0] < index[1]:
            result.add(index[::-1], "transpose", transposed, root)
    return result


def _is_symmetric(left: Grid, right: Grid, shrink: int) -> bool:
    """Whether the product is of a real matrix and its own transpose, and suits the Gram kernel."""
    size, inner = left.shape
    if left.dtype.kind == "c" or size < 2:
        return False
    tall = left.transpose_of is not None and left.transpose_of.blocks is right.blocks
    if not left.sparse:
        return tall or (right.transpose_of is not None and right.transpose_of.blocks is left.blocks)
    small = size**2 * shrink <= DENSIFIED_ENTRIES and right.layout.counts[1] == 1
    return tall and small and size <= inner and inner * right.density**2 >= 1


def _is_tall_by_dense(left: Grid, right: Grid) -> bool:
    """Whether `left` is the transpose of panels that each have many entries for each column."""
    source = left.transpose_of
    if source is None or right.sparse:
        return False
    return sum(source.entries.values()) >= 2 * source.layout.counts[0] * source.shape[1]


def is_sum(vertex: Vertex) -> bool:
    """Whether a vertex of a product's plan adds partial products."""
    return isinstance(vertex.function, partial) and vertex.function.func is total


def _multiply(product: Product, terms: list[Term], shape: Shape) -> Block:
    form = task_cache.Form(
        encode_block,
        partial(decode_block, shape),
        lambda b: sizeof(b) / task_cache.BYTES_PER_SECOND,
    )
    work = replace(product, limit=math.inf), terms, shape  # the same on any cluster
    return task_cache.recalled(form, partial(digest, work), partial(product, terms, shape))


def _reaches(left: Grid) -> list[slice | None]:
    """For each row of blocks, the range of columns that it uses, if any."""
    whole = slice(0, left.shape[1])
    boxes = [left.extent(slice(*ends), whole) for ends in pairwise(left.layout.rows)]
    return [box and box[1] for box in boxes]


def _iterative_table(left: Grid, right: Grid, reaches: list[slice | None], budget: int) -> Table:
    """A row of blocks that uses a narrow band of B gets that alone. The others share all of B."""
    right_bytes, inner = sum(vertex.nbytes for vertex in right.blocks.values()), left.shape[1]
    narrow = inner * min(0.75, BAND_COPIES / len(reaches), budget / max(1, right_bytes))
    table: Table = {}
    wide = []
    for i, reach in enumerate(reaches):
        if not (left.sparse and reach and length(reach) <= narrow):
            wide.append(i)
            continue
        left_parts, _ = left.window(slice(*left.layout.rows[i : i + 2]), reach)
        for j, ends in enumerate(pairwise(right.layout.columns)):
            place = BlockLayout(left.layout.rows, right.layout.columns).place((i, j))
            band = collect(right, reach, slice(*ends), "collect", place)
            whole = slice(0, length(reach)), slice(0, ends[1] - ends[0])
            if band or _zeros_count(right, left):
                table[i, j] = [
                    (left_parts, [(band[0], *whole, 0, 0)] if band else [], length(reach))
                ]
    right = _collect_rows(right, budget)
    return table | _collection_table(left, right, right.layout.rows, wide)


def _zeros_count(grid: Grid, other: Grid) -> bool:
    """An empty block of a dense matrix still turns the other's infinity into NaN."""
    return not grid.sparse and other.dtype.kind in "fc"


def _widest(splits: Splits) -> int:
    return max(stop - start for start, stop in pairwise(splits))


def _collection_table(left: Grid, right: Grid, splits: Splits, wanted: Iterable[int]) -> Table:
    """For each block of the result in the wanted rows, its pairs in the order of k."""
    left_zeros_count, right_zeros_count = _zeros_count(left, right), _zeros_count(right, left)
    rows = {i: slice(*left.layout.rows[i : i + 2]) for i in wanted}
    columns = [slice(*ends) for ends in pairwise(right.layout.columns)]
    table: Table = defaultdict(list)
    for inner in (slice(*ends) for ends in pairwise(splits)):
        lefts = [(i, left.window(span, inner)[0]) for i, span in rows.items()]
        rights = [(j, right.window(inner, span)[0]) for j, span in enumerate(columns)]
        rights = [(j, parts) for j, parts in rights if parts or right_zeros_count]
        for i, left_parts in lefts:
            if left_parts or left_zeros_count:
                for j, right_parts in rights:
                    if left_parts or right_parts:
                        table[i, j].append((left_parts, right_parts, length(inner)))
    return table


def _runs(terms: list[Term], at_least: int, budget: int) -> list[list[Term]]:
    """Consecutive terms in runs whose operands fit the budget."""
    operands = {part[0] for left, right, _ in terms for part in (*left, *right)}
    count = max(at_least, math.ceil(sum(vertex.nbytes for vertex in operands) / budget), 1)
    size = math.ceil(len(terms) / count)
    return [terms[start : start + size] for start in range(0, len(terms), size)]


def _collect_rows(grid: Grid, budget: int) -> Grid:
    """The grid with its block rows joined, as far as the budget allows."""
    sizes: dict[int, int] = defaultdict(int)
    for (i, _), vertex in grid.blocks.items():
        sizes[i] = max(sizes[i], vertex.nbytes)
    splits, filled = [0], 0
    for i, start in enumerate(grid.layout.rows[:-1]):
        if filled and filled + sizes[i] > budget:
            splits.append(start)
            filled = 0
        filled += sizes[i]
    return reblock(grid, BlockLayout((*splits, grid.shape[0]), grid.layout.columns), "collect")
