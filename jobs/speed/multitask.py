"""School beside the papers' method, and the time and memory of many tasks.

    python -m jobs.speed.multitask

The peer is accelerated proximal gradient with a full SVD, as in the papers and in MALSAR. It is in
NumPy, with each task's X'X worked out once and with restarts. Both have one thread and the
validated lam. Ours is a whole `fit` at the default `tol`, and the peer runs until it reaches that
objective. The claim is for standardised features, our default. The published ones are badly
conditioned, which slows the peer far more than us.
"""

import sys
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from boxnorm import MultitaskRegressor, local_cluster
from jobs.harness import describe_machine, judge, school, timed

PLAIN = {
    "norm": "trace",
    "center": False,
    "fit_intercept": False,
    "standardize": False,
    "n_jobs": 1,
}


def proximal_gradient(
    x: np.ndarray, y: np.ndarray, task: np.ndarray, lam: float, goal: float
) -> int:
    """The number of steps to reach the goal."""
    groups = [(x[task == t], y[task == t]) for t in np.unique(task)]
    grams, pulls = np.array([a.T @ a for a, _ in groups]), np.array([a.T @ b for a, b in groups])
    step = 1 / np.linalg.eigvalsh(grams).max()
    w = before = product = product_before = np.zeros_like(pulls)
    age, last = 0, np.inf
    for steps in count(1):
        momentum = age / (age + 3)
        ahead = w + momentum * (w - before)
        gradient = product + momentum * (product - product_before) - pulls
        left, values, right = np.linalg.svd(ahead - step * gradient, full_matrices=False)
        values = np.maximum(values - step * lam, 0)
        before, w = w, (left * values) @ right
        product_before, product = product, (grams @ w[:, :, None])[:, :, 0]
        objective = y @ y / 2 + np.vdot(w, product / 2 - pulls) + lam * values.sum()
        if objective <= goal:
            return steps
        age, last = age + 1 if objective < last else 0, objective
    raise AssertionError


def race(name: str, x: np.ndarray, y: np.ndarray, task: np.ndarray, lam: float) -> float:
    model = MultitaskRegressor(**PLAIN, lam=lam).fit(x, y, task)
    with threadpool_limits(1):
        turns = [
            (
                *timed(proximal_gradient, x, y, task, lam, model.objective_),
                timed(model.fit, x, y, task)[0],
            )
            for _ in range(5)
        ]
    theirs, steps, seconds = map(median, zip(*turns, strict=True))
    print(
        f"{name:13} lam {lam:6.0f}: theirs {theirs:.3f} s ({steps} steps), "
        f"ours {seconds:.3f} s ({model.rounds_} rounds), ratio {theirs / seconds:.1f}"
    )
    return theirs / seconds


def peak_gigabytes() -> float:
    """Of this process, on Linux. `getrusage` would count its parent's memory too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def many_tasks(n_tasks: int) -> tuple[float, float]:
    """Seconds, and the workers' added peak memory, for 50 features and 20 examples a task."""
    rng = np.random.default_rng(0)
    coefficients = 1 + rng.standard_normal((n_tasks, 5)) @ rng.standard_normal((5, 50)) / 5
    task, x = np.repeat(np.arange(n_tasks), 20), rng.standard_normal((20 * n_tasks, 50))
    y = np.einsum(
        "tij,tj->ti", x.reshape(n_tasks, 20, 50), coefficients
    ).ravel() + rng.standard_normal(len(x))
    with local_cluster(2) as client:
        model = MultitaskRegressor(norm="k-support", lam=0.8, k=5, client=client)
        model.fit(x[:100_000:10], y[:100_000:10], task[:100_000:10])  # loads the compiled loops
        idle = sum(client.run(peak_gigabytes).values())
        seconds, _ = timed(model.fit, x, y, task)
        memory = sum(client.run(peak_gigabytes).values()) - idle
    print(
        f"{n_tasks:,} tasks: {seconds:.1f} s, {memory:.2f} GB, "
        f"rank {model.rank_}, {model.rounds_} rounds, gap {model.gap_:.0e}"
    )
    return seconds, memory


def main() -> bool:
    describe_machine()
    x, y, task = school()
    raw, scaled = (
        np.column_stack([features, np.ones(len(y))]) for features in (x, (x - x.mean(0)) / x.std(0))
    )
    chosen = [MultitaskRegressor(**PLAIN).fit(features, y, task).lam_ for features in (raw, scaled)]
    published = race("as published", raw, y, task, chosen[0])
    standardised = race("standardised", scaled, y, task, chosen[1])
    claim = (
        f"On School with standardised features, a certified trace-norm fit is {standardised:.1f} "
        "times as fast as accelerated proximal gradient with a full SVD."
    )
    target = f"faster, and 20 times on the published features, where it is {published:.0f}"
    met = judge(claim, standardised >= 1 and published >= 20, target)
    (time, memory), (more_time, more_memory) = many_tasks(10_000), many_tasks(100_000)
    claim = (
        "On two workers, a k-support fit with 50 features and 20 examples a task takes "
        f"{time:.1f} s and {memory:.1f} GB for 10,000 tasks, and {more_time:.0f} s and "
        f"{more_memory:.1f} GB for 100,000."
    )
    growth = max(more_time / time, more_memory / memory)
    return judge(claim, growth <= 10, "at most ten times the time and the memory") and met


if __name__ == "__main__":
    sys.exit(not main())
