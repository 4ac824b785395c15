"""`boxnorm update`."""

import logging
from argparse import Namespace

from boxnorm.cli.common import client_for, show
from boxnorm.cli.fit import OnceStarted, describe
from boxnorm.cli.grammar.flags import names, settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.data.archive import check_replaceable
from boxnorm.data.companions import read_like
from boxnorm.models.completion.priors import tables_of
from boxnorm.models.completion.updating import Updating
from boxnorm.models.storage import load_completion, save_fit
from boxnorm.settings import CompletionSettings, Layout

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
    layout, out = settings_from(args, Layout), args.out or args.model
    earlier = load_completion(args.model)
    check_replaceable(out, "model")
    given = {name: getattr(args, name) for name in names(CompletionSettings) if name in args}
    with status("reading") as progress:
        more = read_like(args.file, layout, earlier.model.id_names)
        test = read_like(args.test, layout, earlier.model.id_names) if args.test else None
        tables = tables_of(args.row_features, args.col_features)
        updating = Updating(earlier, earlier.settings | given, more, tables, test)
        with client_for(args.workers, args.scheduler) as updating.settings.client:
            fit = updating.run([progress, OnceStarted(notes)])
        progress.say(f"writing {out}")
        save_fit(fit, out)
    if shortfall := fit.shortfall():
        log.warning(shortfall)
    result = fit.summary() | {"run_id": None, "model": out}
    added = (
        "added {n_added:,} values, which replace {n_replaced:,}, "
        "with {n_new_rows:,} new rows and {n_new_cols:,} new columns"
    )
    show(args, result, f"{added.format(**result)}\n{describe(result)}")
