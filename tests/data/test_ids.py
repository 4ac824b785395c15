import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxnorm import InputError
from boxnorm.data.ids import UNKNOWN, IdMap

NUMBERS = st.one_of(
    st.lists(st.integers(0, 30)),
    st.lists(st.integers(-5, 5)),
    st.lists(st.sampled_from([0, 7, 10**9, 2**53 + 1, 2**63 - 1, -(2**63)])),
    st.lists(st.sampled_from([3, 2**63, 2**64 - 1])),
)
TEXTS = st.lists(st.sampled_from(["0", "7", "007", "00", "12", "-3", "NA", "é", "9" * 19]))
FORMS = st.sampled_from([list, pd.Series, lambda ids: [str(one) for one in ids]])


@given(NUMBERS | TEXTS, FORMS, NUMBERS | TEXTS, FORMS)
def test_every_form_of_id_behaves_as_its_spelling(known, one_form, asked, other_form):
    id_map, positions = IdMap.encode(one_form(known))
    spelled = sorted(set(map(str, known)), key=lambda text: (len(text.encode()), text.encode()))
    assert id_map.text.to_pylist() == spelled
    assert [spelled[n] for n in positions] == list(map(str, known))
    expected = [spelled.index(str(one)) if str(one) in spelled else UNKNOWN for one in asked]
    found = id_map.positions(other_form(asked))
    assert (found.tolist(), found.dtype) == (expected, np.int32)


@pytest.mark.parametrize("kind", ["i1", "u2", "i4", "u8", "f2", "f4", "f8"])
def test_whole_numbers_of_any_type_and_stride(kind):
    ids = np.array([[9, 0], [2, 0], [9, 0]], kind)[:, 0]
    id_map, positions = IdMap.encode(ids)
    assert (id_map.labels.tolist(), positions.tolist()) == ([2, 9], [1, 0, 1])
    assert IdMap.encode(["9", "5"])[0].positions(ids).tolist() == [1, UNKNOWN, 1]


def test_floats_that_are_not_whole_numbers():
    assert IdMap.encode(np.array([1.5, 2.0]))[0].labels.tolist() == ["2", "1.5"]
    assert IdMap.encode([7, 8])[0].positions(["8.0", "007"]).tolist() == [1, UNKNOWN]
    with pytest.raises(InputError, match="lose digits"):
        IdMap.encode(np.array([1.0, 2.0**53]))
    for ids in (np.array([1.0, np.nan]), pa.array([1, None]), pa.array([1, np.nan]), ["a", None]):
        with pytest.raises(InputError, match="position 1 is missing"):
            IdMap.encode(ids)


def test_a_few_ids_are_found_where_many_are():
    labels = [f"é{n}" for n in range(3000)] + ["z", "7", "8.0", "-3", "007", ""]
    ids, asked = IdMap.encode(labels)[0], ["é12", "é", "z", "7.0", "8", "-3.0", "07", "", "é" * 9]
    together = ids.positions(asked).tolist()
    assert [ids.positions([one])[0] for one in asked] == together and together.count(-1) == 3


def test_dates_find_the_ids_that_an_array_s_coordinate_gave():
    ids = IdMap.encode(["2024-01-01", "2024-01-01 14:00:00"])[0]
    asked = np.array(["2024-01-01T14", "2024-01-01", "2024-01-02"], "datetime64[us]")
    assert ids.positions(asked).tolist() == [1, 0, -1]
