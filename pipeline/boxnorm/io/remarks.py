"""Taking what one thread logs: a worker's remarks on a file, for the driver to show, or those of
a fit within a fit, to drop."""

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
    """Meanwhile this thread's remarks go into the list, and not to the log or an outer list."""
    with DIVERSION.lock:
        if not DIVERSION.threads:
            DIVERSION.level = log.level
            log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
            log.addFilter(DIVERSION)
        outer = DIVERSION.threads.get(get_ident())
        own = DIVERSION.threads[get_ident()] = []
    try:
        yield own
    finally:
        with DIVERSION.lock:
            if outer is None:
                del DIVERSION.threads[get_ident()]
            else:
                DIVERSION.threads[get_ident()] = outer
            if not DIVERSION.threads:
                log.setLevel(DIVERSION.level)
                log.removeFilter(DIVERSION)
