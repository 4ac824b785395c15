"""`boxnorm prune`."""

from argparse import Namespace

from rich.filesize import decimal

from boxnorm.cli.common import show
from boxnorm.cli.notes import Notes
from boxnorm.storage.archive import Archive
from boxnorm.storage.store import prune


def run(args: Namespace, notes: Notes) -> None:
    models = [Archive.open(model, "model").facts for model in args.keep]
    result = prune(args.store, [facts["store"] for facts in models if "store" in facts])
    n_earlier = result["n_removed"] + result["n_kept"]
    text = f"{args.store} has no earlier versions"
    if n_earlier:
        text = (
            f"{args.store}: removed {result['n_removed']:,} of {n_earlier:,} earlier versions, "
            f"and freed {decimal(result['bytes'])}"
        )
    if result["n_removed"]:
        text += (
            "\nA model that was fitted to a removed version needs it to recommend, to be updated "
            "and, with a > 0, to predict: fit it again."
        )
    show(args, {"store": args.store, **result}, text)
