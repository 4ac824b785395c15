"""What the loop does when its arithmetic goes wrong."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from boxnorm import InputError, MatrixCompletion
from boxnorm.solver import Limits, solve
from boxnorm.solver.optimizer import Inspection, Outline
from samples import planted

LIMITS = Limits(tol=1e-3, refine=1, max_iter=500)


@dataclass(frozen=True)
class Step:
    number: int

    def outline(self):
        return Outline(np.zeros(0), np.zeros((0, 1)), self.number)


@dataclass(frozen=True)
class Scripted:
    """Step n has the objective and gap `script[n]`. With a `double`, it is in single precision."""

    script: list
    double: "Scripted | None" = None
    recomputed: float | None = None

    def start(self, warm):
        return warm or Step(0)

    def recover(self, outline):
        return Step(outline.mean)

    def inspect(self, point, careful=False):
        objective, gap = self.script[min(point.number, len(self.script) - 1)]
        recompute = self.double and (lambda: self.recomputed or objective)
        return Inspection(point, objective, gap, 0, False, None, recompute)

    def certify(self, inspection, tol):
        return inspection.gap

    def prox_step(self, inspection, alone):
        return replace(inspection.point, number=inspection.point.number + 1)

    def refine(self, point):
        return point

    def in_double_precision(self):
        return self.double


SOUND = Scripted([(9, 1), (5, 0.5), (4, 0.1), (3, 1e-4)])


@pytest.mark.parametrize("bad", [(7, 0), (-3e9, 0), (np.nan, 0), (np.inf, 0), (5, 0.5)], ids=str)
def test_single_precision_gives_way_when_it_rises_overflows_or_stalls(bad):
    solution = solve(Scripted([(9, 1), (5, 0.5), bad], SOUND), LIMITS)
    assert (solution.optimizer, solution.objective, solution.stop_reason) == (SOUND, 3, "gap")


def test_a_certificate_needs_an_objective_that_survives_recomputing():
    solution = solve(Scripted([(9, 1), (2, 0)], SOUND, recomputed=2.1), LIMITS)
    assert (solution.optimizer, solution.objective) == (SOUND, 3)


@pytest.mark.parametrize("bad", [(7, 0), (-1, 0), (np.nan, 0)], ids=str)
def test_double_precision_ends_at_its_best_point_and_claims_nothing(bad):
    solution = solve(Scripted([(9, 1), (5, 0.5), bad]), LIMITS)
    assert (solution.point, solution.objective, solution.gap) == (Step(1), 5, 0.5)
    assert solution.stop_reason == "stalled"


def test_running_out_returns_the_best_point():
    solution = solve(Scripted([(9, 1), (5, 0.5), (6, 0.4)]), replace(LIMITS, max_iter=3))
    assert (solution.objective, solution.stop_reason) == (5, "max_iter")


def test_an_objective_that_is_never_finite_is_an_error():
    with pytest.raises(InputError, match="overflows"):
        solve(Scripted([(np.inf, 0)]), LIMITS)


def test_a_stated_problem_with_huge_offsets_is_solved_as_in_double_precision():
    pairs, values = planted(60, 40, noise=0.1)
    values += 1000 * np.random.default_rng(0).standard_normal(60)[pairs[:, 0]]
    stated = {"norm": "trace", "lam": 3.0, "rank": None, "bias_ridge": 1e-6, "pattern": 40}
    stated |= {"row_pattern_strength": 1, "col_pattern_strength": 1}
    single, double = (
        MatrixCompletion(**stated, tol=tol).fit(pairs, values) for tol in (1e-3, 9e-5)
    )
    assert single.stop_reason_ == double.stop_reason_ == "gap"
    assert -double.gap_ <= 1 - double.objective_ / single.objective_ <= single.gap_
