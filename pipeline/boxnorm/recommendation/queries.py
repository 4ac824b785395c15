"""A server's requests for top lists, from JSON or a frame. See docs/serving.md."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boxnorm.data.ids import as_labels
from boxnorm.errors import InputError
from boxnorm.recommendation.lists import Request
from boxnorm.settings.fields import (
    SWITCH,
    TEXT,
    Kind,
    Values,
    number,
    refuse_unknown,
    satisfying,
    whole,
)
from boxnorm.settings.unused import ignored


def as_ids(value: Any) -> list[str]:
    """One id or a list of them, as text. A frame may have turned whole numbers into floats."""
    ids = list(value) if isinstance(value, list) else [value]
    for n, one in enumerate(ids):
        if type(one) is float:
            one = as_labels(np.array([one]))[0]
        elif not isinstance(one, str | int) or isinstance(one, bool):
            raise TypeError
        ids[n] = str(one).encode().decode()  # JSON can spell text that UTF-8 cannot
    return ids


def as_values(history: Any) -> tuple[list[str], list[float]]:
    if not isinstance(history, Mapping) and history != []:
        raise TypeError
    return as_ids(list(history)), [number().parse(history[col]) for col in history]


def as_events(history: Any) -> tuple[list[str], list[float]]:
    if isinstance(history, Mapping):
        return as_values(history)
    return (cols := as_ids(history)), [1.0] * len(cols)


IDS = Kind("an id or a list of ids, each of them text or a number", as_ids)
RATINGS = Kind('an object from column id to value, such as {"10": 4.5}', as_values)
EVENTS = Kind("a list of column ids, or an object from column id to count", as_events)
OBJECT: Kind[Mapping[str, Any]] = satisfying("an object", lambda value: isinstance(value, Mapping))

SUBJECTS = ("row", "history", "similar")
OF_ANY_LIST = {"n": whole(1), "candidates": IDS, "exclude": IDS}
OPTIONS = OF_ANY_LIST | {
    "exclude_rated": SWITCH,
    "explain": SWITCH,
    "order": TEXT,
    "relevant": number(),
}


@dataclass(frozen=True)
class ListQuery:
    """`subject` is one of `SUBJECTS`, and `value` is what was sent for it."""

    subject: str
    value: Any
    request: Request

    @classmethod
    def of(cls, query: Any, params: Any, row_name: str | None) -> "ListQuery":
        """`params` are options for the queries that lack their own. Null is as good as absent.

        The row may also go by the name that its column had in training.
        """
        row = row_name if row_name and row_name not in (*SUBJECTS, *OPTIONS) else "row"
        query = OBJECT.check("each query", query)
        params = OBJECT.check("params", {} if params is None else params)
        refuse_unknown(map(str, params), OPTIONS)
        refuse_unknown(map(str, query), dict.fromkeys([row, *SUBJECTS, *OPTIONS]))
        given = {
            name: value
            for name, sent in (*params.items(), *query.items())
            if (value := plain(sent)) is not None
        }
        subjects = [name for name in given if name not in OPTIONS]
        if len(subjects) != 1:
            raise InputError(
                f"a query needs just one of {row!r}, 'history' and 'similar'; "
                f"got {' and '.join(map(repr, subjects)) or 'none'}"
            )
        subject, value = "row" if subjects[0] == row else subjects[0], given.pop(subjects[0])
        if subject == "similar" and (idle := given.keys() - OF_ANY_LIST.keys()):
            raise ignored(repr(min(idle)), "'similar' lists columns for no row")
        options: Values = {name: OPTIONS[name].check(name, value) for name, value in given.items()}
        return cls(subject, value, Request(**options))


def plain(value: Any) -> Any:
    """As JSON had it, before MLflow made arrays and frames of it. A gap in a frame is None."""
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.Index):
        value = value.tolist()
    if isinstance(value, list | tuple | set | range):
        return list(map(plain, value))
    if isinstance(value, Mapping):
        return {plain(key): entry for key, entry in value.items()}
    return None if pd.isna(value) is True else value


def records(data: Any) -> list[Any]:
    """The queries of a frame or of a list."""
    queries = data.to_dict("records") if isinstance(data, pd.DataFrame) else data
    if not isinstance(queries, list):
        raise InputError('a request must be an object, such as {"history": ...}, or a list of such')
    return queries


def keys_of(data: Any) -> Collection[Any]:
    """Those of a frame, of an object, or of the objects in a list."""
    if isinstance(data, list):
        return {key for query in data if isinstance(query, Mapping) for key in query}
    return data.keys() if hasattr(data, "keys") else ()
