from math import inf, nan

import numpy as np
import pytest

from boxnorm import KSupportRegressor, MultitaskRegressor
from boxnorm.solver.duality import relative_gap
from samples import related_tasks


@pytest.mark.parametrize(
    ("objective", "dual", "energy"),
    [
        (nan, 1, 1),
        (1, nan, 1),
        (inf, 1, 1),
        (1, inf, 1),
        (-1, -1, 1),
        (1, 2, 1),
        (1, 1, inf),
        (1, 1, nan),
        (0, 0, 0),
        (1, 1, None),
    ],
)
def test_an_unsafe_objective_has_no_small_gap(objective, dual, energy):
    assert relative_gap(objective, dual, energy) >= 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [MultitaskRegressor, KSupportRegressor])
def test_an_objective_that_underflows_is_not_certified(estimator):
    X, y, *_ = related_tasks()
    assert not estimator(norm="frobenius", lam=1.0, max_iter=3).fit(X, 1e-170 * y).converged_


@pytest.mark.parametrize("estimator", [MultitaskRegressor, KSupportRegressor])
@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_target_is_fitted_at_once(estimator, value):
    X = related_tasks()[0]
    model = estimator().fit(X, np.full(len(X), value))
    assert model.converged_
    assert model.predict(X) == pytest.approx(value)
