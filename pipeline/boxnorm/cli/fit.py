"""`boxnorm fit`."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from boxnorm.cli.common import aligned, client_for, show, sizes
from boxnorm.cli.grammar.flags import fit_settings_from, settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.data.archive import check_replaceable
from boxnorm.data.features import Features
from boxnorm.data.sources import holds_tasks, open_source, read_sources
from boxnorm.models.fit import Listener
from boxnorm.models.fitting import Inputs
from boxnorm.models.kinds import fitting
from boxnorm.models.storage import save_fit
from boxnorm.settings import Layout
from boxnorm.workflows.runs import Run

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
    layout = settings_from(args, Layout)
    settings = fit_settings_from(args, holds_tasks(args.data, layout))
    if args.out:
        check_replaceable(args.out, "model")
    with status("reading") as progress:
        data = open_source(args.data, layout)
        inputs = Inputs(
            data,
            Features.of(args.row_features, "row_features") if args.row_features else None,
            Features.of(args.col_features, "col_features") if args.col_features else None,
            read_sources([args.test], layout, data.schema) if args.test else args.holdout,
        )
        name = f"{settings.norm} on {Path(args.data).name}"
        tracked = None if args.no_tracking else Run.of_fit(name, args.experiment)
        listeners: list[Listener] = [progress, *([tracked] if tracked else []), OnceStarted(notes)]
        progress.say("starting")
        with client_for(args.workers, args.scheduler) as settings.client:
            fit = fitting(settings, inputs).run(listeners)
        if args.out:
            progress.say(f"writing {args.out}")
            save_fit(fit, args.out)
    if shortfall := fit.shortfall():
        log.warning(shortfall)
    result = fit.summary() | {"run_id": tracked and tracked.id, "model": args.out}
    show(args, result, describe(result))


class OnceStarted(Listener):
    def __init__(self, notes: Notes) -> None:
        self.notes = notes

    def on_start(self) -> None:
        self.notes.show()


def describe(result: dict[str, Any]) -> str:
    def listing(*names: str, prefix: str = "") -> str:
        values = ((name, result.get(prefix + name.lower())) for name in names)
        return ", ".join(
            f"{name.replace('_', ' ')} {value:.4g}" for name, value in values if value is not None
        )

    if result["gap"] is not None:
        outcome = f"certified within {result['gap']:.1e} of the optimum"
    elif result["converged"]:
        outcome = f"stationary at the rank cap of {result['rank_cap']} (--rank none is certified)"
    else:
        outcome = f"stopped at {result['stop_reason']}"
    errors = ("error_rate", "RMSE") if result.get("loss") == "logistic" else ("RMSE", "MAE", "NMAE")
    unknown = result.get("n_test_unknown")
    return aligned(
        {
            "data": sizes(result, result["n_cols"] if "loss" in result else None),
            "model": f"{result['norm']} norm, "
            + listing("lam", "k", "a", "gamma", "rank", "pattern"),
            "objective": f"{result['objective']:.8g}, {outcome}",
            "validation": result.get("trials")
            and f"{listing('RMSE', prefix='validation_')}, after {result['trials']} trials",
            "test": result.get("n_test")
            and f"{listing(*errors, prefix='test_')}, on {result['n_test']:,} values"
            + f" ({unknown or 0:,} with an unknown id)" * bool(unknown),
            "time": f"{result['seconds']:.1f} s",
            "saved": result["model"],
            "run": result["run_id"] and f"{result['run_id']} (see it with `boxnorm ui`)",
        }
    )
