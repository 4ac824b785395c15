"""What the tracked runs say: a table in the papers' form, with standard errors."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev
from typing import Any

from boxnorm.errors import InputError
from boxnorm.experiments.descriptions import describe_data, describe_split, describe_test
from boxnorm.settings.recipe import RANKING
from boxnorm.tracking.runs import Run
from boxnorm.tracking.tracker import Tracker

MAX_FITS = 20  # single fits in a report
SHOWN_SETTINGS = ("rank", "k", "a", "lam")
SINGLE_FITS = {"": "rmse", "to clicks": "ndcg", "to classes": "log_loss", "to choices": "log_loss"}
POPULAR = "most popular"
GUESSES = {"logistic": "class shares", "choice": "chance"}  # by loss; otherwise the training mean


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

    `baseline` is the error of the study's best baseline, on the same test values. A classifier has
    an `error_rate`, whichever error the study goes by. A single fit has its `data` and `tested_on`
    in words. `has_gap` is false for a fit that has no duality gap, being not convex.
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
    baseline: float | None = None
    error_rate: float | None = None
    error_rate_se: float | None = None
    data: str | None = None
    tested_on: str | None = None
    has_gap: bool = True


@dataclass(frozen=True)
class Study:
    """A sweep, or the single fits. `error` names the test error.

    A sweep has its `data` and `split` in words, and `baselines`, tested on the same splits.
    `baseline` names the one whose error each line holds.
    """

    name: str
    error: str
    lines: list[ModelResult]
    run_id: str | None
    finished: bool = True
    is_sweep: bool = True
    data: str | None = None
    split: str | None = None
    baselines: list[ModelResult] = field(default_factory=list)
    baseline: str | None = None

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

        lines, baselines = (list(map(line, stored.get(n, []))) for n in ("lines", "baselines"))
        return replace(cls(**stored), lines=lines, baselines=baselines)


def find_studies(tracker: Tracker, names: list[str]) -> list[Study]:
    """The named sweeps and single fits. With none named: each sweep's latest, and the last fits.

    A sweep goes by its name or its run id, and a fit by its run id.
    """
    parents, fits = tracker.runs(kind="sweep"), finished(tracker.runs(kind="fit"))
    latest = {run.name: run for run in reversed(parents)}
    known = latest | {str(run.id): run for run in parents}
    fits = [run for run in fits if run.id in names] if names else fits[:MAX_FITS]
    for name in names:
        if name not in known and all(run.id != name for run in fits):
            raise InputError(
                f"there is no sweep {name!r}, nor a fit with that run id; "
                f"tracked sweeps: {', '.join(latest) or 'none'}"
            )
    chosen = [known[name] for name in names or latest if name in known]
    studies = [sweep_study(parent, finished(tracker.runs(parent.id))) for parent in chosen]
    for kind, error in SINGLE_FITS.items():
        if own := [run for run in fits if kind_of(run) == kind]:
            studies.append(single_fits(f"single fits {kind}".strip(), own, error))
    return [study for study in studies if study.lines]


def kind_of(fit: Run) -> str:
    """Its key in `SINGLE_FITS`."""
    if fit.params.get("implicit") == "True":
        return "to clicks"
    return {"logistic": "to classes", "choice": "to choices"}.get(fit.params.get("loss", ""), "")


def baselines_of(fit: Run, error: str) -> dict[str, str]:
    """The names of the baselines that such a fit may have, the simplest first, and the prefixes
    of their metrics."""
    if error in RANKING:
        return {POPULAR: "test_popularity_"}
    return {
        GUESSES.get(fit.params.get("loss", ""), "training mean"): "test_baseline_",
        "offsets alone": "test_offsets_",
        "one pooled model": "test_pooled_",
    }


def single_fits(name: str, fits: list[Run], error: str) -> Study:
    uses, lines = Counter(run.name for run in fits), []
    baseline, prefix = next(iter(baselines_of(fits[0], error).items()))
    for run in fits:
        label = run.name if uses[run.name] == 1 else f"{run.name} ({str(run.id)[:6]})"
        line = model_result(label, {"": run}, {}, error, None)
        data, tested_on = describe_data(run, run), describe_test(run)
        figure = run.latest.get(prefix + error)
        lines.append(replace(line, baseline=figure, data=data, tested_on=tested_on))
    return Study(name, error, lines, None, is_sweep=False, baseline=baseline)


def sweep_study(parent: Run, fits: list[Run]) -> Study:
    by_model: dict[str, dict[str, Run]] = {}
    for run in sorted(fits, key=fit_key):
        by_model.setdefault(run.tags["model"], {})[run.tags["split"]] = run
    published = json.loads(parent.tags.get("models", "{}"))
    labels = [label for label in published if label in by_model]
    error = parent.tags.get("error", "rmse")
    study = Study(parent.name, error, [], parent.id, parent.status == "FINISHED")
    if not labels:
        return study
    first = by_model[labels[0]]
    lines = [
        model_result(label, by_model[label], first if n else {}, error, published[label])
        for n, label in enumerate(labels)
    ]
    sample, n_splits = first[min(first)], len({run.tags["split"] for run in fits})
    found = (baseline_result(*own, first, error) for own in baselines_of(sample, error).items())
    if baselines := [line for line in found if line.error]:
        best = study.best_of(baselines)
        lines = [replace(line, baseline=best.error.mean if best.error else None) for line in lines]
        study = replace(study, baselines=baselines, baseline=best.model)
    data, split = describe_data(parent, sample), describe_split(parent.params, sample, n_splits)
    return replace(study, lines=lines, data=data, split=split)


def baseline_result(label: str, prefix: str, first: dict[str, Run], error: str) -> ModelResult:
    """The runs of the `first` model hold its figures, in the metrics that start with `prefix`."""

    def figures(run: Run) -> Run:
        own = {
            name.replace(prefix, "test_"): run.metrics[name]
            for name in run.metrics
            if name.startswith(prefix)
        }
        return Run(label, {}, params={"converged": "True"}, metrics=own)

    runs = {split: figures(run) for split, run in first.items()}
    line = model_result(label, runs, first, error, None)
    return replace(line, splits=sum(bool(run.metrics) for run in runs.values()))


def fit_key(run: Run) -> tuple[str, str]:
    return run.tags["model"], run.tags["split"]


def model_result(
    label: str, runs: dict[str, Run], first: dict[str, Run], error: str, published: float | None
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
    settings: Any = {name: fact(typical, name) for name in SHOWN_SETTINGS}
    own, other = errors(runs), errors(first)
    error_rate, shown = estimate(in_order, "test_error_rate"), runs[min(runs)]
    return ModelResult(
        label,
        len(runs),
        estimate(in_order, f"test_{error}"),
        Estimate.of([own[split] - other[split] for split in own if split in other]),
        published,
        **settings,
        seconds=median(seconds) if seconds else None,
        unconverged=sum(run.params.get("converged") != "True" for run in runs.values()),
        run_id=shown.id,
        n_test=total("n_test"),
        n_test_unknown=total("n_test_unknown"),
        top=int(fact(typical, "top") or 0) or None,
        ranking=figures("test_"),
        popular=figures("test_popularity_"),
        error_rate=error_rate.mean if error_rate else None,
        error_rate_se=error_rate.standard_error if error_rate else None,
        has_gap=shown.params.get("loss") != "choice" or shown.params.get("certified") == "True",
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
