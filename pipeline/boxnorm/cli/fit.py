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
from boxnorm.cli.notes import Notes, status
from boxnorm.settings import ClickSettings, CompletionSettings, FitSettings, TaskSettings
from boxnorm.settings.recipe import Data, SingleFitSettings, SweepSettings
from boxnorm.settings.robust import RobustSettings
from boxnorm.settings.splits import BY_TIME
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
    only = names(ClickSettings) - names(CompletionSettings)
    clicks = add_settings(fit, ClickSettings, "clicks (see --implicit)", only=only)
    clicks.description = "Of the flags above, clicks take these. " + " ".join(
        f"{flag(field.name)}: {field.metadata['doc']} [{field.default}]"
        for field in ClickSettings.declared()
        if field.name in own
    )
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
    from boxnorm.experiments.reading import choose_problem
    from boxnorm.experiments.recipe_models import ModelSpec, refuse_foreign, unused_in
    from boxnorm.experiments.recipes import Recipe
    from boxnorm.io.unpacking import unpacking_once

    data, fit = settings_from(args, Data), settings_from(args, SingleFitSettings)
    data.source = args.data if args.data[1:] else args.data[0]
    with unpacking_once():
        with status("reading"):
            kind, data = choose_problem(data, timed=getattr(args, "split_by", None) in BY_TIME)
        refuse_foreign(sorted(vars(args)), kind, flag)
        settings = settings_from(args, kind)
        refuse_unused(vars(args), unused_in(settings, data, fit), flag)
        name = f"{settings.norm} on {PurePath(args.data[0]).name}"
        models = [ModelSpec(settings.norm, settings, None)]
        recipe = Recipe(SweepSettings(name), data, models, fit=fit)
        run_here(new_job(args, recipe), None, args, notes)
