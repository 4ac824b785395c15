"""What a worker opens once for many tasks, such as a model. It is dropped when no longer used."""

from collections.abc import Callable, Hashable
from threading import RLock, Thread
from time import monotonic, sleep
from typing import Any, TypeVar

T = TypeVar("T")

IDLE = 120.0  # seconds

_values: dict[Hashable, Any] = {}
_last_used: dict[Hashable, float] = {}
_lock = RLock()  # opening one value may need another


def kept(key: Hashable, make: Callable[[], T]) -> T:
    """This process's value for the key. Of a worker's threads, one makes it and the others wait."""
    with _lock:
        if key not in _values:
            _values[key] = make()
            Thread(target=drop_when_idle, args=[key], daemon=True).start()
        _last_used[key] = monotonic()
        value: T = _values[key]
        return value


def drop_when_idle(key: Hashable) -> None:
    while True:
        sleep(IDLE / 4)
        with _lock:
            if monotonic() - _last_used[key] > IDLE:
                del _values[key], _last_used[key]
                return
