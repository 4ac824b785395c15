"""Refusing a flag that a command's other flags leave without a use."""

from argparse import Namespace

from boxnorm.errors import InputError
from boxnorm.settings.unused import ignored


def check_flags(args: Namespace) -> None:
    """Before any work. What depends on a model, a recipe or a file is the command's to check."""
    given = {name for name, value in vars(args).items() if value is not None and value is not False}
    if "worker_memory" in given and "workers" not in given:
        raise InputError("--worker-memory goes with --workers")
    if "relevant" in given and "test" not in given:
        raise InputError("--relevant goes with --test")
    if {"similar", "include_rated"} <= given:
        raise ignored("--include-rated", "--similar lists columns for no row")
    if {"similar", "exclude_pairs"} <= given:
        raise ignored("--exclude-pairs", "--similar lists columns for no row")
    if {"run", "experiment"} <= given:
        raise ignored("--experiment", "a run has its experiment already")
    if {"no_tracking", "fresh"} <= given:
        raise ignored("--fresh", "an untracked sweep always starts again")
    if {"no_tracking", "jobs"} <= given and args.command in ("demo", "update"):
        raise ignored("--jobs", f"`{args.command}` keeps only undelivered runs there")
