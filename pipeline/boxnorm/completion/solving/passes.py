"""What a block does in each round. These run wherever the block lives, and change no argument."""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.completion.solving.point import COL
from boxnorm.completion.solving.rows import Rows
from boxnorm.completion.solving.side_kernels import Moments, RowPrior
from boxnorm.execution import Summed
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.subspace import Matrix

Coordinates = tuple[Array, Array, int, float]  # the fields of a `vector.Ridge` that all rows share


@dataclass(frozen=True)
class Local:
    """A block's share of one problem: its cells under their final weights, and its prior."""

    rows: Rows
    mass: Array
    prior: RowPrior


@dataclass(frozen=True)
class Fitted:
    """A block's left factor, and weight * error in each of its cells."""

    left: Array
    residual: Array
    sums: tuple[float, float]  # of weight * error^2, and of weight * error


@dataclass
class Projection(Summed):
    """For X = R @ directions, with R the residuals and A the left factor."""

    gram: Matrix  # X' diag(1/w) X
    features: Array | None  # S' X
    cross: Matrix  # A' X
    pulled: Array  # R' A
    slope: float  # <R, values>


def localise(prior: RowPrior, spread: float, col_weights: Array) -> Local:
    rows = prior.rows.softened(spread, prior.weights, col_weights) if spread else prior.rows
    return Local(rows, rows.row_mass(), prior)


def col_mass(local: Local) -> Matrix:
    return local.rows.col_mass()


def blank(local: Local, width: int, one: float) -> tuple[Array, None]:
    """A left factor that predicts nothing but the columns' offsets."""
    left = factors.zeros(len(local.rows), width, local.mass.dtype)
    left[:, COL] = one
    return left, None


def combine(local: Local, mix: Matrix, *parts: Array) -> tuple[Array, Moments]:
    """The factors side by side, times `mix`."""
    left = factors.product(factors.join(*parts, dtype=local.mass.dtype), mix)
    return left, local.prior.moments(left)


def refine_rows(
    local: Local,
    left: Array,
    turn: Matrix,
    right: Array,
    mean: float,
    expected: Array | None,
    coordinates: Coordinates,
) -> tuple[Array, tuple[Array, Moments, Matrix]]:
    """Returns the new left factor A; and R' A, A's moments, and its squares summed over cells."""
    rows, prior = local.rows, local.prior
    left = factors.product(left, turn)
    deviation = left if expected is None else left - prior.features_times(expected)
    right = factors.laid_out(right)
    pulled = factors.zeros(len(right), right.shape[1], right.dtype)
    cells = rows.indptr, rows.cols, rows.values, rows.weights, right.dtype.type(mean)
    ridge = vector.Ridge(deviation, local.mass, prior.weights, *coordinates)
    vector.refine_rows(*cells, left, right, ridge, pulled)
    return left, (pulled, prior.moments(left), (local.mass @ (left * left)).astype(np.float64))


def column_curvatures(local: Local, left: Array, anchor: Matrix, directions: Array) -> Array:
    """`anchor` mixes the left factor's columns into the one that the columns' anchor multiplies."""
    rows, terms = local.rows, np.zeros((len(directions), vector.TERMS), left.dtype)
    anchors = left[:, : len(anchor)] @ anchor.astype(left.dtype)
    cells = rows.indptr, rows.cols, rows.weights
    vector.column_curvatures(*cells, left, anchors, factors.laid_out(directions), terms)
    return terms


def evaluate(local: Local, left: Array, turn: Matrix, right: Array, mean: float) -> Fitted:
    return residuals(local.rows, factors.product(left, turn), right, mean)


def residuals(rows: Rows, left: Array, right: Array, mean: float) -> Fitted:
    residual = np.empty_like(rows.values)
    cells = rows.indptr, rows.cols, rows.values, rows.weights, right.dtype.type(mean)
    return Fitted(left, residual, vector.residuals(*cells, left, factors.laid_out(right), residual))


def exact_sums(
    local: Local, fitted: Fitted, right: Array, mean: float, expected: Array | None, width: int
) -> tuple[float, Matrix]:
    """In double precision: sum weight * error^2, and D' diag(w) D for D = left - S @ expected."""
    rows, left = local.rows, factors.join(fitted.left[:, :width], dtype=np.float64)
    rows = replace(rows, values=rows.values.astype(float), weights=rows.weights.astype(float))
    squared_error = residuals(rows, left, right, mean).sums[0]
    deviation = left[:, :width]
    if expected is not None:
        deviation -= local.prior.features_times(expected)[:, :width]
    deviation *= np.sqrt(local.prior.weights)[:, None]
    return squared_error, deviation.T @ deviation


def error_sums(fitted: Fitted) -> tuple[float, float]:
    return fitted.sums


def recentre(local: Local, fitted: Fitted, shift: float) -> Fitted:
    """The residuals once the mean has grown by `shift`."""
    residual, weights = np.empty_like(fitted.residual), local.rows.weights
    shifts = np.multiply(weights, shift, out=residual) if len(weights) else shift
    return replace(fitted, residual=np.subtract(fitted.residual, shifts, out=residual))


def image_of(local: Local, fitted: Fitted, directions: Array) -> Array:
    return local.rows.times(fitted.residual, directions)


def project(local: Local, fitted: Fitted, image: Array) -> Projection:
    rows, prior = local.rows, local.prior
    half = image / np.sqrt(prior.weights)[:, None]
    return Projection(
        factors.inner(half, half),
        prior.features_adjoint(image),
        factors.inner(fitted.left, image),
        rows.transposed_times(fitted.residual, fitted.left),
        sum_of_products(fitted.residual, rows.values),
    )


def feature_sums(local: Local, fitted: Fitted, directions: Array) -> Array | None:
    """S' R @ directions."""
    return local.prior.features_adjoint(local.rows.times(fitted.residual, directions))


def kernel_gram(local: Local, fitted: Fitted, directions: Array, raw: Array | None) -> Array:
    """R' K R @ directions, given raw = basis @ F' R @ directions."""
    image = local.prior.kernel_times(local.rows.times(fitted.residual, directions), raw)
    return local.rows.transposed_times(fitted.residual, image)


def try_step(
    local: Local,
    fitted: Fitted,
    image: Array,
    mixes: tuple[Matrix, Matrix],
    raw: Array | None,
    right: Array,
    mean: float,
) -> tuple[Array, tuple[Moments, float]]:
    """The left factor A @ mixes[0] + K X @ mixes[1], its moments, and sum weight * change^2."""
    left = factors.product(fitted.left, mixes[0])
    left += local.prior.kernel_times(factors.product(image, mixes[1]), raw)
    moved = residuals(local.rows, left, right, mean).residual
    change = squared_change(moved, fitted.residual, local.rows.weights)
    return left, (local.prior.moments(left), change)


@vector.compiled
def sum_of_products(x: Array, y: Array) -> float:
    total = 0.0
    for t in range(len(x)):
        total += np.float64(x[t]) * y[t]
    return total


@vector.compiled
def squared_change(new: Array, old: Array, weights: Array) -> float:
    """sum weight * change^2, between two arrays of weight * error."""
    total = 0.0
    for t in range(len(new)):
        change = new[t] - old[t]
        total += change * (change / weights[t] if len(weights) else change)
    return total
