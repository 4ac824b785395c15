"""The problems written out from their definitions, for CVXPY and dense NumPy. No boxnorm here."""

import cvxpy as cp
import numpy as np


def minimum(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver=cp.CLARABEL)
    assert problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return problem.value


def box_set(theta, k, a, b):
    return [theta >= a, theta <= b, cp.sum(theta) <= theta.size * a + k * (b - a)]


def ordered_set(theta):
    falling = [theta[1:] <= theta[:-1]] if theta.size > 1 else []
    return [*falling, theta >= 0, cp.sum(theta) <= 1]


def weighted_squares(x, theta):
    return sum(cp.quad_over_lin(x[i], theta[i]) for i in range(theta.size))


def squared_spectral_box(matrix, k, a, b):
    """min tr(W Sigma^-1 W') over a I <= Sigma <= b I, tr Sigma <= c, and its constraints."""
    d = matrix.shape[1]
    sigma = cp.Variable((d, d), symmetric=True)
    bounds = [
        sigma >> a * np.eye(d),
        sigma << b * np.eye(d),
        cp.trace(sigma) <= d * a + k * (b - a),
    ]
    return cp.matrix_frac(matrix.T, sigma), bounds


def omega(matrix, norm, k=None, a=0.0, b=1.0, gamma=0.0):
    if norm == "frobenius":
        return cp.sum_squares(matrix) / 2, []
    if norm in ("trace", "elastic-net"):
        return cp.normNuc(matrix) + gamma / 2 * cp.sum_squares(matrix), []
    squared, constraints = squared_spectral_box(matrix, k, a, b)
    return squared / 2, constraints


def count_weights(pairs, shape, power):
    distinct = np.unique(pairs, axis=0)
    sides = [(np.bincount(distinct[:, s], minlength=shape[s]) + 1.0) ** power for s in (0, 1)]
    return [w / w.mean() for w in sides]


def inverse_root(kernel):
    values, vectors = np.linalg.eigh(kernel)
    return (vectors / np.sqrt(values)) @ vectors.T


def losses(errors, delta=None):
    return (cp.huber(errors, delta) if delta else cp.square(errors)) / 2


def completion(pairs, y, c, lam, center, weighting, bias_ridge, features=None, delta=None, **norm):
    """The optimum and the predicted matrix. `features` holds each side's F, strengths included."""
    shape = tuple(pairs.max(axis=0) + 1)
    weights = count_weights(pairs, shape, weighting)
    features = features or [np.zeros((size, 0)) for size in shape]
    roots = [inverse_root(np.diag(1 / w) + f @ f.T) for w, f in zip(weights, features, strict=True)]
    predicted = low_rank = cp.Variable(shape)
    if norm["norm"] == "box" and any(f.size for f in features):  # V sees the diagonal alone
        a, b, diffuse = norm["a"], norm.get("b", 1.0), cp.Variable(shape)
        penalty, constraints = omega(roots[0] @ low_rank @ roots[1], "k-support", norm["k"])
        scaled = cp.multiply(np.sqrt(np.outer(*weights)), diffuse)
        penalty = penalty / (b - a) + cp.sum_squares(scaled) / (2 * a)
        predicted = low_rank + diffuse
    else:
        penalty, constraints = omega(roots[0] @ low_rank @ roots[1], **norm)
    penalty = lam * penalty
    if center == "mean":
        predicted = predicted + np.average(y, weights=c)
    if center == "biases":
        p, q = cp.Variable((shape[0], 1)), cp.Variable((1, shape[1]))
        predicted = (
            predicted + cp.Variable() + p @ np.ones((1, shape[1])) + np.ones((shape[0], 1)) @ q
        )
        penalty += bias_ridge / 2 * (cp.sum_squares(roots[0] @ p) + cp.sum_squares(q @ roots[1]))
    loss = c @ losses(y - predicted[pairs[:, 0], pairs[:, 1]], delta)
    return minimum(loss + penalty, constraints), predicted.value


def dense_gap(pairs, y, predictions, objective, lam, k=None):
    """The relative gap of the uncentred trace or k-support problem, from a dense SVD."""
    residual = np.zeros(pairs.max(axis=0) + 1)
    residual[pairs[:, 0], pairs[:, 1]] = y - predictions
    s = np.linalg.svd(residual, compute_uv=False)
    slope, curvature = (y - predictions) @ y, np.sum(residual**2)
    if k is None:
        t = min(slope / curvature, lam / s[0])
        return 1 - (t * slope - t * t * curvature / 2) / objective
    top = np.sum(s[: int(k)] ** 2) + k % 1 * s[int(k)] ** 2
    return 1 - slope**2 / (2 * (curvature + top / lam)) / objective


def multitask(
    X, y, task, c, loss, lam, center, fit_intercept, standardize, bias_ridge=0.0, delta=None, **norm
):
    """The optimum and each example's score. Logistic targets are 0 or 1."""
    if standardize:
        X = X / np.sqrt(np.cov(X.T, aweights=c, ddof=0).diagonal())
    n_tasks = task.max() + 1
    own, shared = cp.Variable((n_tasks, X.shape[1])), cp.Variable((1, X.shape[1]))
    W = own + np.ones((n_tasks, 1)) @ shared if bias_ridge else own
    scores = cp.sum(cp.multiply(X, W[task]), axis=1)
    if fit_intercept:
        scores += cp.Variable(n_tasks)[task]
    mean = np.ones((1, n_tasks)) / n_tasks @ W
    penalty, constraints = omega(
        (W - np.ones((n_tasks, 1)) @ mean if center and not bias_ridge else own).T, **norm
    )
    if loss == "logistic":
        paid = cp.logistic(cp.multiply(1 - 2 * y, scores))
    else:
        paid = losses(y - scores, delta)
    return minimum(
        c @ paid + lam * penalty + bias_ridge / 2 * cp.sum_squares(shared), constraints
    ), scores.value


def normalised_clicks(counts, row_weighting, col_weighting):
    """N, and each column's count plus 1, from a dense matrix whose mean entry above 0 is 1."""
    rows, cols = counts.sum(axis=1) + 1, counts.sum(axis=0) + 1
    return counts / rows[:, None] ** row_weighting / cols**col_weighting, cols


def self_regression(n, lam, **norm):
    """The optimum of |N - N W|^2 / 2 + lam * Omega(W), and its W."""
    w = cp.Variable((n.shape[1], n.shape[1]))
    penalty, constraints = omega(w, **norm)
    return minimum(cp.sum_squares(n - n @ w) / 2 + lam * penalty, constraints), w.value
