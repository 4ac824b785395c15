"""The loop, and the record that it emits each round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from time import perf_counter
from typing import Generic, Literal

from numpy.linalg import LinAlgError

from boxnorm.errors import InputError
from boxnorm.solver.descent import Descent
from boxnorm.solver.optimizer import Inspection, Optimizer, Outline, P

StopReason = Literal["gap", "rank_cap", "stationary", "max_iter", "max_time", "stalled"]

# Rounds in a row that lower neither the objective nor the gap, after which rounding is to blame.
SINGLE_PATIENCE, DOUBLE_PATIENCE = 8, 100


@dataclass(frozen=True)
class Limits:
    """When to stop, and how many refinements follow each prox step."""

    tol: float
    refine: int
    max_iter: int
    deadline: float = inf  # on the clock of `time.perf_counter`


@dataclass(frozen=True)
class Round:
    """Where a solve stands after `index` rounds. `gap` and `capped` are as in `Inspection`."""

    index: int
    objective: float
    gap: float
    rank: int
    capped: bool
    seconds: float

    def __str__(self) -> str:
        gap = "gap under the cap" if self.capped else "gap"
        state = f"objective {self.objective:.8g}, {gap} {self.gap:.1e}, rank {self.rank}"
        return f"round {self.index}: {state}"


@dataclass(frozen=True)
class Solution(Generic[P]):
    """`gap` is certified, or None under a rank cap that binds or if the problem is not convex.

    `optimizer` is the one that the point belongs to, which may have more precision than was given.
    """

    optimizer: Optimizer[P]
    point: P
    objective: float
    gap: float | None
    stop_reason: StopReason
    rounds: int


def solve(
    optimizer: Optimizer[P],
    limits: Limits,
    warm: P | Outline | None = None,
    on_round: Callable[[Round, P], None] = lambda *_: None,
    earlier: Sequence[Round] = (),
    before: float | None = None,
) -> Solution[P]:
    """Minimise until the relative duality gap is at most `limits.tol`. Count on from `earlier`.

    If single precision lets the objective rise, stall or overflow, the solve goes on from its best
    point in double precision. One that does not converge returns its best point.

    `before` is the objective a few refinements ahead of `warm`, if the caller has been descending.
    """
    began = perf_counter() - (earlier[-1].seconds if earlier else 0.0)
    descent, rounds = Descent(optimizer, warm), list(earlier)
    del warm  # its left factor is as large as the point's

    def report(seen: Inspection[P], gap: float | None) -> None:
        shown, seconds = seen.gap if gap is None else gap, perf_counter() - began
        rounds.append(Round(len(rounds), seen.objective, shown, seen.rank, seen.capped, seconds))
        on_round(rounds[-1], seen.point)

    def finish(seen: Inspection[P], gap: float | None, reason: StopReason) -> Solution[P]:
        report(seen, gap)
        return Solution(descent.optimizer, seen.point, seen.objective, gap, reason, len(rounds) - 1)

    def one_round() -> Solution[P] | None:
        last = rounds[-1] if rounds else None
        near = last is not None and not last.capped and last.gap <= 3 * limits.tol
        seen = descent.optimizer.inspect(descent.point, careful=near)
        descent.record(seen)
        if not 0 <= seen.objective < inf:
            raise FloatingPointError
        has_risen = seen.objective > descent.lowest * (1 + limits.tol / 10)
        if seen.recompute and (has_risen or descent.idle >= SINGLE_PATIENCE):
            raise FloatingPointError
        spent = "stalled" if descent.idle >= DOUBLE_PATIENCE else limit_reached(len(rounds), limits)
        if spent and has_risen:
            seen, has_risen = descent.inspect_best(), False
        previous = last.objective if last else before
        converged = not has_risen and looks_converged(seen, previous, limits)
        gap = None
        if spent and seen.capped and not converged:  # nothing is claimed, so nothing is verified
            return finish(seen, None, spent)
        if converged or spent:
            seen, gap = verified(descent.optimizer, seen, limits.tol)
            if converged and (gap is None or gap <= limits.tol):
                uncertified: StopReason = "rank_cap" if seen.capped else "stationary"
                return finish(seen, gap, uncertified if gap is None else "gap")
            if spent:
                return finish(seen, gap, spent)
        report(seen, gap)
        descent.prox_step(seen, alone=not limits.refine)
        del seen  # its residuals are as large as the data
        descent.refine(limits.refine)
        return None

    def at_best_point() -> Solution[P]:
        seen = descent.inspect_best()
        if not 0 <= seen.objective < inf:
            raise InputError("the objective overflows; rescale the values, the weights or lam")
        return finish(*verified(descent.optimizer, seen, limits.tol), "stalled")

    while True:
        try:
            if solution := descent.surviving(one_round):
                return solution
        except (FloatingPointError, LinAlgError):
            if not descent.switch_to_double():
                return descent.surviving(at_best_point)


def limit_reached(index: int, limits: Limits) -> StopReason | None:
    if index >= limits.max_iter:
        return "max_iter"
    return "max_time" if perf_counter() >= limits.deadline else None


def looks_converged(seen: Inspection[P], previous: float | None, limits: Limits) -> bool:
    """By the estimated gap. `previous` is the objective a round ago."""
    # Under a cap, features magnify the subspace gap, which then lags behind the objective.
    is_still = previous is not None and 0 <= previous - seen.objective <= previous * limits.tol / 10
    return seen.gap <= limits.tol * (20 if seen.capped and is_still and limits.refine else 1)


def verified(
    optimizer: Optimizer[P], seen: Inspection[P], tol: float
) -> tuple[Inspection[P], float | None]:
    """The inspection with a safe objective, and its certified gap, or None under a cap that binds.

    Raises FloatingPointError if single precision has got the objective wrong by a share of `tol`.
    """
    error = 0.0
    if seen.recompute:
        objective = seen.recompute()
        error = abs(objective - seen.objective) / objective if objective else seen.objective
        if not error <= tol / 10:
            raise FloatingPointError
        seen = replace(seen, objective=objective)
    gap = None if seen.capped else optimizer.certify(seen, tol - error)
    return seen, None if gap is None else gap + error


def approach(optimizer: Optimizer[P], warm: P | Outline | None, enough: Callable[[P], bool]) -> P:
    """Descend until the caller has had `enough`, with no certificate: a search's trial."""
    descent, grew = Descent(optimizer, warm), True

    def one_round() -> bool:
        nonlocal grew
        if optimizer.needs_prox_step(descent.point, grew):
            rank = descent.point.rank
            descent.prox_step(optimizer.inspect(descent.point), alone=False)
            grew = descent.point.rank > rank or not rank
        descent.refine(2)
        return enough(descent.point)

    while not descent.surviving(one_round):
        pass
    return descent.point
