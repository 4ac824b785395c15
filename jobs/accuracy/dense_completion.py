"""A box-norm completion's objective and duality gap, from docs/method.md in dense NumPy.

Of the package it takes only what was fitted: the factors, the centres and the pattern's basis.
"""

import numpy as np
from scipy.optimize import brentq


def squared_k_support(s: np.ndarray, k: float) -> float:
    """min sum s^2 / theta, over 0 < theta <= 1 with sum theta <= k."""
    s = s[s > 1e-9 * s.max(initial=0)]
    if len(s) <= k:
        return float(s @ s)
    alpha = brentq(lambda x: np.minimum(np.exp(x) * s / s[0], 1).sum() - k, -30, 30, xtol=1e-14)
    return float(np.sum(s**2 / np.minimum(np.exp(alpha) * s / s[0], 1)))


def kernels(model, seen: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """w, and K = diag(1/w) + F F', of the rows and of the columns."""
    counts = [seen.sum(axis=1), seen.sum(axis=0)]
    weights = [(n + 1) ** model.weighting_ / np.mean((n + 1) ** model.weighting_) for n in counts]
    found = [np.diag(1 / w) for w in weights]
    if pattern := model._fit.model.priors().pattern:
        long = int(seen.shape[1] > seen.shape[0])
        of_long = (counts[long][:, None] + 5) ** -0.6 * (
            (seen.T if long else seen) @ pattern.row_basis
        )
        strengths = model.row_pattern_strength_, model.col_pattern_strength_
        for side, features in ((long, of_long), (1 - long, pattern.col_features)):
            logs = np.log1p(counts[side])
            features = np.column_stack([features, 0.15 * (logs - logs.mean())])
            found[side] += strengths[side] * features @ features.T
    return weights, found


def dense_certificate(
    model, pairs: np.ndarray, y: np.ndarray, c: np.ndarray
) -> tuple[float, float]:
    """For a fit with offsets and no side features, to cells with no repeats."""
    fitted = model._fit.model
    i, j = (
        np.searchsorted(model.row_ids_, pairs[:, 0]),
        np.searchsorted(model.col_ids_, pairs[:, 1]),
    )
    solved = fitted.adjustment or fitted
    if fitted.adjustment:
        y = (
            y
            - solved.level
            - sum(x[at] for x, at in zip(solved.centers, (i, j), strict=True) if len(x))
        )
        for scales, at in zip(solved.scales, (i, j), strict=True):
            y = y / scales[at] if len(scales) else y
    rows, cols = fitted.solved(0), fitted.solved(1)
    low_rank = (rows.factor.astype(float) * solved.spectrum) @ cols.factor.T
    seen = np.zeros(low_rank.shape)
    seen[i, j] = 1
    weights, both = kernels(model, seen)
    roots = [np.linalg.cholesky(kernel) for kernel in both]
    lam, k, a, b, ridge = model.lam_, model.k_, model.a_, model.b_, model.bias_ridge_
    all_diffuse = k >= min(seen.shape) and not model.pattern_
    c = 1 / (1 / c + (b if all_diffuse else a) / lam / (weights[0][i] * weights[1][j]))
    lam /= b - a

    errors = y - solved.mean - rows.offsets[i] - cols.offsets[j] - low_rank[i, j]
    lifted = np.linalg.solve(roots[0], np.linalg.solve(roots[1], low_rank.T).T)
    spectrum = np.linalg.svd(lifted, compute_uv=False)[: len(solved.spectrum)]
    offsets = sum(
        np.sum(np.linalg.solve(root, x.offsets) ** 2)
        for root, x in zip(roots, (rows, cols), strict=True)
    )
    objective = (c @ errors**2 + lam * squared_k_support(spectrum, k) + ridge * offsets) / 2

    dual = np.zeros(seen.shape)
    dual[i, j] = c * (errors - np.average(errors, weights=c))
    s = np.linalg.svd(roots[0].T @ dual @ roots[1], compute_uv=False)
    top = 0.0 if all_diffuse else np.clip(k - np.arange(len(s)), 0, 1) @ s**2
    sums = sum(
        np.sum((root.T @ x) ** 2) for root, x in zip(roots, (dual.sum(1), dual.sum(0)), strict=True)
    )
    curvature = dual[i, j] @ (dual[i, j] / c) + top / lam + sums / ridge
    return objective, 1 - (dual[i, j] @ (y - solved.mean)) ** 2 / (2 * curvature) / objective
