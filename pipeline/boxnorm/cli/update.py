"""`boxnorm update`."""

from argparse import Namespace
from pathlib import PurePath

from boxnorm.cli.common import client_for, show, standalone
from boxnorm.cli.grammar.flags import names, settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.cli.summaries import describe
from boxnorm.data.archive import check_replaceable
from boxnorm.data.companions import read_like
from boxnorm.models.completion.priors import tables_of
from boxnorm.models.completion.updating import Updating
from boxnorm.models.storage import load_completion, update_at
from boxnorm.settings import CompletionSettings, Layout
from boxnorm.workflows.fits import Saver


def run(args: Namespace, notes: Notes) -> None:
    layout, out = settings_from(args, Layout), args.out or args.model
    earlier = load_completion(args.model)
    check_replaceable(out, "model")
    saver = Saver(out, update_at(out))
    given = {name: getattr(args, name) for name in names(CompletionSettings) if name in args}
    with status("reading", notes) as progress:
        more = read_like(args.file, layout, earlier.model.id_names)
        test = read_like(args.test, layout, earlier.model.id_names) if args.test else None
        tables = tables_of(args.row_features, args.col_features, layout.encoding)
        updating = Updating(earlier, earlier.settings | given, more, tables, test)
        tracked = standalone(args, f"update of {PurePath(args.model).name}")
        with client_for(args.workers, args.scheduler, args.worker_memory) as client:
            updating.settings.client = client
            fit = updating.run([progress, saver, *filter(None, [tracked])])
    result = fit.summary() | {"run_id": tracked and tracked.id, "model": out}
    added = (
        "added {n_added:,} values, which replace {n_replaced:,}, "
        "with {n_new_rows:,} new rows and {n_new_cols:,} new columns"
    )
    show(args, result, f"{added.format(**result)}\n{describe(result)}")
