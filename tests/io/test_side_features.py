from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError
from boxnorm.data.ids import IdMap
from boxnorm.io.side_features import Features

TEXT = """movieId,title,year,kind,genres
3,"Heat, again",1995,film,Action|Crime
1,Up,2009,film,Family
20,Fargo,,series,Crime
4,Ran,1985,series,Action|Family
"""
FRAME = pd.DataFrame(
    {
        "year": [1.995, 2.009, None, 1.985],
        "kind": pd.Categorical(["film", "film", "series", "series"]),
        "genres": [["Crime", "Action"], ["Family"], ["Crime"], ["Action", "Family"]],
    },
    index=[3, 1, 20, 4],
)


def test_a_file_and_a_frame_give_the_same_features_whatever_the_units():
    Path("movies.csv").write_text(TEXT)
    from_file, from_frame = Features.of("movies.csv", "f"), Features.of(FRAME, "f")
    assert from_file.ids.text == from_frame.ids.text
    assert from_file.matrix.shape == (4, 1 + 2 + 3)
    assert from_file.matrix == pytest.approx(from_frame.matrix, abs=1e-6)
    assert np.mean(np.sum(from_file.matrix**2, axis=1)) == pytest.approx(1)
    assert from_file.matrix.sum(axis=0) == pytest.approx(0, abs=1e-6)


def test_an_id_without_features_gets_the_average():
    features = Features.of(FRAME, "f")
    matrix = features.for_ids(IdMap.encode(["3", "99"])[0], "f")
    assert matrix[0].any()
    assert not matrix[1].any()
    with pytest.raises(InputError, match="describes none"):
        features.for_ids(IdMap.encode(["x"])[0], "f")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.set_axis([1, 1, 2, 3]), "more than once"),
        (FRAME.assign(year=np.inf), "finite"),
        (FRAME[[]].assign(same=1), "no column"),
        (np.eye(3), "DataFrame"),
    ],
)
def test_bad_features_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        Features.of(table, "f").for_ids(IdMap.encode([1])[0], "f")


def test_a_frame_with_its_ids_in_a_column():
    assert (
        Features.of(FRAME.reset_index(names="movieId"), "f").ids.text
        == Features.of(FRAME, "f").ids.text
    )
