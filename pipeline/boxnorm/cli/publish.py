"""The commands that put a model into use: `test` and `publish`."""

from argparse import ArgumentParser, Namespace

from boxnorm.cli.flags import (
    Command,
    add_flags,
    add_positional,
    add_settings,
    add_tracking,
    settings_from,
)
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes
from boxnorm.cli.output import aligned, describe_test, show
from boxnorm.errors import BoxnormError
from boxnorm.settings.steps import ModelTestSettings, PublishSettings


def declare(command: Command) -> None:
    summary = "test a model on other cells, and fail unless it is good enough"
    test_flags(model_command(command, run_test, summary))
    summary = "log a model to MLflow, for its registry and its server"
    publish_flags(model_command(command, run_publish, summary))


def test_flags(parser: ArgumentParser) -> None:
    add_positional(parser, ModelTestSettings, "file")
    add_flags(parser, ModelTestSettings, "top", "out")
    deciding = ("error", "threshold", "baseline", "max_worsening")
    add_settings(parser, ModelTestSettings, "passing and failing", only=deciding)
    add_settings(parser, ModelTestSettings, "reading files", only=ModelTestSettings.reading)


def run_test(args: Namespace, notes: Notes) -> None:
    from boxnorm.experiments.steps.testing import judge
    from boxnorm.fitting.persistence import load_fit

    settings = settings_from(args, ModelTestSettings)
    if not settings.baseline:
        settings.refuse(["max_worsening"], "there is no --baseline")
    result = judge(load_fit(args.model, lasting=True), settings)
    notes.show()
    show(args, result, describe_test(result))
    if result["failure"]:
        raise BoxnormError(f"{args.model} has failed its test: {result['failure']}")


def publish_flags(parser: ArgumentParser) -> None:
    add_flags(parser, PublishSettings, "name", "run", "out", "landmarks")
    add_settings(parser, PublishSettings, "top lists", only=("with_history", "labels"))
    add_settings(parser, PublishSettings, "reading files", only=PublishSettings.reading)
    add_tracking(parser, jobs=False)


def run_publish(args: Namespace, notes: Notes) -> None:
    import shlex

    from boxnorm.fitting.persistence import load_fit
    from boxnorm.tracking.publishing import publish_saved
    from boxnorm.tracking.tracker import Tracking

    settings = settings_from(args, PublishSettings)
    uri = publish_saved(load_fit(args.model), settings, args.experiment)
    store = "" if args.out else f"MLFLOW_TRACKING_URI={shlex.quote(Tracking.of(None).uri)} "
    serve = f"{store}mlflow models serve -m {shlex.quote(uri)} --env-manager local --port 5001"
    show(args, {"uri": uri}, aligned({"published": uri, "serve it": serve}))
