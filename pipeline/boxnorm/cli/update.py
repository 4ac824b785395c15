"""The command `update`."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from boxnorm.cli.flags import (
    Command,
    add_cluster,
    add_flags,
    add_settings,
    add_tracking,
    names,
    settings_from,
)
from boxnorm.cli.models import CELL_LAYOUT, model_command
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import describe_fit, show
from boxnorm.errors import InputError
from boxnorm.settings import CompletionSettings, Layout
from boxnorm.settings.recipe import Data, SingleFitSettings
from boxnorm.settings.unused import ignored

if TYPE_CHECKING:
    from boxnorm.fitting.result import Fit

log = logging.getLogger("boxnorm")


def declare(command: Command) -> None:
    summary = "add cells to a model, and solve again from where it stands"
    update_flags(model_command(command, run_update, summary))


def update_flags(parser: ArgumentParser) -> None:
    file = parser.add_argument(
        "file",
        metavar="[FILE]",
        help="New cells. A rating replaces a known cell's value, and an event adds to its count.",
    )
    file.required = False  # with nargs="?", Python 3.11 would not take it after a flag
    parser.add_argument("--out", metavar="FOLDER", help="Save here, and leave MODEL as it is.")
    add_flags(parser, SingleFitSettings, "overwrite", "test")
    sides = parser.add_argument_group("side features (each adds or replaces those of its ids)")
    add_flags(sides, Data, "row_features", "col_features")
    add_cluster(parser)
    add_tracking(parser, optional=True)
    solving = ("tol", "max_iter", "max_time", "n_jobs")
    add_settings(parser, CompletionSettings, "solving (default: as the model was)", only=solving)
    add_settings(parser, Layout, "reading files", only={*CELL_LAYOUT, "time_column"})


def run_update(args: Namespace, notes: Notes) -> None:
    from boxnorm.fitting.persistence import Outdated

    if not (args.file or args.row_features or args.col_features):
        raise InputError("there is nothing to add; give a FILE, --row-features or --col-features")
    if args.overwrite and not args.out:
        raise InputError("--overwrite goes with --out")
    while True:
        try:
            result = update_once(args, notes)
            break
        except Outdated:
            log.info(f"another writer has replaced {args.model}, so the newer model is updated")
    show(args, result, f"{describe_update(result)}\n{describe_fit(result)}")


def describe_update(result: dict[str, Any]) -> str:
    new = "{n_new_rows:,} new rows and {n_new_cols:,} new columns"
    described = "{n_described_rows:,} new rows and {n_described_cols:,} new columns"
    if not result["n_added"]:
        return f"added side features alone, which bring {described}".format(**result)
    added = f"added {{n_added:,}} values, which replace {{n_replaced:,}}, with {new}"
    if result.get("implicit"):
        added = f"added {{n_added:,}} events, with {new}"
    if result["n_described_rows"] or result["n_described_cols"]:
        added += f"; the side features bring another {described}"
    return added.format(**result)


def update_once(args: Namespace, notes: Notes) -> dict[str, Any]:
    from boxnorm.cli.connections import client_for, fit_tracker
    from boxnorm.experiments.single_fit import Saver
    from boxnorm.fitting.persistence import check_updates_held, load_fit, seal_at
    from boxnorm.fitting.update import update_for
    from boxnorm.io.model_inputs import read_like
    from boxnorm.io.options import check_options
    from boxnorm.io.side_features import tables_of
    from boxnorm.recommendation.list_model import list_model_of
    from boxnorm.storage.archive import check_replaceable
    from boxnorm.storage.filesystem import located

    layout, out = settings_from(args, Layout), args.out or args.model
    sides = args.row_features, args.col_features
    check_options(layout, [args.file, args.test], ids=sides, timed=bool(args.file))
    earlier = load_fit(args.model, lasting=True)
    update = update_for(earlier)
    layout.implicit = list_model_of(earlier, None).implicit
    if layout.implicit and args.row_features:
        raise ignored("--row-features", "a model of clicks knows a row by its events alone")
    if layout.time_column and not earlier.cells().has_times:
        raise ignored("--time-column", "the model's cells have no times")
    check_replaceable(out, "model")
    replaces = seal_at(out) if args.overwrite else None
    given = {name: getattr(args, name) for name in names(CompletionSettings) if name in args}
    with status("reading", notes) as progress:
        more = read_like(args.file, layout, earlier.model.id_names) if args.file else None
        untimed = replace(layout, time_column=None)
        test = read_like(args.test, untimed, earlier.model.id_names) if args.test else None
        tables = tables_of(args.row_features, args.col_features, layout.encoding)
        pending = update(earlier, earlier.settings | given, more, tables, test)
        if str(located(out)) not in earlier.seals:
            allowed = replaces, *earlier.seals.values()
            replaces = check_updates_held(out, pending.inputs.data, allowed)
        saver = Saver(out, replaces, earlier)
        tracked = fit_tracker(args, f"update of {PurePath(args.model).name}")
        with client_for(args.workers, args.scheduler, args.worker_memory) as client:
            pending.settings.client = client
            fit = pending.run([progress, saver, *filter(None, [tracked])])
    where = {"run_id": tracked and tracked.id, "model": out}
    return fit.summary() | only_described(earlier, fit) | where


def only_described(earlier: "Fit[Any]", fit: "Fit[Any]") -> dict[str, int]:
    """How many of the updated model's ids are new to it, and come from side features alone."""
    from boxnorm.recommendation.list_model import list_model_of

    before, after = (list_model_of(one, None).ids for one in (earlier, fit))
    cells = fit.cells()
    sides = zip(("rows", "cols"), before, (cells.row_ids, cells.col_ids), after, strict=True)
    return {
        f"n_described_{side}": len(now) - len(old.including(own)) if len(now) > len(own) else 0
        for side, old, own, now in sides
    }
