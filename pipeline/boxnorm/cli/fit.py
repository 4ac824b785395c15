"""`boxnorm fit`."""

from argparse import SUPPRESS, Namespace
from pathlib import PurePath

from boxnorm.cli.flags import (
    DATA,
    Command,
    add_cluster,
    add_job,
    add_settings,
    flag,
    names,
    settings_from,
)
from boxnorm.cli.notes import Notes
from boxnorm.errors import InputError
from boxnorm.settings import (
    CompletionSettings,
    FitSettings,
    TaskSettings,
    settings_for,
)
from boxnorm.settings.recipe import Data, SingleFitSettings, SweepSettings
from boxnorm.settings.robust import RobustSettings
from boxnorm.settings.unused import refuse_unused


def declare(command: Command) -> None:
    fit = command(run_fit, "fit a model, choosing whatever is not given on validation cells")
    fit.add_argument("data", nargs="+", metavar="DATA", help=f"Several files, or {DATA}.")
    add_settings(fit, SingleFitSettings, "testing and saving")
    add_cluster(fit)
    add_job(fit)
    title = "the model (auto, or numbers such as 1,2,5, are validated; `sweep` compares norms)"
    add_settings(fit, FitSettings, title)
    add_settings(fit, TaskSettings, "the loss", only=names(RobustSettings) - names(FitSettings))
    own = names(CompletionSettings) - names(RobustSettings)
    add_settings(fit, CompletionSettings, "completion", only=own)
    multitask = add_settings(
        fit,
        TaskSettings,
        "multitask, with --task and --target (--bias-ridge is then the ridge on the mean task)",
        only=names(TaskSettings) - names(CompletionSettings),
    )
    multitask.add_argument(
        "--no-center",
        dest="center",
        action="store_false",
        default=SUPPRESS,
        help="Have no shared, mean task.",
    )
    add_settings(fit, Data, "reading files", only=names(Data) - {"source"})


def run_fit(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.foreground import new_job, run_here
    from boxnorm.experiments.recipes import ModelSpec, Recipe, unused_in
    from boxnorm.io.sources import holds_tasks

    data, fit = settings_from(args, Data), settings_from(args, SingleFitSettings)
    data.source = args.data if args.data[1:] else args.data[0]
    has_tasks = holds_tasks(args.data[0], data)
    own, other = settings_for(has_tasks), settings_for(not has_tasks)
    if foreign := sorted((names(other) - names(own)) & vars(args).keys()):
        problem = "completion" if has_tasks else "multitask data"
        raise InputError(f"{flag(foreign[0])} is for {problem} alone")
    settings = settings_from(args, own)
    refuse_unused(vars(args), unused_in(settings, data, fit), flag)
    name = f"{settings.norm} on {PurePath(args.data[0]).name}"
    recipe = Recipe(SweepSettings(name), data, [ModelSpec(settings.norm, settings, None)], fit=fit)
    run_here(new_job(args, recipe), None, args, notes)
