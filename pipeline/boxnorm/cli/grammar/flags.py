"""Flags that several commands have. A setting's flag comes from its declaration."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from boxnorm.errors import InputError
from boxnorm.settings import CompletionSettings, FitSettings, Settings, TaskSettings
from boxnorm.settings.fields import Kind, whole

S = TypeVar("S", bound=Settings)
Command = Callable[[str, str], ArgumentParser]  # adds one, from its name and summary

DATA = "a file, a store, or a data set's name, such as ml-100k, ml-1m, ml-32m or jester1"


def add_cluster(parser: ArgumentParser) -> None:
    where = parser.add_argument_group(
        "where to run (default: threads)"
    ).add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=checked(whole(1)),
        metavar="N",
        help="Start a local Dask cluster of N processes.",
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster.")


def add_tracking(parser: ArgumentParser, optional: bool = False) -> None:
    group = parser.add_argument_group("tracking (in MLFLOW_TRACKING_URI, or else ./mlflow.db)")
    group.add_argument(
        "--experiment", metavar="NAME", help="The MLflow experiment (default: boxnorm)."
    )
    if optional:
        group.add_argument("--no-tracking", action="store_true", help="Keep no runs.")


def add_settings(
    parser: ArgumentParser, settings: type[Settings], title: str, only: Collection[str] = ()
) -> Any:
    group = parser.add_argument_group(title)
    for field in settings.declared():
        if only and field.name not in only:
            continue
        default, doc = field.default, field.metadata["doc"]
        how: dict[str, Any] = {
            "metavar": "COLUMN" if field.name.endswith(("column", "task", "target")) else "X"
        }
        if isinstance(default, bool):
            how = {"action": BooleanOptionalAction if default else "store_true"}
        elif isinstance(default, tuple):
            how["action"] = "append"
        if default:
            doc = f"{doc} [{'on' if default is True else default}]"
        group.add_argument(flag(field.name), default=SUPPRESS, help=doc, **how)
    return group


def names(settings: type[Settings]) -> set[str]:
    return {field.name for field in settings.declared()}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def settings_from(args: Namespace, settings: type[S]) -> S:
    return settings.parse({name: getattr(args, name) for name in names(settings) if name in args})


def fit_settings_from(args: Namespace, has_tasks: bool) -> FitSettings:
    own, other = (
        (TaskSettings, CompletionSettings) if has_tasks else (CompletionSettings, TaskSettings)
    )
    for name in (names(other) - names(own)) & vars(args).keys():
        raise InputError(
            f"{flag(name)} is for {'completion' if has_tasks else 'multitask data'} alone"
        )
    return settings_from(args, own)


def checked(kind: Kind) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return kind.check("it", text)
        except InputError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert
