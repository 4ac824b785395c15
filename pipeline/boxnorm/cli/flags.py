"""Flags that several commands have. A setting's flag comes from its declaration."""

from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    _ActionsContainer,
)
from collections.abc import Callable, Collection
from dataclasses import Field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from boxnorm.errors import InputError
from boxnorm.settings import Settings
from boxnorm.settings.fields import Kind, T, number, whole
from boxnorm.settings.steps import PredictSettings, field_of
from boxnorm.settings.unused import ignored

if TYPE_CHECKING:
    from boxnorm.cli.notes import Notes

S = TypeVar("S", bound=Settings)
Group = _ActionsContainer  # a parser, or a group of its flags
Handler = Callable[[Namespace, "Notes"], None]
Command = Callable[[Handler, str], ArgumentParser]  # adds one, from its handler and summary

DATA = "a file, a Zarr array, a store, or a data set's name, such as ml-100k, ml-1m or jester1"


def add_cluster(parser: ArgumentParser, default: str = "threads") -> Group:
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


def add_jobs_folder(group: Group) -> None:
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


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe", type=Path, metavar="RECIPE", help="A TOML file, like those in conf/."
    )
    parser.add_argument(
        "--data",
        metavar="DATA",
        help=f"In place of the recipe's source, or of what it ingests or updates with: {DATA}.",
    )
    parser.add_argument(
        "--repeats", type=checked(whole(1)), metavar="N", help="In place of the recipe's."
    )
    parser.add_argument(
        "--fresh", action="store_true", help="Start a sweep again, and keep the earlier runs."
    )
    add_job(parser)


def add_settings(
    parser: ArgumentParser, settings: type[Settings], title: str, only: Collection[str] = ()
) -> Group:
    """A group of flags. Those that are not given stay out of the arguments."""
    group = parser.add_argument_group(title)
    for field in settings.declared():
        if not only or field.name in only:
            add_flag(group, field, SUPPRESS)
    return group


def add_flags(group: Group, settings: type[Settings], *only: str, **how: Any) -> None:
    """The flags of a few settings, which have their defaults if they are not given. `how` goes to
    argparse."""
    for field in settings.declared():
        if field.name in only:
            add_flag(group, field, field.default, **how)


def add_positional(parser: ArgumentParser, settings: type[Settings], name: str) -> Action:
    own = field_of(settings, name).metadata
    return parser.add_argument(name, metavar=own["flag"], help=own["doc"])


def add_out(parser: ArgumentParser) -> None:
    """For a command that prints a table. `cli.tables` writes it."""
    add_flags(parser, PredictSettings, "out")


def add_flag(group: Group, field: Field[object], if_absent: object, **more: Any) -> None:
    default, doc = field.default, field.metadata["doc"]
    how: dict[str, Any] = {"metavar": field.metadata["flag"], **more}
    if isinstance(default, bool) or field.metadata["kind"].is_switch:
        how = {"action": "store_true" if default is False else BooleanOptionalAction}
    elif isinstance(default, tuple):
        how["action"], doc = "append", f"{doc} Repeatable."
    if default:
        doc = f"{doc} [{'on' if default is True else default}]"
    action: Any = group.add_argument(flag(field.name), default=if_absent, help=doc, **how)
    if how.get("metavar") not in ("FILE", "MODEL", "FOLDER"):  # for those the shell offers paths
        action.completer = partial(offer, field.metadata["kind"].words)


def offer(words: tuple[str, ...], **_: Any) -> tuple[str, ...]:
    """What the shell completes a setting's value with."""
    return words


def names(settings: type[Settings]) -> set[str]:
    return {field.name for field in settings.declared()}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def settings_from(args: Namespace, settings: type[S]) -> S:
    return settings.parse({name: getattr(args, name) for name in names(settings) if name in args})


def checked(kind: Kind[T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return kind.check("it", text)
        except InputError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def job_arguments(job_id: str, args: Namespace) -> str:
    """How a later command names a job."""
    return f"{job_id} --jobs {args.jobs}" if args.jobs else job_id


def check_flags(args: Namespace) -> None:
    """Before any work. What depends on a model, a recipe or a file is the command's to check."""
    given = {name for name, value in vars(args).items() if value is not None and value is not False}
    if "worker_memory" in given and "workers" not in given:
        raise InputError("--worker-memory goes with --workers")
    if {"run", "experiment"} <= given:
        raise ignored("--experiment", "a run has its experiment already")
    if {"no_tracking", "fresh"} <= given:
        raise ignored("--fresh", "an untracked sweep always starts again")
    if {"no_tracking", "jobs"} <= given and args.command in ("demo", "update"):
        raise ignored("--jobs", f"`{args.command}` keeps only undelivered runs there")
