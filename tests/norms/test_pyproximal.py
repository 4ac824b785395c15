"""The manual's example of a norm inside PyProximal."""

import re
from pathlib import Path

import numpy as np
import pytest

from boxnorm import MatrixRegressor

PAGE = Path(__file__).parents[2] / "docs/norms.md"


def test_pyproximal_reaches_the_certified_optimum_in_float32():
    pytest.importorskip("pyproximal")
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)
    exec(next(code for code in examples if "pyproximal" in code), found := {})
    x, truth, penalty = found["x"], found["truth"], found["penalty"]
    model = MatrixRegressor(norm="k-support", k=1.5, lam=0.2, fit_intercept=False, tol=1e-5)
    model.fit(found["A"], found["y"], shape=truth.shape)
    assert x.dtype == np.float32
    assert found["loss"](x) + penalty(x) == pytest.approx(model.objective_, rel=1e-3)
    assert np.linalg.norm(x - truth.ravel()) < 0.02 * np.linalg.norm(truth)
