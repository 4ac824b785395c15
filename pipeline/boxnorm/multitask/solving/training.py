"""Training examples, loaded where they are worked on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from boxnorm.data.blocks import BlockSource, Dataset, stacked, weights_of
from boxnorm.data.lots import scramble
from boxnorm.data.schema import MAX_CLASSES, MAX_FEATURES
from boxnorm.errors import InputError, NothingToTrainOn
from boxnorm.execution import Executor, Summed
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.linalg.kernels.groups import column_moments
from boxnorm.linalg.moments import pooled
from boxnorm.linalg.row_span import RowSpan
from boxnorm.linalg.sparse_rows import row_squares
from boxnorm.losses.tails import Tails
from boxnorm.metrics.weights import has_weight_above, weight_cap, weight_histogram, weight_unit
from boxnorm.multitask.solving.design import Classes, Design, Fill
from boxnorm.multitask.solving.examples import Examples
from boxnorm.settings.supervised import MultitaskSettings

MAX_SHORT_SIDE = 2048  # of W: the solver decomposes matrices of this many rows and columns
MAX_WIDE_COEFFICIENTS = 20_000_000  # in a W with more columns than that, which the driver holds
FEW_FEATURES = 128  # up to which matrices of features x features cost next to nothing
MAX_SPANNING = 4096  # examples, whose Gram matrix is decomposed
SPARSE_COST = 20  # of a coefficient in a pass over sparse features, beside a dense feature's entry


@dataclass
class Statistics(Summed):
    """The lists are by block. Moments are of the target, and then the features."""

    measurements: int
    tasks: int  # that have an example
    moments: list[tuple[float, Array, Array]]
    distinct: list[float]  # each block's least targets, as many as can be classes, and its greatest
    sample: list[Array]
    weight_histogram: Array
    sparse_blocks: int = 0


class TaskTraining:
    """One set of training examples on an executor, with what every fit to them needs.

    `feature_energy` and `target_energy` are weighted sums of squares, of what free intercepts
    leave. Only a training that `shrinks` can put a ridge on the intercepts. With `tails`, all of
    this is of targets whose far-out ones are clipped, but for the `exact` examples. `mass` is the
    summed weight of the loss's lines. If it `is_wide`, the tasks are the short side of W.

    A task has `n_coefficients`, and the solver works with `size` of them. These are fewer only if
    the training `may_rotate`, and the features far outnumber the examples. The solution then lies
    in the examples' span, and no norm changes under a rotation, so coordinates in that span give
    the same predictions.
    """

    def __init__(
        self,
        executor: Executor,
        data: Dataset,
        settings: MultitaskSettings,
        loss: str,
        classes: Classes,
        seed: int,
        shrinks: bool,
        tails: Tails | None,
        fill: Fill,
        may_rotate: bool = False,
    ) -> None:
        self.executor, self.data, self.tails = executor, data, tails
        self.n_tasks = len(data.row_ids)
        sources = executor.scatter((tails.clipped(data) if tails else data).blocks)
        statistics = executor.total(
            statistics_of, sources, fill, settings.landmarks if settings.kernel else None, seed
        )
        if not statistics.measurements:
            raise NothingToTrainOn("no examples are left to train on")
        self.n_observed, self.n_seen_tasks = statistics.measurements, statistics.tasks
        self.weight_cap = weight_cap(statistics.weight_histogram)
        self.has_outlying_weights = has_weight_above(statistics.weight_histogram, self.weight_cap)
        self.low, self.high = min(statistics.distinct), max(statistics.distinct)
        self.mass, mean, variance = pooled(statistics.moments)
        self.mean, self.spread = float(mean[0]), float(variance[0] ** 0.5)
        self.classes = checked_classes(statistics.distinct, classes) if loss == "logistic" else None

        fit_intercept = settings.fit_intercept and loss != "choice"
        center = settings.standardize if settings.kernel else fit_intercept
        mapping = FeatureMap.standardising(mean[1:], variance[1:], center, settings.standardize)
        if settings.kernel:
            landmarks = distinct_sample(np.vstack(statistics.sample), settings.landmarks, seed)
            mapping = mapping.with_kernel(settings.kernel, settings.kernel_gamma, landmarks)
        design, n_features = Design(fill, mapping, loss, self.classes, fit_intercept), len(mean) - 1
        self.n_coefficients, self.is_sparse = design.size(n_features), statistics.sparse_blocks > 0
        check_size(self.n_tasks, self.n_coefficients, design)
        if may_rotate and not settings.kernel and self._gains_by_rotation(n_features):
            features = stacked(executor.load(data.blocks)).features
            assert features is not None
            if (span := RowSpan.of(design.mapped(features))).rank:
                design, self.is_sparse = replace(design, span=span), False
        self.design = design
        self.loss, self.has_intercept = design.loss, design.has_intercept
        self.size, self.shrinks = design.size(n_features), shrinks and self.has_intercept
        self.weight_unit = weight_unit(self.mass, self.n_observed)
        if design.contrasts is not None:
            self.mass *= len(design.contrasts)
        self.is_wide = self.size > max(self.n_tasks, FEW_FEATURES)
        self.examples = executor.derive(load_for_fitting, sources, design, self.shrinks, not tails)
        if tails:
            exact = executor.scatter(tails.fitted(data).blocks)
            self.exact = executor.derive(load_examples, exact, design)
        self.feature_energy, self.target_energy = executor.total(sum_squares, self.examples)

    @property
    def has_few_examples(self) -> bool:
        """Whether even the mean task alone could fit much of the noise."""
        is_many = self.n_coefficients > max(self.n_observed / 2, FEW_FEATURES)
        return is_many and not self.design.map.kernel

    def _gains_by_rotation(self, n_features: int) -> bool:
        count = self.n_observed
        is_dearer = self.is_sparse and count**2 > SPARSE_COST * self.n_tasks * n_features
        is_shorter = n_features > max(1.5 * count, FEW_FEATURES)
        return is_shorter and count <= MAX_SPANNING and not is_dearer


def check_size(n_tasks: int, size: int, design: Design) -> None:
    features = f"{size:,} features"
    if design.contrasts is not None:
        features += ", counted for each class but one"
    if size > MAX_FEATURES:
        raise InputError(f"there are {features}, and the limit is {MAX_FEATURES:,}")
    most = min(MAX_SHORT_SIDE, MAX_WIDE_COEFFICIENTS // size)
    if size > MAX_SHORT_SIDE and n_tasks > most:
        raise InputError(f"there are {n_tasks:,} tasks, and the limit is {most:,} with {features}")


def statistics_of(source: BlockSource, fill: Fill, landmarks: int | None, seed: int) -> Statistics:
    block = source.load()
    histogram = weight_histogram(block.weights, len(block.values))
    if not len(block.values):
        return Statistics(0, 0, [], [], [], histogram)
    assert block.features is not None
    c, is_sparse = weights_of(block), isinstance(block.features, csr_array)
    if is_sparse and landmarks:
        raise InputError("a kernel needs dense X; pass X.toarray()")
    features = block.features if is_sparse else fill(block.features)
    distinct = np.unique(block.values)
    sample = [distinct_sample(features, landmarks, seed)] if landmarks else []
    moments = float(c.sum()), *moments_of(block.values, features, c)
    listed = [*distinct[:MAX_CLASSES].tolist(), float(distinct[-1])]
    tasks = int(np.count_nonzero(np.diff(block.indptr)))
    return Statistics(len(c), tasks, [moments], listed, sample, histogram, int(is_sparse))


def moments_of(y: Array, x: Array | csr_array, c: Array) -> tuple[Array, Array]:
    """The means and variances of the columns of [y, x], under the weights c."""
    if not isinstance(x, csr_array):
        columns = np.column_stack([y, x])
        mean = c @ columns / c.sum()
        columns -= mean
        return mean, c @ np.square(columns, out=columns) / c.sum()
    both = hstack([csr_array(y[:, None]), x]).tocsc()
    return column_moments(both.data, both.indices.astype(np.int32), both.indptr.astype(np.int64), c)


def distinct_sample(features: Array, count: int, seed: int) -> Array:
    """The distinct rows with the least hashes, so that the sample does not depend on the blocks."""
    keys = np.random.default_rng(seed).integers(2**63, size=features.shape[1], dtype=np.uint64)
    hashes = scramble((features + 0.0).view(np.uint64) + keys).sum(axis=1)
    return features[np.unique(hashes, return_index=True)[1][:count]]


def checked_classes(distinct: list[float], known: Classes) -> Classes:
    classes = known or tuple(sorted(set(distinct)))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"the logistic loss needs a target with 2 to {MAX_CLASSES} values")
    return classes


def load_for_fitting(
    source: BlockSource, design: Design, shrinks: bool, condenses: bool
) -> Examples:
    return design.examples(source).prepared(shrinks, condenses)


def load_examples(source: BlockSource, design: Design, with_intercept: bool = True) -> Examples:
    return design.examples(source, with_intercept)


def sum_squares(examples: Examples) -> tuple[float, float]:
    """Of the features and of the targets, weighted, without what centring the tasks would take."""
    x = (examples.centred() if examples.has_intercept else examples).x
    return float(examples.c @ row_squares(x)), float(examples.c @ examples.y**2)
