"""The loop, and the record that it emits each round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Generic, Literal

from boxnorm.problems.base import Inspection, Outline, P, Problem
from boxnorm.solver.descent import Descent

StopReason = Literal["gap", "rank_cap", "max_iter", "max_time"]


@dataclass(frozen=True)
class Limits:
    """When to stop, and how many refinement sweeps follow each prox step."""

    tol: float
    refine: int
    max_iter: int
    deadline: float = float("inf")  # on the clock of `time.perf_counter`


@dataclass(frozen=True)
class Round:
    """Where a solve stands after `index` rounds. `gap` and `capped` are as in `Inspection`."""

    index: int
    objective: float
    gap: float
    rank: int
    capped: bool
    seconds: float


@dataclass(frozen=True)
class Solution(Generic[P]):
    """`gap` is certified, or None under a rank cap that binds."""

    point: P
    objective: float
    gap: float | None
    stop_reason: StopReason
    rounds: int


def solve(
    problem: Problem[P],
    limits: Limits,
    warm: P | Outline | None = None,
    on_round: Callable[[Round, P], None] = lambda *_: None,
    earlier: Sequence[Round] = (),
    before: float | None = None,
) -> Solution[P]:
    """Minimise until the relative duality gap is at most `limits.tol`. Count on from `earlier`.

    `before` is the objective a few sweeps ahead of `warm`, if the caller has been descending.
    """
    began = perf_counter() - (earlier[-1].seconds if earlier else 0.0)
    descent, rounds = Descent(problem, warm), list(earlier)
    del warm  # its left factor is as large as the point's

    def one_round() -> Solution[P] | None:
        last = rounds[-1] if rounds else None
        near = last is not None and not last.capped and last.gap <= 3 * limits.tol
        seen = problem.inspect(descent.point, careful=near)
        now = Round(len(rounds), seen.objective, seen.gap, seen.rank, seen.capped, 0.0)
        reason, gap = verdict(problem, seen, now, last.objective if last else before, limits)
        rounds.append(
            replace(now, gap=now.gap if gap is None else gap, seconds=perf_counter() - began)
        )
        on_round(rounds[-1], seen.point)
        if reason:
            return Solution(seen.point, seen.objective, gap, reason, now.index)
        descent.prox_step(seen, alone=not limits.refine)
        del seen  # its residuals are as large as the data
        descent.refine(limits.refine)
        return None

    while (solution := descent.surviving(one_round)) is None:
        pass
    return solution


def verdict(
    problem: Problem[P], seen: Inspection[P], now: Round, before: float | None, limits: Limits
) -> tuple[StopReason | None, float | None]:
    """Why to stop, if at all, and the certified gap, if one was worked out."""
    spent: StopReason | None = None
    if now.index >= limits.max_iter:
        spent = "max_iter"
    elif perf_counter() >= limits.deadline:
        spent = "max_time"
    if now.capped:
        # Features magnify the subspace gap, which then lags many rounds behind the objective.
        still = before is not None and 0 <= 1 - now.objective / before <= limits.tol / 10
        stationary = now.gap <= limits.tol * (20 if still and limits.refine else 1)
        return "rank_cap" if stationary else spent, None
    if now.gap > limits.tol and not spent:
        return None, None
    gap = problem.certify(seen, limits.tol)
    return "gap" if gap <= limits.tol else spent, gap


def approach(problem: Problem[P], warm: P | Outline | None, enough: Callable[[P], bool]) -> P:
    """Descend until the caller has had `enough`, with no certificate: a search's trial.

    Prox steps serve to change the rank, so they are left out while it sits at its cap.
    """
    descent = Descent(problem, warm)

    def one_round() -> bool:
        if problem.can_grow(descent.point):
            descent.prox_step(problem.inspect(descent.point), alone=False)
        descent.refine(2)
        return enough(descent.point)

    while not descent.surviving(one_round):
        pass
    return descent.point
