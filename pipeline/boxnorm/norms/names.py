"""The names that the setting `norm` takes."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any, TypeVar

M = TypeVar("M", bound=Callable[..., Any])


@dataclass(frozen=True)
class Named:
    """`make` takes lam, and then the `shape`: any of k, a, b and gamma."""

    make: Callable[..., Any]
    shape: tuple[str, ...]
    has_level: bool
    for_matrices: bool


NORMS: dict[str, Named] = {}


def named(name: str, has_level: bool = False, for_matrices: bool = True) -> Callable[[M], M]:
    """Offers a penalty's class, or a function that makes one, to every estimator and command.

    One that `has_level` sets small singular values to zero, so a search knows where lam must lie.
    """

    def register(make: M) -> M:
        NORMS[name] = Named(make, tuple(signature(make).parameters)[1:], has_level, for_matrices)
        return make

    return register
