"""exp(t A) v for diffusion, as a series of Chebyshev polynomials (Tal-Ezer, 1989).

If t A is symmetric, and its negative diagonal dominates, Gershgorin's discs bound its values from
some -2r up to 0. About 9 √r products then give every digit, with no basis and no sums. Its errors
go with the length of v, so a result that has faded far below that is not accepted.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.engines.dag import compute
from hama_ops.kernels.jit import kernel
from hama_ops.kernels.vectors import dots, ratio
from hama_ops.linalg.direct.factors import working_dtype
from hama_ops.linalg.eigen.stopping import safe_exponent
from hama_ops.linalg.matrix.blocks import Block, to_dense
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.numbers import EPS, cast, quietly
from hama_ops.linalg.operator import Operator, over_panels
from hama_ops.linalg.properties import real_survey

MOST_RADIUS = 12_000  # of t A, which takes 1000 products. Beyond it, solves are the shorter way
MOST_GROWTH = 1.0  # the exponent that the discs may allow


@dataclass(frozen=True)
class Series:
    """The sum of `weights[k] * T_k((A - centre) / radius)`."""

    centre: float
    radius: float
    weights: np.ndarray
    rounding: float  # as a share of the length of v


def series_for(A: Matrix, t: complex) -> Series | None:
    if not A.sparse or A.dtype.kind == "c" or t.imag:
        return None
    facts = real_survey(A, "A", "expm_multiply")
    if not facts.symmetric or safe_exponent(facts.largest):
        return None
    discs = A.cached("discs", lambda: compute(A.context.cluster, over_panels(A, "survey", _discs)))
    low, high = min(low for low, _ in discs), max(high for _, high in discs)
    growth, reach = max(t.real * low, t.real * high), t.real * (high - low) / 2
    if growth > MOST_GROWTH or not 0 < abs(reach) <= MOST_RADIUS:
        return None
    from scipy.special import ive  # slow to import

    weights = 2 * ive(np.arange(20 + int(10 * abs(reach) ** 0.5)), reach)
    weights[0] /= 2
    weights = math.exp(growth) * weights[: 2 + np.flatnonzero(abs(weights) > EPS / 16)[-1]]
    rounding = math.exp(growth) * EPS * (abs(reach) + abs(growth) + len(weights))
    return Series((low + high) / 2, (high - low) / 2, weights, rounding)


def _discs(panel: Block, first: int) -> tuple[float, float]:
    panel = cast(panel, np.float64)
    diagonal = panel.diagonal(first)
    radii = abs(panel) @ np.ones(panel.shape[1]) - abs(diagonal)
    return (diagonal - radii).min(initial=np.inf), (diagonal + radii).max(initial=-np.inf)


@quietly
async def sum_series(
    peer: Peer, series: Series, splits: Splits, tol: float, dtype: np.dtype, panel: Block, v: Block
) -> Outcome:
    """Keeps this partition's rows of the result, and tells whether it meets `tol`."""
    operator, weights = await Operator.join(peer, panel, splits), series.weights
    x = np.ascontiguousarray(to_dense(v), working_dtype(dtype)).view(float)
    peaks = await peer.max(abs(x).max(axis=0, initial=0))
    x = x * ratio(1, peaks)
    state = peer.restored or {"vectors": [np.zeros_like(x), x.copy(), weights[0] * x], "degree": 1}
    for degree in range(state["degree"], len(weights)):
        earlier, latest, total = state["vectors"]
        factors = series.centre, min(degree, 2) / series.radius, weights[degree]
        product = await operator.apply(latest)
        _next_term(earlier.ravel(), latest.ravel(), product.ravel(), total.ravel(), *factors)
        state.update(vectors=[latest, earlier, total], degree=degree + 1)
        await peer.tick(state, degree / len(weights), iteration=degree)
    _, latest, total = state["vectors"]
    given, last, found = np.sqrt(await peer.sum(tuple(dots(y, y) for y in (x, latest, total))))
    result = (total * peaks).view(working_dtype(dtype)).astype(dtype)
    # A polynomial that has grown shows that A is not quite symmetric.
    sound = (last <= 2 * given) & (found >= max(series.rounding / tol, 1e-100) * given)
    return Outcome(result, not await peer.max(not (sound.all() and np.isfinite(result).all())))


@kernel
def _next_term(
    earlier: np.ndarray,
    latest: np.ndarray,
    product: np.ndarray,
    total: np.ndarray,
    centre: float,
    factor: float,
    weight: float,
) -> None:
    """It overwrites the earlier one."""
    for row in range(len(total)):
        earlier[row] = factor * (product[row] - centre * latest[row]) - earlier[row]
        total[row] += weight * earlier[row]
