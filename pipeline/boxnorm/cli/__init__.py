"""The `boxnorm` command. `parser` has the subcommands."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Timer

from boxnorm.cli.flags import check_flags
from boxnorm.cli.notes import Notes
from boxnorm.cli.parser import build_parser
from boxnorm.errors import BoxnormError, without_secrets

SECONDS_WITHOUT_COLLECTION = 5
QUIET_MLFLOW = {
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        postpone_collection()
        arguments = sys.argv[1:]
    args = build_parser(next(iter(arguments), None)).parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # ids leave as they came, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8")
    notes = Notes(uses_flags="recipe" not in args)
    log = logging.getLogger("boxnorm")
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    log.propagate = False
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # end as tidily as Ctrl-C
    try:
        check_flags(args)
        with quiet_mlflow():
            args.handler(args, notes)
        notes.show()
        sys.stdout.flush()
    except BrokenPipeError:  # as in `boxnorm predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (BoxnormError, OSError, MemoryError, KeyboardInterrupt) as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        cause = "interrupted" if interrupted else str(error) or "out of memory"
        message = "; ".join([cause, *getattr(error, "__notes__", ())])
        print(f"boxnorm: {notes.worded(without_secrets(message, known=False))}", file=sys.stderr)
        return 130 if interrupted else 1
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(notes)
        log.propagate = True
    return 0


def postpone_collection() -> None:
    """The libraries' imports make half a million lasting objects. Looking among them for garbage,
    as they load and again at exit, would take a third of a short command's time."""
    gc.disable()
    timer = Timer(SECONDS_WITHOUT_COLLECTION, gc.enable)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Keep MLflow's own messages out of a command's output, unless the user has asked for them."""
    added = {name: value for name, value in QUIET_MLFLOW.items() if name not in os.environ}
    os.environ.update(added)
    # MLflow reads the level only when first imported, and 3.8 does not apply it to migrations.
    log, migrations = logging.getLogger("mlflow"), logging.getLogger("alembic.runtime.migration")
    level = log.level
    if "MLFLOW_LOGGING_LEVEL" in added:
        log.setLevel(logging.ERROR)
        migrations.addFilter(is_error)
    try:
        yield
    finally:
        log.setLevel(level)
        migrations.removeFilter(is_error)
        for name in added:
            os.environ.pop(name, None)


def is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR
