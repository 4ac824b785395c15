"""What the tracked runs say: a table in the papers' form, with standard errors."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev
from typing import Any

from boxnorm.errors import InputError
from boxnorm.settings.recipe import RANKING
from boxnorm.tracking.runs import Run
from boxnorm.tracking.tracker import Tracker

MAX_FITS = 20  # single fits in a report
SHOWN_SETTINGS = ("rank", "k", "a", "lam")


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float | None

    @classmethod
    def of(cls, values: list[float]) -> "Estimate | None":
        if not values:
            return None
        return cls(fmean(values), stdev(values) / len(values) ** 0.5 if len(values) > 1 else None)


@dataclass(frozen=True)
class ModelResult:
    """One model. `difference` is from the study's first model, split by split.

    rank, lam, k and a are those of one fit, whose rank is the median. `seconds` is a median, and
    the counts of test values are totals. `run_id` is the run that the plots show.
    `ranking` has the figures of its lists of length `top`, and `popular` those of the lists of the
    most popular columns.
    """

    model: str
    splits: int
    error: Estimate | None
    difference: Estimate | None
    published: float | None
    rank: float | None
    lam: float | None
    k: float | None
    a: float | None
    seconds: float | None
    unconverged: int
    run_id: str | None
    n_test: int = 0
    n_test_unknown: int = 0  # those with an id that has no training data
    top: int | None = None
    ranking: dict[str, Estimate] = field(default_factory=dict)
    popular: dict[str, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """A sweep, or the single fits. `error` names the test error."""

    name: str
    error: str
    lines: list[ModelResult]
    run_id: str | None
    finished: bool = True
    is_sweep: bool = True

    def best_of(self, lines: list[ModelResult]) -> ModelResult:
        sign = -1 if self.error in RANKING else 1
        return min(lines, key=lambda line: sign * line.error.mean if line.error else 0)

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Study":
        """From `asdict`."""

        def line(own: dict[str, Any]) -> ModelResult:
            error, difference = (own[n] and Estimate(**own[n]) for n in ("error", "difference"))
            figures: Any = {
                group: {name: Estimate(**value) for name, value in own.get(group, {}).items()}
                for group in ("ranking", "popular")
            }
            return replace(ModelResult(**own), error=error, difference=difference, **figures)

        return replace(cls(**stored), lines=list(map(line, stored["lines"])))


def find_studies(tracker: Tracker, names: list[str]) -> list[Study]:
    """The named sweeps, by name or run id. With none named: each name's latest, and single fits."""
    parents = tracker.runs(kind="sweep")
    latest = {run.name: run for run in reversed(parents)}
    known = latest | {str(run.id): run for run in parents}
    for name in names:
        if name not in known:
            raise InputError(f"there is no sweep {name!r}; tracked: {', '.join(latest) or 'none'}")
    chosen = [known[name] for name in names or latest]
    studies = [sweep_study(parent, finished(tracker.runs(parent.id))) for parent in chosen]
    if not names:
        fits = finished(tracker.runs(kind="fit"))[:MAX_FITS]
        clicks = [run for run in fits if run.params.get("implicit") == "True"]
        choices = [run for run in fits if run.params.get("loss") == "choice"]
        others = [run for run in fits if run not in clicks and run not in choices]
        studies.append(single_fits("single fits", others, "rmse"))
        studies.append(single_fits("single fits to clicks", clicks, "ndcg"))
        studies.append(single_fits("single fits to choices", choices, "log_loss"))
    return [study for study in studies if study.lines]


def single_fits(name: str, fits: list[Run], error: str) -> Study:
    uses = Counter(run.name for run in fits)
    labels = (r.name if uses[r.name] == 1 else f"{r.name} ({str(r.id)[:6]})" for r in fits)
    lines = [
        model_result(label, {"": run}, {}, error, None)
        for label, run in zip(labels, fits, strict=True)
    ]
    return Study(name, error, lines, None, is_sweep=False)


def sweep_study(parent: Run, fits: list[Run]) -> Study:
    by_model: dict[str, dict[str, Run]] = {}
    for run in sorted(fits, key=fit_key):
        by_model.setdefault(run.tags["model"], {})[run.tags["split"]] = run
    published = json.loads(parent.tags.get("models", "{}"))
    labels = [label for label in published if label in by_model]
    error = parent.tags.get("error", "rmse")
    lines = [
        model_result(
            label, by_model[label], by_model[labels[0]] if n else {}, error, published[label]
        )
        for n, label in enumerate(labels)
    ]
    return Study(parent.name, error, lines, parent.id, parent.status == "FINISHED")


def fit_key(run: Run) -> tuple[str, str]:
    return run.tags["model"], run.tags["split"]


def model_result(
    label: str, runs: dict[str, Run], baseline: dict[str, Run], error: str, published: float | None
) -> ModelResult:
    """Both dictionaries hold a run for each split."""

    def errors(of: dict[str, Run]) -> dict[str, float]:
        key = f"test_{error}"
        return {split: run.latest[key] for split, run in of.items() if key in run.metrics}

    def total(name: str) -> int:
        return sum(int(fact(run, name) or 0) for run in runs.values())

    def figures(prefix: str) -> dict[str, Estimate]:
        return {name: found for name in RANKING if (found := estimate(in_order, prefix + name))}

    in_order = sorted(runs.values(), key=lambda run: [fact(run, n) or 0 for n in SHOWN_SETTINGS])
    typical = in_order[(len(in_order) - 1) // 2]
    seconds = [value for run in in_order if (value := fact(run, "seconds")) is not None]
    own, other = errors(runs), errors(baseline)
    return ModelResult(
        label,
        len(runs),
        estimate(in_order, f"test_{error}"),
        Estimate.of([own[split] - other[split] for split in own if split in other]),
        published,
        **{name: fact(typical, name) for name in SHOWN_SETTINGS},
        seconds=median(seconds) if seconds else None,
        unconverged=sum(run.params.get("converged") != "True" for run in runs.values()),
        run_id=runs[min(runs)].id,
        n_test=total("n_test"),
        n_test_unknown=total("n_test_unknown"),
        top=int(fact(typical, "top") or 0) or None,
        ranking=figures("test_"),
        popular=figures("test_popularity_"),
    )


def estimate(runs: list[Run], metric: str) -> Estimate | None:
    """Over the runs. A single one may have a standard error of its own, over its test rows."""
    measured = [run.latest for run in runs if metric in run.metrics]
    if len(measured) == 1:
        return Estimate(measured[0][metric], measured[0].get(f"{metric}_se"))
    return Estimate.of([latest[metric] for latest in measured])


def fact(run: Run, name: str) -> float | None:
    value = (run.params | run.latest).get(name, "None")
    return None if value == "None" else float(value)


def finished(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.status == "FINISHED"]
