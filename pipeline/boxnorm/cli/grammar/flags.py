"""Flags that several commands have. A setting's flag comes from its declaration."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from boxnorm.errors import InputError
from boxnorm.settings import CompletionSettings, FitSettings, Settings, TaskSettings
from boxnorm.settings.fields import Kind, number, whole

S = TypeVar("S", bound=Settings)
Command = Callable[[str, str], ArgumentParser]  # adds one, from its name and summary

DATA = "a file, a store, or a data set's name, such as ml-100k, ml-1m, ml-32m or jester1"


def add_cluster(parser: ArgumentParser, default: str = "threads") -> Any:
    group = parser.add_argument_group(f"where to run (default: {default})")
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=checked(whole(1)),
        metavar="N",
        help="Start a local Dask cluster of N processes.",
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster.")
    group.add_argument(
        "--worker-memory",
        metavar="SIZE",
        help="With --workers, each one's limit, such as 4GB (default: they share the machine's).",
    )
    return group


def add_tracking(parser: ArgumentParser, optional: bool = False, jobs: bool = True) -> None:
    group = parser.add_argument_group("tracking (in MLFLOW_TRACKING_URI, or else ./mlflow.db)")
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--experiment", metavar="NAME", help="The MLflow experiment (default: boxnorm)."
    )
    if optional:
        either.add_argument("--no-tracking", action="store_true", help="Keep no runs.")
    if jobs:
        add_jobs_folder(group)


def add_jobs_folder(group: Any) -> None:
    group.add_argument(
        "--jobs",
        metavar="FOLDER",
        help="Where jobs keep their checkpoints, logs and undelivered runs: a path or URL "
        "(default: BOXNORM_JOBS, or else ./boxnorm-jobs).",
    )


def add_job(parser: ArgumentParser) -> None:
    """For a command that starts a job."""
    parser.add_argument(
        "--checkpoint-every",
        type=checked(number(0)),
        default=10.0,
        metavar="SECONDS",
        help="The least time between checkpoints. [10]",
    )
    add_tracking(parser, optional=True)


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="Replace a model even if it holds updates that these data lack.",
    )


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe", type=Path, metavar="RECIPE", help="A TOML file, like those in conf/."
    )
    parser.add_argument("--data", metavar="DATA", help=f"In place of the recipe's source: {DATA}.")
    parser.add_argument(
        "--repeats", type=checked(whole(1)), metavar="N", help="In place of the recipe's."
    )
    parser.add_argument(
        "--fresh", action="store_true", help="Start a sweep again, and keep the earlier runs."
    )
    add_job(parser)


def add_settings(
    parser: ArgumentParser, settings: type[Settings], title: str, only: Collection[str] = ()
) -> Any:
    group = parser.add_argument_group(title)
    for field in settings.declared():
        if only and field.name not in only:
            continue
        default, doc = field.default, field.metadata["doc"]
        how: dict[str, Any] = {"metavar": field.metadata["flag"]}
        if isinstance(default, bool) or field.metadata["kind"].is_switch:
            how = {"action": BooleanOptionalAction if default else "store_true"}
        elif isinstance(default, tuple):
            how["action"], doc = "append", f"{doc} Repeatable."
        if default:
            doc = f"{doc} [{'on' if default is True else default}]"
        action: Any = group.add_argument(flag(field.name), default=SUPPRESS, help=doc, **how)
        if how.get("metavar") not in ("FILE", "MODEL"):  # for those the shell offers paths
            action.completer = partial(offer, field.metadata["kind"].words)
    return group


def offer(words: tuple[str, ...], **_: Any) -> tuple[str, ...]:
    """What the shell completes a setting's value with."""
    return words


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
    foreign = sorted((names(other) - names(own)) & vars(args).keys())
    if foreign:
        raise InputError(
            f"{flag(foreign[0])} is for {'completion' if has_tasks else 'multitask data'} alone"
        )
    return settings_from(args, own)


def checked(kind: Kind) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return kind.check("it", text)
        except InputError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert
