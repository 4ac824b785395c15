"""What a block does in each round. These run wherever the block lives, and change no argument.

A is the block's rows of the left factor, (rows, width), and `right` the whole right factor,
(columns, width). R holds weight * error in the block's cells. K = diag(1/w) + F F' is the long
side's kernel, with F = S @ basis.
"""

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
from boxnorm.losses.huber import Excess, working_values

Coordinates = tuple[Array, Array, int, float]  # the fields of a `vector.Ridge` that all rows share


@dataclass(frozen=True)
class BlockTerms:
    """A block's share of one problem: its cells under their final weights, and its prior."""

    rows: Rows
    mass: Array
    prior: RowPrior


@dataclass(frozen=True)
class Residuals:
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
    negative_gradient: Array  # R' A
    slope: float  # <R, values>


def block_terms_of(prior: RowPrior, diffuse_variance: float, col_weights: Array) -> BlockTerms:
    """The cells under the weights 1 / (1 / c + diffuse_variance / (w_row w_col))."""
    rows = (
        prior.rows.softened(diffuse_variance, prior.weights, col_weights)
        if diffuse_variance
        else prior.rows
    )
    return BlockTerms(rows, rows.row_mass(), prior)


def col_mass(terms: BlockTerms) -> Matrix:
    return terms.rows.col_mass()


def blank(terms: BlockTerms, width: int, one: float) -> tuple[Array, None]:
    """A left factor that predicts nothing but the columns' offsets."""
    left = factors.zeros(len(terms.rows), width, terms.mass.dtype)
    left[:, COL] = one
    return left, None


def combine(terms: BlockTerms, mix: Matrix, *parts: Array) -> tuple[Array, Moments]:
    """The factors side by side, times `mix`."""
    left = factors.product(factors.join(*parts, dtype=terms.mass.dtype), mix)
    return left, terms.prior.moments(left)


def refine_rows(
    terms: BlockTerms,
    left: Array,
    rotation: Matrix,
    right: Array,
    mean: float,
    expected: Array | None,
    coordinates: Coordinates,
) -> tuple[Array, tuple[Array, Moments, Matrix]]:
    """Move each row of A = left @ rotation towards the solution of its ridge problem.

    `expected` is basis @ H, so that S @ expected is what the features predict of A. Returns the new
    A; and R' A, A's moments, and each column of A squared and summed over the cells.
    """
    rows, prior = terms.rows, terms.prior
    left = factors.product(left, rotation)
    deviation = left if expected is None else left - prior.features_times(expected)
    right = factors.laid_out(right)
    negative_gradient = factors.zeros(len(right), right.shape[1], right.dtype)
    cells = rows.indptr, rows.cols, rows.values, rows.weights, right.dtype.type(mean)
    ridge = vector.Ridge(deviation, terms.mass, prior.weights, *coordinates)
    vector.refine_rows(*cells, left, right, ridge, negative_gradient)
    return left, (
        negative_gradient,
        prior.moments(left),
        (terms.mass @ (left * left)).astype(np.float64),
    )


def column_curvatures(block: BlockTerms, left: Array, anchor: Matrix, directions: Array) -> Array:
    """`anchor` mixes the left factor's columns into the one that the columns' anchor multiplies."""
    rows, terms = block.rows, np.zeros((len(directions), vector.TERMS), left.dtype)
    anchors = left[:, : len(anchor)] @ anchor.astype(left.dtype)
    cells = rows.indptr, rows.cols, rows.weights
    vector.column_curvatures(*cells, left, anchors, factors.laid_out(directions), terms)
    return terms


def evaluate(
    terms: BlockTerms, left: Array, rotation: Matrix, right: Array, mean: float
) -> Residuals:
    """The residuals of mean + (left @ rotation) @ right'."""
    return residuals(terms.rows, factors.product(left, rotation), right, mean)


def residuals(rows: Rows, left: Array, right: Array, mean: float) -> Residuals:
    residual = np.empty_like(rows.values)
    cells = rows.indptr, rows.cols, rows.values, rows.weights, right.dtype.type(mean)
    return Residuals(
        left, residual, vector.residuals(*cells, left, factors.laid_out(right), residual)
    )


def with_working_values(
    terms: BlockTerms,
    values: Array,
    delta: float,
    left: Array,
    rotation: Matrix,
    right: Array,
    mean: float,
) -> BlockTerms:
    """The cells with their working values under Huber's loss, for these exact `values`.

    A diffuse part softens a cell's weight but not the limit on its residual, so its delta grows.
    """
    rows = terms.rows
    blank = replace(rows, values=np.zeros_like(rows.values), weights=rows.ones)
    predictions = -residuals(blank, factors.product(left, rotation), right, mean).residual
    reach = limits(terms, delta) / rows.weights if len(rows.weights) else delta
    working = working_values(predictions, values, reach).astype(predictions.dtype)
    return replace(terms, rows=replace(rows, values=working))


def excess(terms: BlockTerms, values: Array, delta: float, fitted: Residuals) -> Excess:
    return Excess.of(values - terms.rows.values, fitted.residual, limits(terms, delta))


def limits(terms: BlockTerms, delta: float) -> Array:
    """Each cell's own weight, before any softening, times delta."""
    own = terms.prior.rows
    return delta * (own.weights.astype(np.float64) if len(own.weights) else np.ones(len(own.cols)))


def exact_sums(
    terms: BlockTerms,
    fitted: Residuals,
    right: Array,
    mean: float,
    expected: Array | None,
    width: int,
) -> tuple[float, Matrix]:
    """In double precision: sum weight * error^2, and D' diag(w) D for D = left - S @ expected."""
    rows, left = terms.rows, factors.join(fitted.left[:, :width], dtype=np.float64)
    rows = replace(rows, values=rows.values.astype(float), weights=rows.weights.astype(float))
    squared_error = residuals(rows, left, right, mean).sums[0]
    deviation = left[:, :width]
    if expected is not None:
        deviation -= terms.prior.features_times(expected)[:, :width]
    deviation *= np.sqrt(terms.prior.weights)[:, None]
    return squared_error, deviation.T @ deviation


def error_sums(fitted: Residuals) -> tuple[float, float]:
    return fitted.sums


def recentre(terms: BlockTerms, fitted: Residuals, shift: float) -> Residuals:
    """The residuals once the mean has grown by `shift`."""
    residual, weights = np.empty_like(fitted.residual), terms.rows.weights
    shifts = np.multiply(weights, shift, out=residual) if len(weights) else shift
    return replace(fitted, residual=np.subtract(fitted.residual, shifts, out=residual))


def image_of(terms: BlockTerms, fitted: Residuals, directions: Array) -> Array:
    """X = R @ directions, (rows, directions)."""
    return terms.rows.times(fitted.residual, directions)


def project(terms: BlockTerms, fitted: Residuals, image: Array) -> Projection:
    """The small matrices that a prox step and the gap need of X = `image`."""
    rows, prior = terms.rows, terms.prior
    half = image / np.sqrt(prior.weights)[:, None]
    return Projection(
        factors.inner(half, half),
        prior.features_adjoint(image),
        factors.inner(fitted.left, image),
        rows.transposed_times(fitted.residual, fitted.left),
        sum_of_products(fitted.residual, rows.values),
    )


def feature_sums(terms: BlockTerms, fitted: Residuals, directions: Array) -> Array | None:
    """S' R @ directions."""
    return terms.prior.features_adjoint(terms.rows.times(fitted.residual, directions))


def kernel_gram(
    terms: BlockTerms, fitted: Residuals, directions: Array, raw: Array | None
) -> Array:
    """R' K R @ directions, given raw = basis @ F' R @ directions."""
    image = terms.prior.kernel_times(terms.rows.times(fitted.residual, directions), raw)
    return terms.rows.transposed_times(fitted.residual, image)


def try_step(
    terms: BlockTerms,
    fitted: Residuals,
    image: Array,
    mixes: tuple[Matrix, Matrix],
    raw: Array | None,
    right: Array,
    mean: float,
) -> tuple[Array, tuple[Moments, float]]:
    """The left factor A @ mixes[0] + K X @ mixes[1], its moments, and sum weight * change^2."""
    left = factors.product(fitted.left, mixes[0])
    left += terms.prior.kernel_times(factors.product(image, mixes[1]), raw)
    moved = residuals(terms.rows, left, right, mean).residual
    change = squared_change(moved, fitted.residual, terms.rows.weights)
    return left, (terms.prior.moments(left), change)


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
