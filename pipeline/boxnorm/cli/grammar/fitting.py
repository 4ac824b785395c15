"""The commands that make stores and models."""

from argparse import SUPPRESS

from boxnorm.cli.grammar.flags import (
    DATA,
    Command,
    add_cluster,
    add_job,
    add_settings,
    add_tracking,
    checked,
    names,
)
from boxnorm.settings import CompletionSettings, FitSettings, Layout, TaskSettings
from boxnorm.settings.fields import whole
from boxnorm.settings.recipe import Data, SingleFitSettings


def declare(command: Command) -> None:
    demo = command("demo", "compare the norms on made-up ratings, through Zarr, Dask and MLflow")
    add_tracking(demo, optional=True)

    ingest = command("ingest", "write a table to a Zarr store")
    ingest.add_argument("files", nargs="+", metavar="FILE", help="A file, or a data set's name.")
    ingest.add_argument(
        "store", metavar="STORE", help="The folder to write. Only a store is replaced."
    )
    ingest.add_argument(
        "--block-cells",
        type=checked(whole(1)),
        metavar="N",
        help="Cells in a block (default: up to 4 million).",
    )
    add_settings(ingest, Layout, "reading files")

    prune = command("prune", "delete the earlier versions that a store keeps for their models")
    prune.add_argument("store", metavar="STORE", help="A folder from `ingest`.")
    prune.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODEL",
        help="Keep the versions that these models were fitted to.",
    )

    fit = command("fit", "fit a model, choosing whatever is not given on validation cells")
    fit.add_argument("data", nargs="+", metavar="DATA", help=f"Several files, or {DATA}.")
    add_settings(fit, SingleFitSettings, "testing and saving")
    add_cluster(fit)
    add_job(fit)
    add_settings(
        fit,
        FitSettings,
        "the model (auto, or numbers such as 1,2,5, are validated; `sweep` compares norms)",
    )
    add_settings(
        fit, CompletionSettings, "completion", only=names(CompletionSettings) - names(FitSettings)
    )
    multitask = add_settings(
        fit,
        TaskSettings,
        "multitask, with --task and --target (--bias-ridge is then the ridge on the mean task)",
        only=names(TaskSettings) - names(CompletionSettings),
    )
    multitask.add_argument(
        "--no-center",
        dest="center",
        action="store_false",
        default=SUPPRESS,
        help="Have no shared, mean task.",
    )
    add_settings(fit, Data, "reading files", only=names(Data) - {"source"})
