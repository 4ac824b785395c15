"""`boxnorm ingest`."""

from argparse import Namespace

from boxnorm.cli.common import show, sizes
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.io.ingest import ingest_sources
from boxnorm.settings import Layout


def run(args: Namespace, notes: Notes) -> None:
    layout = settings_from(args, Layout)
    with status("reading") as progress:
        facts = ingest_sources(args.files, layout, args.store, args.block_cells, progress.say)
    notes.show()
    text = sizes(facts, facts["n_features"])
    repeats = f"; {facts['n_repeats']:,} repeat a cell, and each one counts" * bool(
        facts["n_repeats"]
    )
    show(args, {"store": args.store, **facts}, f"{args.store}: {text}{repeats}")
