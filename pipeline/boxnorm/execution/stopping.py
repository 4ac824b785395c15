"""Calling off work from outside. Executors look between blocks, and while they wait."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from boxnorm.errors import Stopped

Condition = Callable[[], str | None]  # why to stop, if there is a reason

_conditions: ContextVar[tuple[Condition, ...]] = ContextVar("conditions", default=())


@contextmanager
def stopping_when(condition: Condition) -> Iterator[None]:
    """Whatever runs on an executor meanwhile, from this thread, raises `Stopped` when told to."""
    before = _conditions.set((*_conditions.get(), condition))
    try:
        yield
    finally:
        _conditions.reset(before)


def check() -> None:
    for condition in _conditions.get():
        if reason := condition():
            raise Stopped(reason)
