"""The command `update`."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING

from boxnorm.cli.flags import (
    Command,
    add_cluster,
    add_flags,
    add_positional,
    add_settings,
    add_tracking,
    settings_from,
)
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import describe_update, show
from boxnorm.settings.steps import UpdateSettings

if TYPE_CHECKING:
    from boxnorm.tracking.outbox import FitTracker


def declare(command: Command) -> None:
    summary = "add cells to a model, and solve again from where it stands"
    update_flags(model_command(command, run_update, summary))


def update_flags(parser: ArgumentParser) -> None:
    file = add_positional(parser, UpdateSettings, "file")
    file.metavar = "[FILE]"
    file.required = False  # with nargs="?", Python 3.11 would not take it after a flag
    add_flags(parser, UpdateSettings, "out", "overwrite", "test")
    sides = "side features (each adds or replaces those of its ids)"
    add_settings(parser, UpdateSettings, sides, only=("row_features", "col_features"))
    add_cluster(parser)
    add_tracking(parser, optional=True)
    solving = "solving (default: as the model was)"
    add_settings(parser, UpdateSettings, solving, only=UpdateSettings.solving)
    add_settings(parser, UpdateSettings, "reading files", only=UpdateSettings.reading)


def run_update(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import client_for, fit_tracker
    from boxnorm.experiments.steps.updating import update_model

    settings, tracked = settings_from(args, UpdateSettings), None

    def record() -> "FitTracker | None":
        nonlocal tracked
        return (tracked := fit_tracker(args, f"update of {PurePath(args.model).name}"))

    with status("reading", notes) as progress, ExitStack() as stack:
        where = client_for(args.workers, args.scheduler, args.worker_memory)
        connect = cache(lambda: stack.enter_context(where))
        result = update_model(settings, connect, record, [progress])
    result["run_id"] = tracked and tracked.id
    show(args, result, describe_update(result))
