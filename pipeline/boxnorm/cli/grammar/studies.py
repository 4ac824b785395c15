"""The commands that compare runs."""

from pathlib import Path

from boxnorm.cli.grammar.flags import (
    Command,
    add_cluster,
    add_recipe,
    add_settings,
    add_tracking,
    checked,
)
from boxnorm.settings import CompletionSettings
from boxnorm.settings.fields import whole


def declare(command: Command) -> None:
    sweep = command("sweep", "run a recipe's models on its splits, or go on with a stopped sweep")
    add_recipe(sweep)
    add_cluster(sweep)
    add_settings(sweep, CompletionSettings, "threads", only=("n_jobs",))

    report = command("report", "tabulate and plot the tracked runs")
    report.add_argument(
        "sweeps",
        nargs="*",
        metavar="SWEEP",
        help="A name or run id (default: all, and single fits).",
    )
    report.add_argument(
        "--out",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="The page to write (default: report.html).",
    )
    add_tracking(report)

    ui = command("ui", "open the tracked runs in the MLflow UI, on this machine alone")
    ui.add_argument("--port", type=checked(whole(0)), help="Default: 5000, or any that is free.")
    ui.add_argument("--no-browser", action="store_true", help="Only print the address.")
    add_tracking(ui)
