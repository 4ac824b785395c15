"""The command that makes up data."""

from boxnorm.cli.grammar.flags import Command, add_settings
from boxnorm.settings.planted import PlantedSettings


def declare(command: Command) -> None:
    simulate = command("simulate", "write a synthetic store of any size, with a planted rank")
    simulate.add_argument(
        "store", metavar="STORE", help="The folder to write. Only a store is replaced."
    )
    add_settings(simulate, PlantedSettings, "the matrix")
