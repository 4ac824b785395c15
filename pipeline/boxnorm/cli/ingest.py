"""`boxnorm ingest`."""

from argparse import Namespace

from boxnorm.cli.common import show, sizes
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.data.archive import check_replaceable
from boxnorm.data.sources import read_sources
from boxnorm.data.store import ingest
from boxnorm.settings import Layout


def run(args: Namespace, notes: Notes) -> None:
    layout = settings_from(args, Layout)
    check_replaceable(args.store, "store")
    with status("reading") as progress:
        cells = read_sources(args.files, layout)
        progress.say(f"writing {args.store}")
        facts = ingest(cells, args.store, args.block_cells)
    notes.show()
    text = sizes(facts, facts["n_features"])
    repeats = f"; {facts['n_repeats']:,} repeat a cell, and each one counts" * bool(
        facts["n_repeats"]
    )
    show(args, {"store": args.store, **facts}, f"{args.store}: {text}{repeats}")
