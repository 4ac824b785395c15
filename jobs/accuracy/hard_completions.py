"""Hard completion problems, with simple baselines and a dense check of the certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from boxnorm import MatrixCompletion
from jobs.accuracy.dense_completion import dense_certificate

Cells = tuple[np.ndarray, np.ndarray, np.ndarray]  # pairs, values, weights


@dataclass(frozen=True)
class Family:
    """A signal of this rank and of spread 1, plus noise of spread 1 / snr, plus offsets."""

    shape: tuple[int, int] = (120, 80)
    density: float = 0.35
    rank: int = 3
    snr: float = 10.0
    offsets: tuple[float, float] = (0.0, 0.0)  # the spread of the rows' and of the columns'
    mean: float = 0.0
    unit: float = 1.0
    scales: tuple[float, float] = (
        1.0,
        1.0,
    )  # the ratio of the largest row's, or column's, to the least
    scaled_noise: bool = True
    positive: bool = False  # whether the factors are
    decay: float = 1.0  # from each component's size to the next one's
    skew: float = 0.0  # the n-th id has n^-skew times the cells of the first
    weights: str = "even"
    unseen: float = 0.0  # the share of each side's ids that have test cells alone

    def draw(self, seed: int) -> tuple[Cells, Cells]:
        rng, shape = np.random.default_rng(seed), self.shape
        sizes = self.decay ** np.arange(self.rank)
        left, right = (rng.standard_normal((size, self.rank)) for size in shape)
        if self.positive:
            left, right = np.exp(left), np.exp(right / 3)
        signal = (left * sizes) @ right.T / (np.linalg.norm(sizes) or 1.0)
        weights = np.ones(shape)
        if self.weights in ("precisions", "arbitrary"):
            weights = rng.lognormal(0, 2, shape)
        noise = rng.standard_normal(shape) / self.snr
        if self.weights == "precisions":
            noise /= np.sqrt(weights)
        scale = np.outer(
            *(
                rng.permutation(np.geomspace(1, top, n))
                for top, n in zip(self.scales, shape, strict=True)
            )
        )
        matrix = scale * signal + (scale * noise if self.scaled_noise else noise)
        matrix += self.offsets[0] * rng.standard_normal((shape[0], 1))
        matrix += self.offsets[1] * rng.standard_normal(shape[1])
        odds = np.outer(*(rng.permutation(np.arange(1, n + 1.0)) ** -self.skew for n in shape))
        seen = rng.random(shape) < self.density * odds / odds.mean()
        is_new = np.logical_or.outer(*(rng.random(size) < self.unseen for size in shape))
        trains = seen & ~is_new & (rng.random(shape) < 0.8)
        tests = seen & ~trains if self.skew else ~trains
        if not self.unseen:
            tests &= np.outer(trains.any(axis=1), trains.any(axis=0))
        if self.weights == "one heavy":
            weights[*rng.permutation(np.argwhere(trains))[0]] = 1e6
        matrix = self.unit * (matrix + self.mean)
        train, test = ((np.argwhere(part), matrix[part], weights[part]) for part in (trains, tests))
        return train, test


def ridge_rows(
    ids: np.ndarray, design: np.ndarray, y: np.ndarray, c: np.ndarray, size: int, ridge: np.ndarray
) -> np.ndarray:
    """A ridge regression for each id, on its own cells."""
    width = design.shape[1]
    terms = c[:, None, None] * design[:, :, None] * np.column_stack([design, y])[:, None]
    sums = np.column_stack([np.bincount(ids, term, size) for term in terms.reshape(len(y), -1).T])
    sums = sums.reshape(size, width, width + 1)
    return np.linalg.solve(sums[..., :width] + np.diag(ridge), sums[..., width:])[..., 0]


def factorisation(
    train: Cells, shape: tuple[int, int], rank: int, ridge: float, offset_ridge: float
) -> np.ndarray:
    """Row and column offsets, and then alternating ridge regressions on the rest."""
    pairs, y, c = train
    c, mean, ones = c / np.median(c), y.mean(), np.ones((len(y), 1))
    offsets = [np.zeros(size) for size in shape]
    for _ in range(15):
        for own in (0, 1):
            rest = y - mean - offsets[1 - own][pairs[:, 1 - own]]
            offsets[own] = ridge_rows(
                pairs[:, own], ones, rest, c, shape[own], np.array([offset_ridge])
            )[:, 0]
    centred = mean + offsets[0][:, None] + offsets[1]
    if not rank:
        return centred
    rest = y - centred[*pairs.T]
    spread, dense = rest.std() or 1.0, np.zeros(shape)
    dense[*pairs.T] = rest / spread
    factors = [np.zeros(0), np.linalg.svd(dense, full_matrices=False)[2][:rank].T * shape[1] ** 0.5]
    for _ in range(15):
        for own in (0, 1):
            design = factors[1 - own][pairs[:, 1 - own]]
            penalty = np.full(design.shape[1], ridge)
            factors[own] = ridge_rows(pairs[:, own], design, rest / spread, c, shape[own], penalty)
    return centred + spread * factors[0] @ factors[1].T


def error(matrix: np.ndarray, cells: Cells) -> float:
    pairs, y, c = cells
    return float(np.average((matrix[*pairs.T] - y) ** 2, weights=np.minimum(c, 1e3)) ** 0.5)


def baselines(family: Family, train: Cells, test: Cells) -> dict[str, float]:
    """The factorisation is told the rank. Ridges are chosen on a fifth of the training cells."""
    held = np.random.default_rng(0).random(len(train[1])) < 0.2
    inner, validation = (tuple(array[part] for array in train) for part in (~held, held))

    def best(options: list[tuple[int, float, float]]) -> tuple[int, float, float]:
        return min(
            options, key=lambda one: error(factorisation(inner, family.shape, *one), validation)
        )

    offsets = best([(0, 0.0, ridge) for ridge in (1e-9, 1.0, 10.0, 1e3)])
    ranks = {max(family.rank, 1), family.rank + 2}  # centring may add two to it
    low_rank = best(
        [
            (rank, ridge, offsets[2])
            for rank in ranks
            for ridge in (0.003, 0.03, 0.3, 1.0, 3.0, 10.0)
        ]
    )
    return {
        "mean": error(np.full(family.shape, train[1].mean()), test),
        "offsets": error(factorisation(train, family.shape, *offsets), test),
        "ridge factorisation": error(factorisation(train, family.shape, *low_rank), test),
    }


def run(family: Family, seed: int) -> tuple[dict[str, float], bool | None]:
    """The errors, and whether what the fit claims holds. One that did not converge has None."""
    train, test = family.draw(seed)
    model = MatrixCompletion(n_jobs=1).fit(*train)
    matrix = model.predict(np.indices(family.shape).reshape(2, -1).T).reshape(family.shape)
    holds = True if model.converged_ else None
    if model.gap_ is not None:
        objective, gap = dense_certificate(model, *train)
        holds = abs(objective / model.objective_ - 1) <= 1e-4 and gap <= model.gap_ + 1e-4
    return {"boxnorm": error(matrix, test), **baselines(family, train, test)}, holds


COMPLETIONS = {
    **{f"signal-to-noise {snr:g}": Family(snr=snr) for snr in (0.3, 1, 3, 10, 100, 1000)},
    "noise alone": Family(rank=0),
    "rank 1": Family(rank=1),
    "positive factors": Family(rank=1, positive=True),
    "positive factors, few cells": Family(shape=(400, 30), density=0.15, rank=1, positive=True),
    "rank 8": Family(rank=8, density=0.6),
    "a falling spectrum": Family(rank=6, decay=0.4, snr=100, density=0.5),
    **{f"row offsets {size:g}": Family(offsets=(size, 0)) for size in (1, 10, 1e4)},
    **{f"column offsets {size:g}": Family(offsets=(0, size)) for size in (3, 1e4)},
    "both offsets 1e4": Family(offsets=(1e4, 1e4)),
    "both offsets 1e4, noisy": Family(offsets=(1e4, 1e4), snr=0.5),
    "both offsets 100, clean": Family(offsets=(100, 100), snr=1000),
    "offsets and noise alone": Family(rank=0, offsets=(100, 1)),
    "a mean of 1e4, in units of 1e-4": Family(mean=1e4, unit=1e-4),
    "column scales to 30": Family(scales=(1, 30)),
    "column scales to 1e4": Family(scales=(1, 1e4)),
    "row scales to 1e4": Family(scales=(1e4, 1)),
    "both scales to 100": Family(scales=(100, 100)),
    "signal scales to 1e4, even noise": Family(scales=(1, 1e4), scaled_noise=False),
    "column scales and offsets": Family(scales=(1, 1e3), offsets=(0, 1e4)),
    "one weight of 1e6": Family(weights="one heavy"),
    "weights as precisions": Family(weights="precisions", snr=3),
    "arbitrary weights": Family(weights="arbitrary", snr=3),
    "uneven counts": Family(shape=(300, 200), density=0.1, skew=0.7, snr=3),
    "uneven counts and offsets": Family(
        shape=(300, 200), density=0.1, skew=0.7, snr=3, offsets=(100, 0)
    ),
    "few cells": Family(shape=(200, 150), density=0.06, rank=2),
    "8 x 6": Family(shape=(8, 6), density=1, rank=1, snr=3),
    "20 x 15": Family(shape=(20, 15), density=0.8, rank=2),
    "600 x 6": Family(shape=(600, 6), density=0.9, rank=2),
    "8 x 500, with offsets": Family(shape=(8, 500), density=0.9, rank=2, offsets=(100, 0)),
    "400 x 2": Family(shape=(400, 2), density=1, rank=1),
    "unseen ids": Family(unseen=0.15),
    "unseen ids and offsets": Family(unseen=0.15, offsets=(10, 3), mean=50),
}
FAMILIES: dict[str, Callable[[int], tuple[dict[str, float], bool]]] = {
    f"completion: {name}": partial(run, family) for name, family in COMPLETIONS.items()
}
