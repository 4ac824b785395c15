"""`boxnorm update`."""

import logging
from argparse import Namespace
from pathlib import PurePath
from typing import Any

from boxnorm.cli.common import client_for, show, standalone
from boxnorm.cli.grammar.flags import names, settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.cli.summaries import describe
from boxnorm.completion.loading import load_completion
from boxnorm.completion.model.priors import tables_of
from boxnorm.completion.update import Update
from boxnorm.errors import InputError
from boxnorm.experiments.single_fit import Saver
from boxnorm.fitting.persistence import Outdated, check_updates_held, seal_at
from boxnorm.io.model_inputs import read_like
from boxnorm.io.options import check_options
from boxnorm.settings import CompletionSettings, Layout
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.filesystem import located

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
    if not (args.file or args.row_features or args.col_features):
        raise InputError("there is nothing to add; give a FILE, --row-features or --col-features")
    if args.overwrite and not args.out:
        raise InputError("--overwrite goes with --out")
    while True:
        try:
            result = update(args, notes)
            break
        except Outdated:
            log.info(f"another writer has replaced {args.model}, so the newer model is updated")
    added = (
        "added {n_added:,} values, which replace {n_replaced:,}, "
        "with {n_new_rows:,} new rows and {n_new_cols:,} new columns"
    )
    show(args, result, f"{added.format(**result)}\n{describe(result)}")


def update(args: Namespace, notes: Notes) -> dict[str, Any]:
    layout, out = settings_from(args, Layout), args.out or args.model
    check_options(layout, [args.file, args.test], ids=[args.row_features, args.col_features])
    earlier = load_completion(args.model)
    check_replaceable(out, "model")
    replaces = seal_at(out) if args.overwrite else None
    given = {name: getattr(args, name) for name in names(CompletionSettings) if name in args}
    with status("reading", notes) as progress:
        more = read_like(args.file, layout, earlier.model.id_names) if args.file else None
        test = read_like(args.test, layout, earlier.model.id_names) if args.test else None
        tables = tables_of(args.row_features, args.col_features, layout.encoding)
        pending = Update(earlier, earlier.settings | given, more, tables, test)
        if str(located(out)) not in earlier.seals:
            allowed = replaces, *earlier.seals.values()
            replaces = check_updates_held(out, pending.inputs.data, allowed)
        saver = Saver(out, replaces, earlier)
        tracked = standalone(args, f"update of {PurePath(args.model).name}")
        with client_for(args.workers, args.scheduler, args.worker_memory) as client:
            pending.settings.client = client
            fit = pending.run([progress, saver, *filter(None, [tracked])])
    return fit.summary() | {"run_id": tracked and tracked.id, "model": out}
