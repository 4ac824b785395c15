"""The data and the split in words: what a run records of them, and what a report says."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from boxnorm.errors import without_secrets
from boxnorm.plurals import counted
from boxnorm.settings.recipe import Simulation
from boxnorm.settings.splits import HELD_OUT
from boxnorm.tracking.runs import Run

NOT_RECORDED = "name not recorded"  # by 0.2.0, or for data that came from Python
TRAINING = {  # by the split's word; {share} is a share or a count
    "cell": "{share} of the {unit}s train, drawn at random",
    "row": "{share} of each {row}'s {unit}s train, drawn at random",
    "position": "the first {share} of each {row}'s {unit}s train",
    "time": "the earliest {share} of the {unit}s train",
    "latest": "the earliest {share} of each {row}'s {unit}s train",
    "new-rows": "{share} of the {row}s train, and the others are new in the test",
    "new-cols": "{share} of the columns train, and the others are new in the test",
    "folds": "{folds} folds, drawn at random, each the test in turn",
}


def source_name(source: Any) -> str:
    """The file's name without its folder, which may hold a login or a person's name."""
    first, *others = source if isinstance(source, list) else [source]
    name = PurePath(without_secrets(str(first))).name or str(first)
    return f"{name} and {counted(len(others), 'other')}" if others else name


def simulation_name(shape: Simulation) -> str:
    parts = f"rank {shape.rank}" if shape.kind == "low-rank" else counted(shape.rank, "cluster")
    return f"a simulation with {parts} and noise {shape.noise:g}"


def words_of(fit: Run) -> dict[str, str]:
    """What to call a row and a tested measurement."""
    if fit.params.get("implicit") == "True":
        return {"row": "row", "unit": "event"}
    if "pattern" in fit.params or "kernel" not in fit.params:
        return {"row": "row", "unit": "value"}
    return {"row": "task", "unit": "choice set" if fit.params["loss"] == "choice" else "example"}


def describe_data(named: Run, fit: Run) -> str:
    """Of a sweep, the parent run is `named`. The sizes are those of the `fit`."""
    name, words = named.tags.get("data", NOT_RECORDED), words_of(fit)
    if "n_rows" not in fit.params:
        return name
    rows, cols = int(fit.params["n_rows"]), int(fit.params["n_cols"])
    if words["row"] == "task":
        return f"{name}; {counted(rows, 'task')} with {counted(cols, 'feature')}"
    return f"{name}; {counted(rows, 'row')} by {counted(cols, 'column')}"


def describe_counts(fit: Run) -> str:
    unit, trained = words_of(fit)["unit"], int(fit.params["n_observed"])
    tested = counted(int(fit.params.get("n_test", 0)), "cell" if unit == "event" else unit)
    lines = counted(trained, "alternative" if unit == "choice set" else unit)
    return f"trains on {lines} and tests on {tested}"


def describe_split(sweep: Mapping[str, str], fit: Run, n_splits: int) -> str:
    """From the parameters of a sweep's run, and one fit to its first split."""
    train = float(sweep["split.train"])
    share = f"{100 * train:g}%" if train < 1 else f"{train:g}"
    rule = TRAINING[sweep["split.by"]].format(
        share=share, folds=sweep.get("split.folds"), **words_of(fit)
    )
    which = "it" if n_splits == 1 else "the first"
    splits = f"{counted(n_splits, 'split')}, seed {sweep['seed']}"
    return f"{rule}; {splits}; {which} {describe_counts(fit)}"


def describe_test(fit: Run) -> str | None:
    """Of a single fit. None if it was not tested."""
    if not (count := int(fit.params.get("n_test", 0))):
        return None
    unit = words_of(fit)["unit"]
    parts = [fit.tags.get("test"), counted(count, "cell" if unit == "event" else unit)]
    if "holdout_kept" in fit.params and (by := fit.params.get("split_by")) in HELD_OUT:
        is_of_sets = by == "cell" and fit.params.get("loss") == "choice"
        parts[0] = f"{parts[0] or 'a holdout'} by {'choice set' if is_of_sets else by}"
    return "; ".join(filter(None, parts))
