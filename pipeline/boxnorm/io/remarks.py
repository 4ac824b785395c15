"""Taking what one thread logs, so that a worker's remarks on a file can be shown by the driver."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, get_ident

log = logging.getLogger("boxnorm")

Remarks = list[tuple[int, str]]  # levels and messages


class Diversion(logging.Filter):
    """`level` is the logger's own, which is lowered for as long as any thread is diverted."""

    def __init__(self) -> None:
        super().__init__()
        self.lock, self.level = Lock(), logging.NOTSET
        self.threads: dict[int, Remarks] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if (own := self.threads.get(get_ident())) is not None:
            own.append((record.levelno, record.getMessage()))
        return own is None


DIVERSION = Diversion()


@contextmanager
def diverted() -> Iterator[Remarks]:
    """Meanwhile this thread's remarks go into the list, and not to the log."""
    with DIVERSION.lock:
        if not DIVERSION.threads:
            DIVERSION.level = log.level
            log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
            log.addFilter(DIVERSION)
        own = DIVERSION.threads[get_ident()] = []
    try:
        yield own
    finally:
        with DIVERSION.lock:
            del DIVERSION.threads[get_ident()]
            if not DIVERSION.threads:
                log.setLevel(DIVERSION.level)
                log.removeFilter(DIVERSION)
