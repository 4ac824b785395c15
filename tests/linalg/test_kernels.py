import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from boxnorm.linalg import factors
from boxnorm.linalg.kernels import reference, vector

SHAPE = (12, 150)


@pytest.fixture(
    params=[*((np.float32, width) for width in (5, 30, 60, 70)), (np.float64, 19)], ids=str
)
def case(request):
    """Rows of every awkward length: empty, under one group, and of many. Widths with code of
    their own, and others."""
    dtype, width = request.param
    rng = np.random.default_rng(0)
    counts = np.array([0, 1, 7, 8, 9, 16, 0, 23, 64, 65, 150, 3])
    cols = np.concatenate([np.sort(rng.choice(SHAPE[1], n, replace=False)) for n in counts])
    rows = np.repeat(np.arange(SHAPE[0]), counts)
    left, right = (factors.join(rng.standard_normal((n, width)), dtype=dtype) for n in SHAPE)
    values, weights = rng.standard_normal(len(cols)), rng.uniform(0.5, 2, len(cols))
    cells = np.append(0, counts.cumsum()), cols.astype(np.uint32)
    return cells, rows, values.astype(dtype), weights.astype(dtype), left, right


def dense(rows, cols, values):
    matrix = np.zeros(SHAPE)
    matrix[rows, cols] = values
    return matrix


def near(expected):
    return pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_products_match_dense_ones(case):
    cells, rows, values, _, left, right = case
    for entries, matrix in (
        (values, dense(rows, cells[1], values)),
        (values[:0], dense(rows, cells[1], 1)),
    ):
        out, out_transposed = np.zeros_like(left), np.zeros_like(right)
        vector.multiply(*cells, entries, right, out)
        vector.multiply_transposed(*cells, entries, left, out_transposed)
        assert out == near(matrix @ right)
        assert out_transposed == near(matrix.T @ left)


def test_residuals_and_pairs_match_dense_ones(case):
    cells, rows, values, weights, left, right = case
    products, out = (left @ right.T)[rows, cells[1]], np.empty_like(values)
    errors = values - 0.5 - products
    sums = vector.residuals(*cells, values, weights, values.dtype.type(0.5), left, right, out)
    y, c = dense(rows, cells[1], values), dense(rows, cells[1], weights)
    assert dense(rows, cells[1], out) == near(reference.residuals(y, c, 0.5, left, right))
    assert sums == near((weights @ errors**2, weights @ errors))
    order = np.random.default_rng(0).permutation(len(rows))
    vector.pair_products(left, right, rows[order], cells[1][order], out)
    assert out == near(products[order])


def test_row_steps_reach_the_ridge_solution(case):
    cells, rows, values, weights, left, right = case
    ones = np.ones(max(*SHAPE, left.shape[1]), left.dtype)
    per_row, per_coordinate = ones[: len(left)], ones[: left.shape[1]]
    ridge = vector.Ridge(left, per_row, 40 * per_row, per_coordinate, per_coordinate, 0, 1.0)
    for _ in range(200):
        gradient = np.zeros_like(right)
        vector.refine_rows(*cells, values, weights, ones[0] * 0, left, right, ridge, gradient)
    c, y = dense(rows, cells[1], weights), dense(rows, cells[1], values)
    for i in range(len(left)):
        system = (right.T * c[i]) @ right + 40 * np.eye(left.shape[1])
        assert left[i] == near(np.linalg.solve(system, right.T @ (c[i] * y[i])))
    assert gradient == near((c * (y - left @ right.T)).T @ left)


def random_ridge(factor):
    """Its coordinate 2 is fixed, and its anchor is 1."""
    rng = np.random.default_rng(1)
    mass, strength = rng.uniform(1, 9, (2, len(factor))).astype(factor.dtype)
    curvature, weights = rng.uniform(1, 2, (2, factor.shape[1])).astype(factor.dtype)
    weights[2] = 0
    return vector.Ridge(factor / 2, mass, strength, curvature, weights, 1, 1.3)


def test_a_step_of_the_rows_and_one_of_the_columns_match_the_reference(case):
    cells, rows, values, weights, left, right = case
    y, c = dense(rows, cells[1], values), dense(rows, cells[1], weights)
    ridge, directions = random_ridge(left), factors.zeros(*right.shape, right.dtype)
    expected = reference.refine_rows(y, c, 0.5, left, right, ridge)
    vector.refine_rows(
        *cells, values, weights, left.dtype.type(0.5), left, right, ridge, directions
    )
    assert left == near(expected)

    ridge, terms = random_ridge(right), np.zeros((len(right), vector.TERMS), left.dtype)
    expected = reference.refine_rows(y.T, c.T, 0.5, right, left, ridge)
    vector.column_directions(ridge, directions, terms)
    vector.column_curvatures(*cells, weights, left, left[:, 1].copy(), directions, terms)
    vector.move_columns(ridge, right, directions, terms)
    assert right == near(expected)


def test_column_curvatures_match_dense_ones(case):
    cells, rows, _, weights, left, right = case
    terms, anchors = np.zeros((len(right), vector.TERMS), left.dtype), left[:, 0].copy()
    vector.column_curvatures(*cells, weights, left, anchors, right, terms)
    c, along = dense(rows, cells[1], weights), left @ right.T
    assert terms[:, vector.CURVATURE] == near((c * along**2).sum(axis=0))
    assert terms[:, vector.MIXED] == near(anchors @ (c * along))
    assert terms[:, vector.ANCHOR_CURVATURE] == near(anchors**2 @ c)


def test_a_large_factor_is_prefetched_up_to_the_last_cell_and_no_further():
    rng, height = np.random.default_rng(0), vector.LARGE // 16 + 1
    cols, values = rng.integers(height, size=100, dtype=np.uint32), np.arange(100, dtype=np.float32)
    out, left = factors.zeros(height, 16, np.float32), np.ones((2, 16), np.float32)
    vector.multiply_transposed(np.array([0, 61, 100]), cols, values, left, out)
    assert out[:, 0] == near(np.bincount(cols, values, height))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("generic", "")])
def test_other_targets(cpu, features, tmp_path):
    target = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not other_targets"]
    done = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
