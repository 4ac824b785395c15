"""`boxnorm simulate`."""

from argparse import Namespace

from boxnorm.cli.common import show, sizes
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.datasets.simulated import plant
from boxnorm.settings.planted import PlantedSettings


def run(args: Namespace, notes: Notes) -> None:
    settings = settings_from(args, PlantedSettings)
    with status("drawing") as progress:
        facts = plant(args.store, settings, progress.say)
    planted = f"rank {settings.rank}, with noise of spread {settings.noise:g}"
    show(args, {"store": args.store, **facts}, f"{args.store}: {sizes(facts, None)}; {planted}")
