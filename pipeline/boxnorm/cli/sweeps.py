"""The commands that compare runs: `sweep`, `report` and `ui`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from boxnorm.cli.flags import (
    Command,
    add_cluster,
    add_out,
    add_recipe,
    add_settings,
    add_tracking,
    checked,
    settings_from,
)
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show
from boxnorm.errors import InputError, StorageError, TrackingError
from boxnorm.settings import FitSettings
from boxnorm.settings.fields import whole
from boxnorm.settings.unused import ignored

if TYPE_CHECKING:
    from boxnorm.experiments.results import Study


def declare(command: Command) -> None:
    sweep = command(run_sweep, "run a recipe's models on its splits, or go on with a stopped sweep")
    add_recipe(sweep)
    add_out(sweep)
    add_cluster(sweep)
    add_settings(sweep, FitSettings, "threads", only=("n_jobs",))

    report = command(run_report, "tabulate and plot the tracked runs")
    report.add_argument(
        "sweeps",
        nargs="*",
        metavar="SWEEP",
        help="A sweep's name, or the run id of a sweep or a fit (default: all the latest).",
    )
    report.add_argument(
        "--out",
        default="report.html",
        metavar="FILE",
        help="The page to write (default: report.html), or a .csv, .parquet or .xlsx table.",
    )
    add_tracking(report)

    ui = command(run_ui, "open the tracked runs in the MLflow UI, on this machine alone")
    ui.add_argument("--port", type=checked(whole(0)), help="Default: 5000, or any that is free.")
    ui.add_argument("--no-browser", action="store_true", help="Only print the address.")
    add_tracking(ui)


def run_sweep(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.foreground import new_job, run_here
    from boxnorm.cli.tables import check_out
    from boxnorm.experiments.recipes import read_recipe
    from boxnorm.experiments.results import Study
    from boxnorm.io.unpacking import unpacking_once

    with unpacking_once():
        recipe = read_recipe(args.recipe, args.data, args.repeats)
        if recipe.steps:
            raise InputError(f"{args.recipe} has steps; `boxnorm submit` runs it, also --here")
        if recipe.fit and args.out:
            raise ignored("--out", "a single fit has no table, and saves its model by `out`")
        check_out(args, *recipe.places())
        if "n_jobs" in args and (args.workers or args.scheduler) and not recipe.fit:
            raise ignored("--n-jobs", "a sweep's fits run on the cluster's threads")
        for model in recipe.models:
            model.settings.n_jobs = settings_from(args, FitSettings).n_jobs
        result = run_here(new_job(args, recipe), None, args, notes)
    if args.out:
        write_studies(args, [Study.restored(result)])


def write_studies(args: Namespace, studies: "Sequence[Study]") -> None:
    """A line for each model. A figure's standard error stands beside it, as in `test_se`."""
    from boxnorm.cli.tables import also_write

    lines = []
    for study in studies:
        for model in map(asdict, study.lines):
            estimates = {"test": model.pop("error"), "difference": model.pop("difference")}
            estimates |= model.pop("ranking")
            estimates |= {f"popularity_{name}": x for name, x in model.pop("popular").items()}
            line = {"study": study.name, "model": model["model"], "error": study.error}
            for name, own in estimates.items():
                line |= {name: own and own["mean"], f"{name}_se": own and own["standard_error"]}
            lines.append(line | model)
    also_write(args, list({name: None for line in lines for name in line}), lines)


def check_is_report(out: str) -> None:
    """As with the page, only an earlier report is ever replaced."""
    from boxnorm.io.table_reader import open_reader
    from boxnorm.storage.filesystem import is_there

    if is_there(out):
        with suppress(InputError), open_reader(out, least_width=1) as reader:
            if reader.head[0].fields[:3] == ["study", "model", "error"]:
                return
        raise StorageError(f"{out} exists and is not a boxnorm report; choose another name")


def run_report(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import existing_tracker
    from boxnorm.cli.tables import check_out
    from boxnorm.experiments.page import write_page
    from boxnorm.experiments.results import find_studies
    from boxnorm.experiments.tables import as_text
    from boxnorm.io.writers import TEXT, TYPED

    if is_table := Path(args.out).suffix.lower() in (*TEXT, *TYPED):
        check_out(args)
        check_is_report(args.out)
    with status("reading the runs") as progress:
        tracker = existing_tracker(args)
        studies = find_studies(tracker, args.sweeps)
        if not studies:
            raise TrackingError("there are no finished runs to report on")
        if is_table:
            write_studies(args, studies)
        else:
            progress.say("drawing")
            write_page(tracker, studies, Path(args.out))
    key, written = ("out", "The table") if is_table else ("page", "The page, with plots")
    result = {key: args.out, "studies": [asdict(study) for study in studies]}
    show(args, result, "\n\n".join([*map(as_text, studies), f"{written}: {args.out}"]))


def run_ui(args: Namespace, notes: Notes) -> None:
    import webbrowser

    from boxnorm.cli.connections import existing_tracker
    from boxnorm.tracking.ui import page, serving

    with ExitStack() as stack:
        with status("starting the MLflow UI"):
            tracker = existing_tracker(args)
            if tracker.uri.startswith(("http://", "https://")):  # a server has its own UI
                if args.port is not None:
                    raise ignored("--port", "the tracking server has a UI of its own")
                url, server = page(tracker.uri, tracker), None
            else:
                url, server = stack.enter_context(serving(tracker, args.port))
        advice = "\nCtrl-C stops it." if server else ""
        show(args, {"url": url}, f"The MLflow UI is at {url}{advice}")
        if sys.stdout.isatty() and not args.no_browser:
            webbrowser.open(url)
        if server:
            with suppress(KeyboardInterrupt):
                server.wait()
