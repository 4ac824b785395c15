"""How a setting is declared and checked. A check takes a Python value, or a flag's text."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from difflib import get_close_matches
from inspect import cleandoc
from typing import Any, Generic, Self, TypeAlias, TypeVar

from boxnorm.errors import InputError

AUTO = "auto"

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)

Given = Any  # a value that has not been checked yet: a flag's text, or whatever a caller passed
Values = dict[str, Any]  # settings or figures by name, each of its own type
Searchable: TypeAlias = T | Iterable[T] | str  # one value, several to choose from, or "auto"


@dataclass(frozen=True)
class Kind(Generic[T_co]):
    """The values that a setting takes. `parse` raises ValueError or TypeError on any other."""

    described: str
    parse: Callable[[Given], T_co]
    words: tuple[str, ...] = ()  # for a shell to offer
    is_switch: bool = False  # whether its flag takes no value

    def __or__(self, other: "Kind[U]") -> "Kind[T_co | U]":
        def parse(value: Given) -> T_co | U:
            try:
                return self.parse(value)
            except (TypeError, ValueError):
                return other.parse(value)

        described = f"{self.described}, or {other.described}"
        return Kind(described, parse, self.words + other.words, self.is_switch or other.is_switch)

    def check(self, name: str, value: Given) -> T_co:
        try:
            return self.parse(value)
        except InputError:
            raise
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{name} must be {self.described}; got {value!r}") from None


def satisfying(
    described: str, test: Callable[[T], bool], convert: Callable[[Given], T] = lambda x: x
) -> Kind[T]:
    def parse(value: Given) -> T:
        converted = convert(value)
        if not test(converted):
            raise ValueError
        return converted

    return Kind(described, parse)


def to_float(value: Given) -> float:
    if isinstance(value, bool) or getattr(value, "ndim", 0) > 0:
        raise TypeError
    return float(value)


def to_int(value: Given) -> int:
    if not to_float(value).is_integer():
        raise ValueError
    return int(value)


def number(least: float = -math.inf) -> Kind[float]:
    described = f"a number from {least:g} up" if least > -math.inf else "a number"
    return satisfying(described, lambda x: math.isfinite(x) and x >= least, to_float)


def whole(least: int) -> Kind[int]:
    return satisfying(f"a whole number from {least} up", lambda x: x >= least, to_int)


def one_of(*words: str) -> Kind[str]:
    described = " or ".join(map(repr, words))
    return replace(satisfying(described, lambda x: isinstance(x, str) and x in words), words=words)


def listing(kind: Kind[T], least: int = 1) -> Kind[list[T]]:
    def parse(value: Given) -> list[T]:
        items = value.split(",") if isinstance(value, str) else value
        parsed = [kind.parse(item) for item in (items if isinstance(items, Iterable) else [items])]
        if len(parsed) < least:
            raise ValueError
        return parsed

    return Kind(f"a list of {kind.described}", parse)


def searchable(kind: Kind[T]) -> Kind[T | list[T] | str]:
    """One value, "auto", or a list to choose from."""
    either = kind | one_of(AUTO) | listing(kind)
    return Kind(f"{kind.described}, a list of such, or {AUTO!r}", either.parse, either.words)


POSITIVE = satisfying("a number above 0", lambda x: 0 < x < math.inf, to_float)
FRACTION = satisfying("a fraction between 0 and 1", lambda x: 0 < x < 1, to_float)
NONE: Kind[None] = satisfying(
    "none", lambda x: x is None, lambda x: None if str(x).lower() == "none" else x
)
SWITCH = Kind(
    "true or false", lambda x: bool((False, True, "false", "true").index(x) % 2), is_switch=True
)
TEXT: Kind[str] = satisfying("text", lambda x: isinstance(x, str))


def setting(default: T, kind: Kind[T], doc: str, flag: str | None = "X") -> T:
    """A dataclass field. `flag` is what `--help` calls the value, or None for Python alone."""
    return field(default=default, metadata={"kind": kind, "doc": doc, "flag": flag})


@dataclass(eq=False, repr=False)
class Settings:
    """A group of settings. The constructor stores them as given, as scikit-learn requires."""

    @classmethod
    def declared(cls) -> list[Field[object]]:
        """The fields that are flags and recipe keys."""
        return [f for f in fields(cls) if f.metadata["flag"]]

    @classmethod
    def parse(cls, given: Mapping[str, Given]) -> Self:
        """Checked settings, from any of them by name."""
        known = {f.name: f.metadata["kind"] for f in fields(cls)}
        refuse_unknown(given, known)
        settings = cls(**{name: known[name].check(name, value) for name, value in given.items()})
        settings.check_together()
        return settings

    @classmethod
    def document(cls) -> None:
        """Write the settings into the class's docstring, in place of "{parameters}"."""
        entries = [
            f"{f.name} : {f.metadata['kind'].described}; default {f.default!r}\n"
            f"    {f.metadata['doc']}"
            for f in fields(cls)
        ]
        cls.__doc__ = cleandoc(cls.__doc__ or "").replace("{parameters}", "\n".join(entries))

    def check_together(self) -> None:
        """Refuse values that are each fine alone."""

    def values(self) -> Values:
        return {f.name: getattr(self, f.name) for f in fields(self)}


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            near = get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"known: {', '.join(known)}"
            raise InputError(f"unknown key {name!r}; {hint}")


def options(value: Any) -> list[Any]:
    """The values that a checked setting names outright."""
    return value if isinstance(value, list) else [] if value == AUTO else [value]
