import numpy as np
import pytest

from boxnorm.linalg.gaussian import DenseNormal, FactoredNormal

RNG = np.random.default_rng(0)
LOADINGS = RNG.normal(size=(9, 3))
COVARIANCE = LOADINGS @ LOADINGS.T + 0.3 * np.eye(9)
# From rows with no holes to rows with nothing else, and more of them than fit in one batch.
ROWS = np.where(
    RNG.random((90, 9)) < np.linspace(0, 1, 90)[:, None], np.nan, RNG.normal(size=(90, 9))
)


def conditioned(mean):
    """The textbook formulas, row by row."""
    filled, doubt = ROWS.copy(), np.zeros((9, 9))
    for row in filled:
        m = np.isnan(row)
        slope = COVARIANCE[m][:, ~m] @ np.linalg.inv(COVARIANCE[~m][:, ~m])
        row[m] = mean[m] + slope @ (row[~m] - mean[~m])
        doubt[np.ix_(m, m)] += COVARIANCE[m][:, m] - slope @ COVARIANCE[~m][:, m]
    return filled, doubt


def test_a_dense_distribution_gives_the_conditional_moments():
    mean = np.arange(9.0)
    (filled, doubt), normal = conditioned(mean), DenseNormal(mean, COVARIANCE)
    total, scatter = normal.moments(ROWS)
    assert normal.fill(ROWS) == pytest.approx(filled)
    assert total == pytest.approx((filled - mean).sum(axis=0))
    assert scatter == pytest.approx((filled - mean).T @ (filled - mean) + doubt)


def test_a_factored_distribution_fills_as_its_dense_form_does():
    normal = FactoredNormal(LOADINGS, 0.3)
    assert normal.fill(ROWS) == pytest.approx(conditioned(np.zeros(9))[0])
    assert normal.dense().covariance == pytest.approx(COVARIANCE)
