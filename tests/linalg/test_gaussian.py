import numpy as np
import pytest

from boxnorm.linalg import gaussian
from boxnorm.linalg.gaussian import DenseNormal, FactoredNormal, conditional_noise

RNG = np.random.default_rng(0)
LOADINGS = RNG.normal(size=(9, 3))
COVARIANCE = LOADINGS @ LOADINGS.T + 0.3 * np.eye(9)
# From rows with no holes to rows with nothing else, and more of them than fit in one batch.
ROWS = np.where(
    RNG.random((90, 9)) < np.linspace(0, 1, 90)[:, None], np.nan, RNG.normal(size=(90, 9))
)


def conditioned(mean):
    """The textbook formulas, row by row."""
    filled, doubt = ROWS.copy(), np.zeros((90, 9, 9))
    for row, own in zip(filled, doubt, strict=True):
        m = np.isnan(row)
        slope = COVARIANCE[m][:, ~m] @ np.linalg.inv(COVARIANCE[~m][:, ~m])
        row[m] = mean[m] + slope @ (row[~m] - mean[~m])
        own[np.ix_(m, m)] += COVARIANCE[m][:, m] - slope @ COVARIANCE[~m][:, m]
    return filled, doubt


def test_a_dense_distribution_gives_the_conditional_moments():
    mean = np.arange(9.0)
    (filled, doubt), normal = conditioned(mean), DenseNormal(mean, COVARIANCE)
    assert normal.fill(ROWS) == pytest.approx(filled)
    assert normal.condition(ROWS)[1] == pytest.approx(doubt.sum(axis=0))


def test_a_factored_distribution_fills_as_its_dense_form_does():
    normal = FactoredNormal(LOADINGS, 0.3, np.arange(9.0))
    assert normal.fill(ROWS) == pytest.approx(conditioned(np.arange(9.0))[0])
    assert normal.dense().covariance == pytest.approx(COVARIANCE)


@pytest.mark.parametrize("few_holes", [0, 128])
def test_variances_and_draws_are_the_conditional_ones(few_holes, monkeypatch):
    monkeypatch.setattr(gaussian, "FEW_HOLES", few_holes)
    doubt, factored = conditioned(np.zeros(9))[1], FactoredNormal(LOADINGS, 0.3, np.arange(9.0))
    for normal in (factored, factored.dense()):
        assert normal.variances(ROWS) == pytest.approx(doubt.diagonal(axis1=1, axis2=2))
        noise = conditional_noise(normal, ROWS[[70] * 2000], np.random.default_rng(0))
        assert noise.T @ noise / 2000 == pytest.approx(doubt[70], abs=0.12 * doubt[70].max())
