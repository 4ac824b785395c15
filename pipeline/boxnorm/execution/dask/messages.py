"""What a long task tells its driver while it runs.

The messages wait on the worker until the driver asks for them. Dask's own events would stay in the
scheduler's memory.
"""

import logging
from collections.abc import Callable, Hashable
from itertools import count
from threading import Lock, get_ident

from distributed import get_worker
from distributed.worker import thread_state

from boxnorm.data.parallel import usable_cores
from boxnorm.errors import BoxnormError
from boxnorm.execution.base import R, Send, T
from boxnorm.execution.dask.worker import Opaque, block_cache_of, until_cancelled

log = logging.getLogger("boxnorm")

Numbered = list[tuple[int, object]]

_outboxes: dict[Hashable, "Outbox"] = {}  # by the task's key


class Outbox(logging.Handler):
    """One task's messages, in order. Its lines of the log are among them."""

    def __init__(self) -> None:
        super().__init__()
        self._thread, self._numbers, self._lock = get_ident(), count(1), Lock()
        self._messages: dict[Hashable, tuple[int, object]] = {}

    def send(self, message: object, topic: str | None = None) -> None:
        with self._lock:
            number = next(self._numbers)
            self._messages.pop(topic, None)
            self._messages[topic or number] = number, message

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.send(record)

    def after(self, number: int) -> Numbered:
        """The driver has had those up to this number, so they are dropped."""
        with self._lock:
            self._messages = {k: one for k, one in self._messages.items() if one[0] > number}
            return list(self._messages.values())


def run_sending(
    function: Callable[[T, int, Send], R], item: Opaque, threads: int
) -> tuple[R | BoxnormError, Numbered]:
    """The result or the expected failure, and the messages that the driver may still lack."""
    block_cache_of(get_worker())  # which sets up the worker's allocator
    key = thread_state.key
    outbox = _outboxes[key] = Outbox()
    log.addHandler(outbox)
    try:
        with until_cancelled():
            result = function(item.value, min(threads, usable_cores()), outbox.send)
        return result, outbox.after(0)
    except BoxnormError as error:
        return error.with_traceback(None), outbox.after(0)
    finally:
        log.removeHandler(outbox)
        del _outboxes[key]


def messages_after(key: Hashable, number: int) -> Opaque:
    outbox = _outboxes.get(key)
    return Opaque(outbox.after(number) if outbox else [])


class Inbox:
    """Passes each message on once, and logs the task's lines of the log here."""

    def __init__(self, receive: Callable[[object], None]) -> None:
        self.receive, self.latest = receive, 0

    def take(self, messages: Numbered) -> None:
        for number, message in messages:
            if number > self.latest:
                self.latest = number
                if isinstance(message, logging.LogRecord):
                    log.log(message.levelno, message.getMessage())
                else:
                    self.receive(message)
