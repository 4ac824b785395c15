"""The command `publish`."""

from argparse import ArgumentParser, Namespace

from boxnorm.cli.flags import Command, add_settings, add_tracking, settings_from
from boxnorm.cli.models import add_labels, model_command
from boxnorm.cli.notes import Notes
from boxnorm.cli.output import aligned, show
from boxnorm.settings import Layout
from boxnorm.settings.unused import ignored


def declare(command: Command) -> None:
    summary = "log a model to MLflow, for its registry and its server"
    publish_flags(model_command(command, run_publish, summary))


def publish_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="Register it under this name, as the next version.")
    parser.add_argument("--run", metavar="RUN_ID", help="Add it to this run (default: a new one).")
    parser.add_argument(
        "--out", metavar="FOLDER", help="Write the MLflow model here instead, and log nothing."
    )
    parser.add_argument(
        "--landmarks",
        action="store_true",
        help="Allow a kernel model, which holds the features of some training examples.",
    )
    lists = parser.add_argument_group("top lists")
    lists.add_argument(
        "--with-history",
        action="store_true",
        help="Ship the training cells too, so that a request for a list may just name a row.",
    )
    add_labels(lists)
    add_settings(parser, Layout, "reading files", only=["encoding"])
    add_tracking(parser, jobs=False)


def run_publish(args: Namespace, notes: Notes) -> None:
    import shlex

    from boxnorm.fitting.persistence import load_fit
    from boxnorm.io.options import check_options
    from boxnorm.recommendation.labels import LabelFile
    from boxnorm.tracking.publishing import publish
    from boxnorm.tracking.tracker import Tracking

    if args.landmarks and not load_fit(args.model).settings.get("kernel"):
        raise ignored("--landmarks", f"{args.model} has no kernel")
    layout = settings_from(args, Layout)
    check_options(layout, ids=[args.labels])
    uri = publish(
        args.model,
        args.name,
        args.out,
        experiment=args.experiment,
        run_id=args.run,
        landmarks=args.landmarks,
        with_history=args.with_history,
        labels=args.labels and LabelFile(args.labels, layout.encoding),
    )
    store = "" if args.out else f"MLFLOW_TRACKING_URI={shlex.quote(Tracking.of(None).uri)} "
    serve = f"{store}mlflow models serve -m {shlex.quote(uri)} --env-manager local --port 5001"
    show(args, {"uri": uri}, aligned({"published": uri, "serve it": serve}))
