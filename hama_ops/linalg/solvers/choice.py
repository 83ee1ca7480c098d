"""`"auto"`: which method and preconditioner to try first, and which next if that fails.

Jacobi, multigrid and sparse LU are ranked by expected cost, in the time of one entry of a product.
The guess at Jacobi's iterations is the least sure, so it gets a budget: the cost of the runner-up.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hama_ops.linalg.direct.tsqr import MAX_COLUMNS
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.ordering import has_room, ordering_of
from hama_ops.linalg.properties import Survey

TOO_LARGE = "its factors might not fit one worker's memory"
DOUBTS = "indefinite", "singular", "breakdown"  # of CG, that A is positive definite
ITERATION = 1e5  # besides its entries
LOOP = 4e7  # the rounds of tasks that a set-up adds
FIRST_USE = 1.5e8  # loading the code of multigrid or of SuperLU, which a small job should not pay
MULTIGRID_SET_UP, MULTIGRID_SOLVE, MULTIGRID_LOOPS = 30, 50, 1.5
LU_ENTRY, LU_FRONT = 400, 15  # for each entry, and for the cube of a separator's size
CROSSINGS = 3  # of the mesh, that an iteration with Jacobi's preconditioner needs


@dataclass(frozen=True)
class Step:
    method: str
    why: str = ""
    preconditioner: str = "jacobi"  # unless the user chose one
    last_resort: bool = False  # nothing is likely to do better, so it gets longer to make progress
    budget: int = 0  # the iterations past which another step would be cheaper


@dataclass(frozen=True)
class Choice:
    A: Matrix
    facts: Survey
    width: int  # the right-hand sides, of this solve and of those expected after it
    free: bool  # the preconditioner is ours to choose
    failed: dict[Step, str]  # the caller notes why each step did, before it asks for the next

    def steps(self, method: str) -> Iterator[Step]:
        A, facts = self.A, self.facts
        if method != "auto":
            named = Step(method, "it was asked for", "none" if method == "lsqr" else "jacobi", True)
            iterates = method in ("cg", "minres", "gmres", "bicgstab")
            yield from self._ranked(named, False) if A.sparse and iterates else [named]
        elif A.shape[0] != A.shape[1]:
            yield from _least_squares(A)
        elif A.sparse:
            yield from self._sparse(f"A is sparse and {kind_of(facts)}")
        else:
            why = f"A is dense and {kind_of(facts)}"
            if facts.definite:
                yield Step("cholesky", why)
            yield Step("lu", why)
            # A singular system has solutions if b is in the range, and an iteration can find one.
            yield Step("minres" if facts.symmetric else "gmres")

    def _sparse(self, why: str) -> Iterator[Step]:
        facts, failed, lu = self.facts, self.failed, Step("sparse-lu")
        yield from self._ranked(Step(lead_method(facts), why), True)
        if any(step.method == "cg" and reason in DOUBTS for step, reason in failed.items()):
            yield Step("minres")
        if not any(step.method == lu.method for step in failed):
            yield lu
        too_large = TOO_LARGE in failed.values()
        if not facts.symmetric:
            yield Step("gmres", last_resort=too_large)
        for step, reason in list(failed.items()):
            again = too_large and reason == "stagnation" and step.preconditioner == "jacobi"
            if again and step.method != "gmres":
                yield replace(step, last_resort=True, budget=0)

    def _ranked(self, jacobi: Step, direct: bool) -> Iterator[Step]:
        if not self.free:
            yield jacobi
            return
        iterations, iteration, costs = self.costs(jacobi, direct)
        others = sorted(costs, key=costs.__getitem__)
        budget = int(costs[others[0]] / iteration) if others else 0
        if iterations <= budget or not others:
            yield replace(jacobi, budget=budget)
        for step in others:
            if self._settled():
                break
            if not self.failed:
                cheaper = f"about {iterations:.0f} iterations with Jacobi's would cost more"
                name = "sparse LU" if step.method == "sparse-lu" else "multigrid"
                step = replace(step, why=f"{jacobi.why}; {cheaper} than {name}")
            # Sparse LU waits behind Jacobi if it is the dearer, and multigrid has just failed.
            if not self.failed or step is others[0] or costs[step] <= 10 * iterations * iteration:
                yield step
        ended = [
            reason
            for step, reason in self.failed.items()
            if step.preconditioner == "jacobi" and step.method == jacobi.method
        ]
        if not self._settled() and set(ended) <= {"slow"}:
            yield jacobi

    def _settled(self) -> bool:
        """Whether CG has shown that no preconditioner will help it."""
        return any(s.method == "cg" and r in DOUBTS[:2] for s, r in self.failed.items())

    def costs(self, jacobi: Step, direct: bool) -> tuple[float, float, dict[Step, float]]:
        """Jacobi's expected iterations, the cost of each, and the costs of the other steps."""
        A, facts, width = self.A, self.facts, 1 + (self.width - 1) / 2
        size, entries = A.shape[0], sum(A.grid.entries.values())
        ordering = ordering_of(A)
        hops = ordering.depth if ordering else size / max(1.0, facts.reach)
        iterations = min(facts.damped_iterations, CROSSINGS * hops * facts.block_size)
        costs = {}
        saddle = facts.saddle
        if has_room(A) and (not saddle or (facts.symmetric and jacobi.method != "cg")):
            step = replace(
                jacobi, preconditioner="fieldsplit" if saddle else "amg", last_resort=False
            )
            passes = MULTIGRID_SET_UP + MULTIGRID_SOLVE * width * (5 if saddle else 1)
            costs[step] = MULTIGRID_LOOPS * LOOP * (1 + saddle) + passes * entries
        if direct:
            front = size / hops
            work = min(size * front**2, LU_FRONT * front**2 * max(front, hops))
            costs[Step("sparse-lu", jacobi.why, "none")] = (
                LOOP + (LU_ENTRY + 10 * width) * entries + work / 4
            )
        costs = {step: FIRST_USE + cost for step, cost in costs.items()}
        return iterations * (10 if saddle else 1), ITERATION + entries * width, costs


def prefers_lu(A: Matrix, facts: Survey, solves: int) -> bool:
    """Whether so many solves in turn are cheapest by sparse LU, which needs no loop for each."""
    choice = Choice(A, facts, 2 * solves, True, {})
    iterations, iteration, costs = choice.costs(Step(lead_method(facts)), True)
    lu = next(cost for step, cost in costs.items() if step.method == "sparse-lu")
    return lu <= min(iterations * iteration, *costs.values()) + solves * LOOP


def lead_method(facts: Survey) -> str:
    return "cg" if facts.definite else "minres" if facts.symmetric else "bicgstab"


def kind_of(facts: Survey) -> str:
    if not facts.symmetric:
        return "not symmetric"
    if facts.definite:
        return "symmetric, with a positive diagonal"
    return "symmetric, and its diagonal shows that it is not positive definite"


def _least_squares(A: Matrix) -> Iterator[Step]:
    height, width = A.shape
    shape = "more rows than columns" if height > width else "more columns than rows"
    why = f"A is {'sparse' if A.sparse else 'dense'} and has {shape}"
    if not A.sparse and 0 < min(A.shape) <= MAX_COLUMNS:
        yield Step("qr", why)
    yield Step("lsqr", why, "none")
    yield Step("lsqr", last_resort=True)
