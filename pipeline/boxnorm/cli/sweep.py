"""`boxnorm sweep`."""

from argparse import Namespace

from boxnorm.cli.foreground import new_job, run_here
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.experiments.recipes import read_recipe
from boxnorm.settings import CompletionSettings
from boxnorm.settings.unused import ignored


def run(args: Namespace, notes: Notes) -> None:
    recipe = read_recipe(args.recipe, args.data, args.repeats)
    if "n_jobs" in args and (args.workers or args.scheduler) and not recipe.fit:
        raise ignored("--n-jobs", "a sweep's fits run on the cluster's threads")
    for model in recipe.models:
        model.settings.n_jobs = settings_from(args, CompletionSettings).n_jobs
    run_here(new_job(args, recipe), None, args, notes)
