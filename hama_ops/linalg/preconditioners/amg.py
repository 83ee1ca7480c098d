"""`hama.amg` and `hama.fieldsplit`: multigrid hierarchies that stay on the workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import ArrayLike

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dry_run import preparing
from hama_ops.errors import InputError, whole_number
from hama_ops.linalg.direct.factors import square
from hama_ops.linalg.equivalents import Fixed, real_form, real_modes
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.composing import block_array, diags
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands, size_of, split_like
from hama_ops.linalg.matrix.reblock import every_panel
from hama_ops.linalg.operator import Operator, panels_of
from hama_ops.linalg.ordering import Ordering, ordering_of, reordered
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.preconditioners.multigrid.setup import LevelSize, SetUp, set_up
from hama_ops.linalg.properties import real_survey

MOST_MODES = 32


@dataclass(frozen=True, eq=False)
class Multigrid(Preconditioner):
    """A multigrid hierarchy on the workers, from `amg` or `fieldsplit`. It is a `Preconditioner`.

    Attributes
    ----------
    levels : sequence
        The `rows`, `entries` and `partitions` of each level, from the finest.
    block_size : int
        The unknowns of a node.

    Examples
    --------
    >>> hama.amg(ws.poisson((30, 30))).levels[0].rows
    900
    """

    levels: Sequence[LevelSize] = field(default=(), repr=False)
    block_size: int = 1
    fixed: Any = field(default=None, repr=False)

    def update(self, A: MatrixLike) -> Multigrid:
        """Recompute the coarse matrices from new values, keeping the aggregates and prolongators.

        Parameters
        ----------
        A : Matrix or sparse matrix
            With as many rows as before, in the same partitions.

        Returns
        -------
        Multigrid
            A new hierarchy. This one stays as it is.

        Raises
        ------
        InputError
            If A has other rows or partitions.

        Examples
        --------
        >>> K = ws.poisson((30, 30))
        >>> K2 = K + 0.01 * ws.identity(900)
        >>> hama.solve(K2, np.ones(900), preconditioner=hama.amg(K).update(K2)).converged
        True
        """
        A = _prepared(square(A), self.fixed)
        self.require_fit(A.grid.layout.rows)
        new = _build(A, None, self.block_size, self.ordering, self.parts)
        return replace(new, fixed=self.fixed)

    def explain(self) -> str:
        """Describe the levels, and what a cycle sends between partitions.

        Returns
        -------
        str

        Examples
        --------
        >>> print(hama.amg(ws.poisson((30, 30))).explain())
        preconditioner: amg, ...
        level  rows  entries  partitions  sent in a cycle
            0   900    4,380           1              0 B
        ...
        """
        rows = [("level", "rows", "entries", "partitions", "sent in a cycle")]
        for number, (*counts, ghosts) in enumerate(self.levels):
            rows.append((str(number), *(f"{n:,}" for n in counts), format_bytes(8 * ghosts)))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        entries = [level.entries for level in self.levels]
        sent = format_bytes(8 * sum(level.ghosts for level in self.levels))
        head = (
            f"preconditioner: {self.name}, with {self.block_size} unknowns a node and "
            f"{sum(entries) / max(1, entries[0]):.2f} times the matrix's entries"
        )
        table = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([head, *table, f"traffic of a cycle: {sent} between partitions"])


def amg(
    A: MatrixLike,
    *,
    near_nullspace: MatrixLike | None = None,
    block_size: int | None = None,
    fixed: ArrayLike | None = None,
) -> Multigrid:
    """Set up algebraic multigrid by smoothed aggregation, for A and for matrices close to it.

    Parameters
    ----------
    A : Matrix or sparse matrix
        Square. It suits diffusion, convection, elasticity and graph Laplacians, but not waves.
    near_nullspace : Matrix or array, optional
        Up to 32 columns that A maps to almost zero, such as the rigid-body modes in elasticity.
        The default is a constant for each unknown of a node.
    block_size : int, optional
        The unknowns of a node, which lie in consecutive rows. Up to 6 are found from A's pattern.
    fixed : array of int or bool, optional
        As for `solve`. Give both the same.

    Returns
    -------
    Multigrid

    Raises
    ------
    InputError
        If A is not square or not finite, or `block_size` or `near_nullspace` does not fit it.

    Examples
    --------
    >>> K = ws.poisson((30, 30))
    >>> hama.solve(K, np.ones(900), preconditioner=hama.amg(K)).iterations < 15
    True
    """
    given = square(A)
    A = _prepared(given, fixed)
    facts = real_survey(A, "A", "multigrid")
    if block_size is not None:
        block_size = whole_number("block_size", block_size, least=1)
        if given.shape[0] % block_size:
            raise InputError(f"block_size {block_size} does not divide A's {given.shape[0]} rows")
    if given.dtype.kind == "c":
        block_size = 2 * (block_size or 1)
        near_nullspace = None if near_nullspace is None else real_modes(given, near_nullspace)
    block = block_size or facts.block_size

    def make() -> Multigrid:
        return replace(_build(A, near_nullspace, block, ordering_of(A, block)), fixed=fixed)

    return A.latest("amg", (block, near_nullspace), make)


def _prepared(A: Matrix, fixed: Any) -> Matrix:
    A = A if fixed is None else Fixed.of(A, fixed).matrix
    return real_form(A).matrix if A.dtype.kind == "c" else A


def _build(
    A: Matrix,
    modes: Any,
    block_size: int,
    ordering: Ordering | None,
    earlier: Sequence[Any] | None = None,
) -> Multigrid:
    facts, splits, nothing = (
        real_survey(A, "A", "multigrid"),
        A.grid.layout.rows,
        [None] * A.partitions,
    )
    if modes is not None:
        modes = split_like(A, modes, "near_nullspace")
        if modes.dtype.kind == "c" or not 0 < modes.grid.shape[1] <= MOST_MODES:
            raise InputError(
                f"near_nullspace must have from 1 to {MOST_MODES} real columns, "
                f"and it is {size_of(modes)} {modes.dtype}"
            )
    plan = SetUp(
        splits,
        facts.exponent,
        facts.sign,
        block_size,
        facts.symmetric,
    )
    with preparing():
        given = (
            panels_of(reordered(A, ordering)),
            nothing if modes is None else every_panel(modes.grid),
            ordering.parts if ordering else nothing,
            earlier or nothing,
        )
        arguments = [(plan, *own) for own in zip(*given, strict=True)]
        built = run_loop(A.context.cluster, "multigrid", set_up, arguments)
    return Multigrid(
        "amg", splits, facts.symmetric, built.kept, ordering, built.told[0], block_size
    )


def fieldsplit(
    A: MatrixLike, *, schur: MatrixLike | None = None, near_nullspace: MatrixLike | None = None
) -> Multigrid:
    """Set up a block preconditioner for the saddle-point matrix ``[[K, B.T], [B, -C]]``.

    It is multigrid on K, and on an approximation of the Schur complement ``C + B inv(K) B.T``.

    Parameters
    ----------
    A : Matrix or sparse matrix
        Without `schur` its rows may come in any order: the constraints are those whose diagonal
        lacks the usual sign.
    schur : Matrix or sparse matrix, optional
        A positive definite approximation for the last rows of A, such as the pressure mass matrix
        over the viscosity. The default is the diagonal of ``C + B inv(diag(K)) B.T``.
    near_nullspace : Matrix or array, optional
        As for `amg`, with a row for each row of A.

    Returns
    -------
    Multigrid

    Raises
    ------
    InputError
        If A is not square, or `schur` is not smaller than A.

    Examples
    --------
    >>> B = ws.matrix(sp.eye_array(1, 100))
    >>> A = hama.block_array([[ws.poisson(100), B.T], [B, None]]).persist()
    >>> hama.solve(A, np.ones(101), preconditioner=hama.fieldsplit(A)).method
    'minres'
    """
    A = square(A)
    facts = real_survey(A, "A", "fieldsplit")

    def make() -> Multigrid:
        splits, size = A.grid.layout.rows, A.shape[0]
        arguments = [(panel, splits) for panel in panels_of(A)]
        found = run_loop(A.context.cluster, "fieldsplit", _fields, arguments)
        both = A.derive(column_grid(splits, 2, np.dtype(float), found.kept), "fieldsplit")
        plain, signs, sizes = A.with_labels(None, None).to_sparse(), both[:, 0], both[:, 1]
        if schur is None:
            lead = plain.scale_rows(signs).scale_columns(abs(signs))
            blocks = lead + diags(sizes)
        else:
            stand_in = square(operands(A, schur)[1]).with_labels(None, None)
            if not 0 < (first := size - stand_in.shape[0]) < size:
                raise InputError(f"schur is {size_of(stand_in)}, and A only {size_of(A)}")
            blocks = block_array([[plain[:first, :first] * found.told[0], None], [None, stand_in]])
        blocks = split_like(A, blocks, "schur").persist()
        made = amg(blocks, near_nullspace=near_nullspace, block_size=1)
        return replace(made, name="fieldsplit", symmetric=facts.symmetric and made.symmetric)

    return A.latest("fieldsplit", (schur, near_nullspace), make)


async def _fields(peer: Peer, panel: Block, splits: Splits) -> Outcome:
    """Keeps the sign of each row of K, and the size of each constraint. Tells K's sign."""
    operator = await Operator.join(peer, panel, splits)
    signs, sizes = await operator.lead_signs(), await operator.pivot_sizes()
    sizes = np.where(signs, 0, np.where(sizes, sizes, 1))
    return Outcome(np.column_stack([signs, sizes]), np.copysign(1, await peer.sum(signs.sum())))
