"""What all iterative solvers share: restarts, many right-hand sides, and when to give up.

A method finds a correction to x from the true residual, and stops on its own estimate. The
system then checks x. If the estimate was too hopeful, the method starts again from there, while
that still helps. Right-hand sides advance side by side, each by its own recurrence, so that they
share every pass over the matrix and every message. One that is done leaves the others.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.krylov.system import Check, Problem, System, corrected
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.ordering import Permutation
from hama_ops.linalg.preconditioners.interface import Apply, joined
from hama_ops.linalg.preconditioners.jacobi import Jacobi, Scaling
from hama_ops.linalg.symmetric_formats import Folded, Triangle

RESTARTS = 3  # that may fail to cut the true residual by a tenth
MIXED_RESTARTS = 10  # the same, where each may bring unknowns in yet smaller units into view
# Scaled rows cost a matrix its symmetry, and with it CG, whose error is far less for one residual.
MARGIN = 50
GAIN = 4  # by which the residual must fall within a method's patience
DIVERGED = 1e20  # times the residual at the start
UNSTABLE = 1e6  # by which a preconditioner changes the size of a product
CONDITION = 1e14  # past this, a matrix is singular as far as an iteration can tell
# The other keys of a state hold arrays whose last axis runs over the columns still in hand.
OUTER = ("x", "change", "history", "errors", "best", "stale")


@dataclass(frozen=True)
class Iteration:
    # Improves `state["correction"]` until `Run.done`, or returns the reason why it cannot.
    method: Callable[[Run], Awaitable[str | None]]
    symmetric: bool  # A is
    restart: int
    patience: int  # in iterations
    budget: int  # if not 0, it stops as "slow" once it seems to need so many more iterations
    limit: int = field(metadata=ITERATION_LIMIT)
    # Slow progress ends nothing before this iteration.
    persist: int = field(metadata=ITERATION_LIMIT)


class Run:
    """One partition's view of a solve. A method keeps in `state` what it needs to be resumed."""

    def __init__(
        self,
        system: System,
        iteration: Iteration,
        folded: Folded | None,
        part: Any,
    ) -> None:
        self.system = system
        self.peer = system.peer
        self.operator = system.operator
        self.iteration = iteration
        self.part = part  # of the preconditioner
        self.state: State = {}
        self._folded = folded
        self._apply: Apply | None = None
        self._reason: str | None = None
        self._unfinished = np.ones(0, bool)
        self._kept = False

    @property
    def steps_left(self) -> int:
        return self.iteration.limit + 1 - len(self.state["history"])

    @property
    def size(self) -> float:
        """A first guess, on the low side, at the norm of the preconditioned matrix."""
        unscaled = isinstance(self.part, Scaling) and self.operator.panel is not None
        return self.system.largest if unscaled else float(isinstance(self.part, Jacobi))

    @property
    def weights(self) -> np.ndarray | None:
        """Of the norm in which the method must estimate the residual."""
        return self.state.get("weights")

    def weighted(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.weights is None else vectors * self.weights

    def unweighted(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.weights is None else vectors / self.weights

    async def preconditioner(self, positive: bool) -> Apply:
        """It is joined once, however often the method starts."""
        if self._apply is None:
            self._apply = await joined(self.part, self.operator, positive)
            factors = self._apply.factors if isinstance(self._apply, Scaling) else None
            if isinstance(self._folded, Triangle) and factors is not None:  # it may hold them too
                own = self._folded.inverse_diagonal[:, None]
                self._apply = Scaling(own) if np.array_equal(own, factors) else self._apply
        return self._apply

    async def blame(self, reason: str | None) -> str | None:
        """A preconditioner that blows a vector up makes any matrix look singular."""
        if reason not in ("singular", "breakdown") or isinstance(self._apply, Scaling | None):
            return reason
        vector = np.random.default_rng(self.peer.index).standard_normal((self.operator.rows, 1))
        image = await self.operator.apply(vector)
        before, after = (
            await self.system.norm(image),
            await self.operator.apply(await self._apply(image)),
        )
        return (
            reason
            if 1 / UNSTABLE < await self.system.norm(after) / before < UNSTABLE
            else "preconditioner"
        )

    async def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """This partition's rows of A times the vectors."""
        result = np.empty_like(self.state["residual"])
        await self.product(await self.operator.halo.spread(vectors), result)
        return result

    async def product(self, whole: np.ndarray, into: np.ndarray) -> None:
        if self._folded:
            self._folded.product(whole.ravel(), into.ravel())
        else:
            await self.operator.product(whole, into)

    async def done(self, *estimates: np.ndarray) -> bool:
        """End an iteration, or several, with estimates of the residuals' norms.

        True if the method must return. It may then be called again, with fewer columns.
        """
        state, patience = self.state, self.iteration.patience
        history = state["history"]
        for estimate in estimates:
            history.append(latest := float((estimate / state["norms"]).max()))
            # Weights from an x that is still zero in places may be far too large there.
            if not latest < DIVERGED ** (1 if self.weights is None else 5) * max(1.0, history[0]):
                self._reason = "breakdown"
            elif (count := len(history) - 1) % patience == 0 and count >= self.iteration.persist:
                slow = GAIN * min(history[-patience:]) > min(history[:-patience])
                self._reason = "stagnation" if slow and self.steps_left else None
            elif self._over_budget():
                self._reason = "slow"
        self._unfinished = estimates[-1] > state["target"]
        if self._reason or self.steps_left <= 0 or not self._unfinished.all():
            return True
        await self.tick()
        return False

    def _over_budget(self) -> bool:
        """Looked at after each quarter of the budget, by the pace of the latest half."""
        history, budget = self.state["history"], self.iteration.budget
        if not budget or (count := len(history) - 1) % (budget // 4 + 1) or not self.steps_left:
            return False
        earlier, now = min(history[: count // 2 + 1]), min(history)
        left = math.log(max(now / self.system.problem.rtol, 1))
        return left * (count - count // 2) > budget * math.log(earlier / (now or earlier))

    async def tick(self, ahead: int = 0) -> None:
        """`ahead` counts iterations that are not yet in the history. At the limit, the state is
        kept for a run with a higher one."""
        history = self.state["history"]
        latest, goal = history[-1], min(self.system.problem.rtol, history[-1] / 2)
        start = max(history[0], latest)
        fraction = math.log(start / latest) / math.log(start / goal)
        self._kept = self.steps_left == ahead
        figures = {"iteration": len(history) - 1 + ahead, "residual": latest}
        await self.peer.tick(self.state, fraction, final=self._kept, **figures)

    def begin(self, check: Check) -> None:
        """Prepare to improve the columns that failed a check."""
        rtol, state = self.system.problem.rtol, self.state
        measures, width = check.measures, len(check.error)
        # The estimate has proved too hopeful if this is not the first start.
        goal = rtol if len(state["history"]) == 1 else rtol / 4
        state.update(x=check.x, errors=check.error, change=None, residual=check.residual)
        state.update(columns=np.arange(width), correction=self.system.zeros(width))
        norm, norms = 0, self.system.norms
        if self.system.problem.least_squares:
            state.update(norms=norms, target=goal * norms)
            state["bias"] = ratio(measures.ratios.max(axis=0), measures.ratios[0])
        else:
            if measures.weights is not None:
                norm, norms, state["weights"] = -1, np.ones(width), measures.weights
                goal = goal if self.iteration.symmetric else rtol / MARGIN
            # The method follows one norm, and the others are taken to fall in step with it.
            size = measures.ratios[norm] * norms
            floor = np.minimum(EPS * measures.terms[norm] * norms, size / 10)
            state["norms"] = ratio(size, check.error)
            state["target"] = np.maximum(goal * state["norms"], floor)
        self._narrow(check.error > rtol)

    async def improve(self) -> str | None:
        """Run the method until every column is done. Leaves its work in `state["change"]`."""
        while True:
            self._reason, self._unfinished = None, np.ones(len(self.state["columns"]), bool)
            reason = await self.iteration.method(self) or self._reason
            if reason or not self._unfinished.any():
                break
            self._narrow(self._unfinished)
            if self.steps_left <= 0:
                if not self._kept:
                    await self.tick()
                break
        self._narrow(np.zeros(len(self.state["columns"]), bool))
        return reason

    def _narrow(self, kept: np.ndarray) -> None:
        """Go on with only the `kept` columns, and set aside the corrections of the others."""
        if kept.all():
            return
        state = self.state
        if state["change"] is None:
            state["change"] = self.system.zeros(len(self.system.norms))
        state["change"][:, state["columns"]] = state["correction"]
        for key in state.keys() - OUTER:
            if kept.any():
                state[key] = np.compress(kept, state[key], axis=-1)
            else:
                del state[key]


async def iterate(
    peer: Peer,
    problem: Problem,
    iteration: Iteration,
    panel: Block,
    b: Block,
    guess: Block,
    folded: Folded | None,
    part: Any,
    permutation: Permutation | None,
) -> Outcome:
    """The loop's program. Keeps this partition's block of x; partition 0 tells the Verdict."""
    if permutation:
        b = await permutation.forward(peer, b)
        guess = None if guess is None else await permutation.forward(peer, guess)
    system = await System.join(peer, problem, panel, b, await peer.max(folded is not None))
    run = Run(system, iteration, folded, part)
    state = run.state = peer.restored or {
        "x": await system.start(guess),
        "history": [],
        "best": math.inf,
        "stale": 0,
    }
    history = state["history"]

    while True:
        if "residual" in state:
            reason, check = await _settle(run, await run.blame(await run.improve()))
        else:
            reason, check = None, await system.check(state["x"])
        history[-1:] = [error := float(check.error.max())]
        state["stale"] = 0 if error < 0.9 * state["best"] else state["stale"] + 1
        state["best"] = min(error, state["best"])
        if system.solved(check).all() or (reason := reason or _give_up(run, check)):
            break
        run.begin(check)
        del check  # its vectors are the state's now, and go when the method is done with them

    verdict = system.verdict(check, system.judge(check, reason), history)
    x = system.outward(check.x)
    if permutation and x is not None:
        x = await permutation.backward(peer, x)
    return Outcome(x, None if peer.index else verdict)


async def _settle(run: Run, reason: str | None) -> tuple[str | None, Check]:
    """Add the change to x and check it. A column that a failed method made worse stays put."""
    state = run.state
    before, change = state["x"], state.pop("change")
    check = await run.system.check(x := corrected(before, change))
    if not reason:
        check = await run.system.with_drift(check, change)
    worse = check.error > state["errors"] if reason else np.isinf(check.error)
    if not worse.any():
        return reason, check
    x[:, worse] = 0 if before is None else before[:, worse]
    return reason or "breakdown", await run.system.check(x)


def _give_up(run: Run, check: Check) -> str | None:
    if check.error.max() == math.inf:
        return "breakdown"
    if run.steps_left <= 0:
        return "iteration limit"
    restarts = MIXED_RESTARTS if len(check.measures.ratios) > 2 else RESTARTS
    return "stagnation" if run.state["stale"] >= restarts else None
