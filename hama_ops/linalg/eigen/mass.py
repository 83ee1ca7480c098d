"""What kind of mass a pencil has: positive definite, singular, or no mass at all."""

from __future__ import annotations

import math

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import compute
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.eigen.basis import random_block
from hama_ops.linalg.eigen.ritz import require_definite
from hama_ops.linalg.eigen.stopping import safe_exponent
from hama_ops.linalg.krylov.inner import inner_cg
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.operator import Operator, over_panels, panels_of
from hama_ops.linalg.preconditioners.jacobi import Scaling
from hama_ops.linalg.properties import survey

STEPS = 1000


def is_singular(M: Matrix) -> bool:
    """Refuses a direction of negative mass, which the eigensolver itself might never meet."""

    def search() -> str | None:
        settings = M.grid.layout.rows, safe_exponent(facts.largest)
        arguments = [(panel, *settings) for panel in panels_of(M)]
        return run_loop(M.context.cluster, "mass", _probe, arguments).told[0]

    facts = survey(M)
    require_definite(facts.least_diagonal >= 0 and facts.most_diagonal > 0)
    found = M.cached("definite", search) if facts.reach or not M.sparse else None
    require_definite(found != "indefinite")
    return found == "singular" or facts.least_diagonal == 0


async def _probe(peer: Peer, panel: Block, splits: Splits, exponent: int) -> Outcome:
    """CG cannot shrink a random load's share of a direction without mass, but by finding it."""
    mass = await Operator.join(peer, panel, splits, exponent)
    diagonal = mass.diagonal()[:, None]
    load = random_block(len(diagonal), 1, peer.index) * np.sqrt(diagonal)
    if await peer.max(((await mass.apply(load) != 0) & (diagonal == 0)).any()):
        return Outcome(told="indefinite")
    rtol = 1e-3 / math.sqrt(splits[-1])
    _, reason = await inner_cg(peer, mass.apply, Scaling(ratio(1, diagonal)), load, rtol, STEPS)
    return Outcome(told=reason)


def high_value(A: Matrix, M: Matrix) -> float:
    """About where the finite eigenvalues end, leaving out those of a few stiff supports."""
    both = zip(*(over_panels(each, "mass", _sample) for each in (A, M)), strict=True)
    samples = compute(A.context.cluster, [vertex for pair in both for vertex in pair])
    ratios = np.concatenate(list(map(ratio, samples[::2], samples[1::2])))
    if ratios.any():
        return float(np.quantile(ratios[ratios > 0], 0.25, method="lower"))
    return (survey(A).largest or 1.0) / survey(M).largest


def _sample(panel: Block, first_row: int) -> np.ndarray:
    diagonal = abs(panel.diagonal(first_row).astype(float))
    return diagonal[np.random.default_rng(0).permutation(len(diagonal))[:1000]]
