"""The commands that write stores: `ingest`, `prune` and `simulate`."""

from argparse import Namespace

from boxnorm.cli.flags import (
    Command,
    add_cluster,
    add_flags,
    add_positional,
    add_settings,
    settings_from,
)
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show, sizes
from boxnorm.settings.planted import PlantedSettings
from boxnorm.settings.steps import IngestSettings
from boxnorm.settings.unused import ignored

STORE = "The folder to write. Only a store is replaced."


def declare(command: Command) -> None:
    ingest = command(run_ingest, "write a table or an array to a store of row blocks")
    add_positional(ingest, IngestSettings, "files").nargs = "+"
    add_positional(ingest, IngestSettings, "store")
    add_flags(ingest, IngestSettings, "block_cells")
    add_settings(ingest, IngestSettings, "reading files", only=IngestSettings.reading)
    add_cluster(ingest).description = "For long tables, or a Zarr array."

    prune = command(
        run_prune, "delete the earlier versions that a store, or a large model, has kept"
    )
    prune.add_argument(
        "store",
        metavar="STORE",
        help="A folder from `ingest`, or a model that no running program has open.",
    )
    prune.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODEL",
        help="Keep the versions that these models were fitted to.",
    )

    simulate = command(run_simulate, "write a synthetic store of any size, with a planted rank")
    simulate.add_argument("store", metavar="STORE", help=STORE)
    add_settings(simulate, PlantedSettings, "the matrix")


def run_ingest(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import client_for
    from boxnorm.fitting.ingesting import ingest_data, why_read_here

    settings = settings_from(args, IngestSettings)
    layout, block_cells = settings.layout, settings.block_cells
    if (args.workers or args.scheduler) and (reason := why_read_here(args.files, layout)):
        raise ignored("--workers" if args.workers else "--scheduler", reason)
    with (
        status("reading", notes) as progress,
        client_for(args.workers, args.scheduler, args.worker_memory) as client,
    ):
        facts = ingest_data(args.files, layout, args.store, block_cells, client, progress.say)
    notes.show()
    text = sizes(facts, facts["n_features"])
    if facts["n_repeats"]:
        fate = "add up" if facts["implicit"] else "each one counts"
        text += f"; {facts['n_repeats']:,} repeat a cell, and {fate}"
    show(args, {"store": args.store, **facts}, f"{args.store}: {text}")


def run_prune(args: Namespace, notes: Notes) -> None:
    from rich.filesize import decimal

    from boxnorm.storage.archive import Archive
    from boxnorm.storage.filesystem import located
    from boxnorm.storage.manifest import read_manifest
    from boxnorm.storage.store import prune

    is_model = read_manifest(located(args.store)).get("kind") == "model"
    if is_model and args.keep:
        raise ignored("--keep", f"{args.store} is a model, and no other model needs it")
    models = [Archive.open(model, "model").facts for model in args.keep]
    result = prune(args.store, [facts["store"] for facts in models if "store" in facts])
    n_earlier = result["n_removed"] + result["n_kept"]
    text = f"{args.store} has no earlier versions"
    if n_earlier:
        text = (
            f"{args.store}: removed {result['n_removed']:,} of {n_earlier:,} earlier versions, "
            f"and freed {decimal(result['bytes'])}"
        )
    if result["n_removed"] and not is_model:
        text += (
            "\nA model that was fitted to a removed version needs it to recommend, to be updated "
            "and, with a > 0, to predict: fit it again."
        )
    show(args, {"store": args.store, **result}, text)


def run_simulate(args: Namespace, notes: Notes) -> None:
    from boxnorm.datasets.simulated import plant

    settings = settings_from(args, PlantedSettings)
    with status("drawing") as progress:
        facts = plant(args.store, settings, progress.say)
    planted = f"rank {settings.rank}, with noise of spread {settings.noise:g}"
    show(args, {"store": args.store, **facts}, f"{args.store}: {sizes(facts, None)}; {planted}")
