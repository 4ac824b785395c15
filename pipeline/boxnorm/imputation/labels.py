"""The labels of a column of categories, as text, so that any two tables can be matched by them."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from boxnorm.data.ids import spelling


def label_of(entry: object) -> str:
    """Empty for a hole."""
    return unicodedata.normalize("NFC", spelling(entry) or "").strip()


def labels_of(column: pd.Series) -> pd.Categorical:
    """The categories are in a categorical column's own order, and else sorted."""
    is_typed = isinstance(column.dtype, pd.CategoricalDtype)
    codes, distinct = (column.cat.codes, column.cat.categories) if is_typed else column.factorize()
    texts = list(map(label_of, distinct.tolist()))
    names = pd.Index([*filter(None, dict.fromkeys(texts if is_typed else sorted(texts)))], object)
    places = np.append(names.get_indexer(texts), -1)
    return pd.Categorical.from_codes(places[codes], names, is_typed and column.cat.ordered)


def positions_in(levels: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Each label's place among the levels, or -1. Letter case counts only between levels."""
    places = {level.casefold(): n for n, level in enumerate(levels)}
    places |= {level: n for n, level in enumerate(levels)}
    return np.array([places.get(x, places.get(x.casefold(), -1)) for x in labels], np.intp)


def with_labels(column: pd.Series, labels: pd.Categorical) -> pd.Series:
    """A copy with the labels in their cells, each as the column itself holds it, if it does."""
    given, is_typed = labels.codes >= 0, isinstance(column.dtype, pd.CategoricalDtype)
    own = column.cat.categories if is_typed else pd.Index(column.dropna().unique())
    wanted = labels[given].remove_unused_categories()
    places = positions_in(list(map(label_of, own.tolist())), wanted.categories)
    entries = np.array(wanted.categories, object)
    if len(own) and own.dtype.kind in "iuf":
        with suppress(ValueError):
            entries = np.array(pd.to_numeric(entries).tolist(), object)
    entries[places >= 0] = own[places[places >= 0]]
    if is_typed:
        column = column.cat.add_categories(entries[places < 0].tolist())
    elif not pd.api.types.is_string_dtype(column.dtype):
        column = column.astype(object)
    cells = column.array.copy()
    cells[given] = entries[wanted.codes]
    return pd.Series(cells, column.index, column.dtype)
