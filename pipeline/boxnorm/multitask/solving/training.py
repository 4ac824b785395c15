"""Training examples, loaded where they are worked on."""

from dataclasses import dataclass

import numpy as np

from boxnorm.data.blocks import BlockSource, Dataset, weights_of
from boxnorm.data.schema import MAX_FEATURES
from boxnorm.data.splits import scramble
from boxnorm.errors import InputError, NothingToTrainOn
from boxnorm.execution import Executor, Summed
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.linalg.moments import pooled
from boxnorm.losses.pointwise import LOSSES, Loss
from boxnorm.losses.tails import Tails
from boxnorm.metrics.weights import weight_cap, weight_histogram
from boxnorm.multitask.solving.examples import Examples
from boxnorm.settings.supervised import MultitaskSettings

Classes = tuple[float, float] | None  # the two values of a target under the logistic loss


@dataclass
class Statistics(Summed):
    """The lists are by block. Moments are of the target, and then the features."""

    measurements: int
    tasks: int  # that have an example
    moments: list[tuple[float, Array, Array]]
    extremes: list[float]  # the least, a middle and the greatest of each block's distinct targets
    sample: list[Array]
    weight_histogram: Array


class TaskTraining:
    """One set of training examples on an executor, with what every fit to them needs.

    `feature_energy` and `target_energy` are weighted sums of squares, of what free intercepts
    leave. Only a training that `shrinks` can put a ridge on the intercepts. With `tails`, all of
    this is of targets whose far-out ones are clipped, but for the `exact` examples.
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
    ) -> None:
        self.executor, self.data, self.loss = executor, data, LOSSES[loss]
        self.n_tasks, self.has_intercept = len(data.row_ids), settings.fit_intercept
        self.shrinks, self.tails = shrinks, tails
        sources = executor.scatter((tails.clipped(data) if tails else data).blocks)
        statistics = executor.total(
            statistics_of, sources, settings.landmarks if settings.kernel else None, seed
        )
        if not statistics.measurements:
            raise NothingToTrainOn("no examples are left to train on")
        self.n_observed, self.n_seen_tasks = statistics.measurements, statistics.tasks
        self.weight_cap = weight_cap(statistics.weight_histogram)
        self.low, self.high = min(statistics.extremes), max(statistics.extremes)
        self.mass, mean, variance = pooled(statistics.moments)
        self.mean, self.spread = float(mean[0]), float(variance[0] ** 0.5)
        self.classes = (classes or (self.low, self.high)) if self.loss.classifies else None
        if self.classes and len({*statistics.extremes, *self.classes}) != 2:
            raise InputError("the logistic loss needs a target with two values")

        center = settings.standardize if settings.kernel else settings.fit_intercept
        self.map = FeatureMap.standardising(mean[1:], variance[1:], center, settings.standardize)
        if settings.kernel:
            landmarks = distinct_sample(np.vstack(statistics.sample), settings.landmarks, seed)
            self.map = self.map.with_kernel(settings.kernel, settings.kernel_gamma, landmarks)
        self.size = self.map(mean[None, 1:]).shape[1]
        if self.size > MAX_FEATURES:
            raise InputError(f"there are {self.size:,} features, and the limit is {MAX_FEATURES:,}")
        reading = self.map, self.loss, self.classes, self.has_intercept
        self.examples = executor.derive(load_for_fitting, sources, *reading, shrinks, not tails)
        if tails:
            exact = executor.scatter(tails.fitted(data).blocks)
            self.exact = executor.derive(load_examples, exact, *reading)
        self.feature_energy, self.target_energy = executor.total(sum_squares, self.examples)


def statistics_of(source: BlockSource, landmarks: int | None, seed: int) -> Statistics:
    block = source.load()
    histogram = weight_histogram(block.weights, len(block.values))
    if not len(block.values):
        return Statistics(0, 0, [], [], [], histogram)
    assert block.features is not None
    c, columns = weights_of(block), np.column_stack([block.values, block.features])
    mean = c @ columns / c.sum()
    columns -= mean
    distinct = np.unique(block.values)
    sample = [distinct_sample(block.features, landmarks, seed)] if landmarks else []
    moments = float(c.sum()), mean, c @ np.square(columns, out=columns) / c.sum()
    extremes = distinct[[0, len(distinct) // 2, -1]].tolist()
    return Statistics(
        len(c), int(np.count_nonzero(np.diff(block.indptr))), [moments], extremes, sample, histogram
    )


def distinct_sample(features: Array, count: int, seed: int) -> Array:
    """The distinct rows with the least hashes, so that the sample does not depend on the blocks."""
    keys = np.random.default_rng(seed).integers(2**63, size=features.shape[1], dtype=np.uint64)
    hashes = scramble((features + 0.0).view(np.uint64) + keys).sum(axis=1)
    return features[np.unique(hashes, return_index=True)[1][:count]]


def targets(values: Array, classes: Classes) -> Array:
    if classes and not np.isin(values, classes).all():
        raise InputError(f"the target has values other than {classes[0]:g} and {classes[1]:g}")
    return (values == classes[1]).astype(np.float64) if classes else values


def load_examples(
    source: BlockSource, mapping: FeatureMap, loss: Loss, classes: Classes, intercept: bool
) -> Examples:
    block = source.load()
    assert block.features is not None
    return Examples.of(
        block.indptr,
        mapping(block.features),
        targets(block.values, classes),
        weights_of(block),
        loss,
        intercept,
    )


def load_for_fitting(
    source: BlockSource,
    mapping: FeatureMap,
    loss: Loss,
    classes: Classes,
    intercept: bool,
    shrinks: bool,
    condenses: bool,
) -> Examples:
    return load_examples(source, mapping, loss, classes, intercept).prepared(shrinks, condenses)


def sum_squares(examples: Examples) -> tuple[float, float]:
    """Of the features and of the targets, weighted, without what centring the tasks would take."""
    x = (examples.centred() if examples.has_intercept else examples).x
    return float(examples.c @ np.einsum("ij,ij->i", x, x)), float(examples.c @ examples.y**2)
