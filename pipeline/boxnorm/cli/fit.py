"""`boxnorm fit`."""

from argparse import Namespace
from pathlib import PurePath

from boxnorm.cli.foreground import new_job, run_here
from boxnorm.cli.grammar.flags import fit_settings_from, flag, settings_from
from boxnorm.cli.notes import Notes
from boxnorm.experiments.recipes import ModelSpec, Recipe, unused_in
from boxnorm.io.sources import holds_tasks
from boxnorm.settings.recipe import Data, SingleFitSettings, SweepSettings
from boxnorm.settings.unused import refuse_unused


def run(args: Namespace, notes: Notes) -> None:
    data, fit = settings_from(args, Data), settings_from(args, SingleFitSettings)
    data.source = args.data if args.data[1:] else args.data[0]
    settings = fit_settings_from(args, holds_tasks(args.data[0], data))
    refuse_unused(vars(args), unused_in(settings, data), flag)
    name = f"{settings.norm} on {PurePath(args.data[0]).name}"
    recipe = Recipe(SweepSettings(name), data, [ModelSpec(settings.norm, settings, None)], fit=fit)
    run_here(new_job(args, recipe), None, args, notes)
