"""The contract of a penalty. A new one joins `EXAMPLES`."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from boxnorm import MatrixCompletion, MultitaskRegressor
from boxnorm.norms import NORMS, Trace
from samples import planted, related_tasks

EXAMPLES = {
    "trace": (0.8,),
    "elastic-net": (0.8, 0.3),
    "frobenius": (0.8,),
    "k-support": (0.8, 1.5),
    "box": (0.8, 2, 0.1, 2),
    "ordered": (0.8,),
    "three-halves": (0.8,),  # from docs/norms.md
}
S = np.array([5.0, 2.0, 1.1, 0.4, 0.1])


@pytest.fixture(autouse=True)
def the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/norms.md").read_text()
    exec(re.search(r"```python\n(from dataclasses.*?)\nmodel = ", page, re.S)[1], {})


@pytest.fixture(params=EXAMPLES)
def penalty(request):
    return NORMS[request.param].make(*EXAMPLES[request.param])


def test_every_norm_has_an_example():
    assert NORMS.keys() == EXAMPLES.keys()


def test_a_new_penalty_is_solved_to_its_optimum_by_both_problems():
    pairs, values = planted(12, 8)
    plain = {"center": "none", "weighting": 0, "pattern": 0, "rank": None}
    model = MatrixCompletion(norm="three-halves", lam=0.5, tol=1e-6, **plain).fit(pairs, values)

    def objective(flat):
        u, s, vt = np.linalg.svd(w := flat.reshape(12, 8), full_matrices=False)
        errors = np.zeros_like(w)
        errors[*pairs.T] = w[*pairs.T] - values
        return np.sum(errors**2) / 2 + np.sum(s**1.5) / 3, (errors + u * s**0.5 @ vt / 2).ravel()

    best = minimize(objective, np.ones(96), jac=True, method="BFGS").fun
    assert (model.stop_reason_, model.objective_) == ("gap", pytest.approx(best, rel=1e-5))
    X, y, task, _ = related_tasks()
    assert MultitaskRegressor(norm="three-halves").fit(X, y, task=task).gap_ <= 1e-3


def test_ridge_weights_give_the_gradient(penalty):
    steps = 1e-6 * np.eye(len(S))
    slopes = [(penalty.value(S + h) - penalty.value(S - h)) / 2e-6 for h in steps]
    assert penalty.ridge(S) * S == pytest.approx(slopes, rel=1e-6)


def test_conjugate_meets_fenchel_with_equality(penalty):
    gradient = penalty.ridge(S) * S
    assert penalty.value(S) + penalty.conjugate(gradient) == pytest.approx(S @ gradient)


def test_prox_beats_its_neighbours(penalty):
    def cost(x):
        return np.sum((x - S) ** 2) / 2 + 0.7 * penalty.value(x)

    x = penalty.prox(S, 0.7)
    nudges = 1e-3 * np.random.default_rng(0).standard_normal((200, len(S)))
    assert cost(x) <= min(cost(np.abs(x + nudge)) for nudge in nudges)


@pytest.mark.parametrize("slope", [0.1, 30.0])
def test_dual_value_is_the_best_on_its_ray(penalty, slope):
    reach = penalty.lam / S[0] if type(penalty) is Trace else slope / 2
    ray = np.linspace(0, min(reach, slope / 2), 20001)
    best = max(t * slope - t * t - penalty.conjugate(t * S) for t in ray)
    assert penalty.dual_value(S, slope, 2.0) == pytest.approx(best, rel=1e-5)


def test_change_of_units(penalty):
    assert penalty.in_units(7.0, 3.0).value(S / 7) == pytest.approx(penalty.value(S) / (49 * 3))
