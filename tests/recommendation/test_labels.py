from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError, Recommender
from boxnorm.data.ids import IdMap
from boxnorm.recommendation.labels import LabelFile, Labels
from samples import FIXED_CLICKS, planted

IDS = IdMap(np.array([1, 2, 30]), "code")
TITLES = ["Amélie, Le", "1984", ""]
FRAME = pd.DataFrame({"year": [2, 1, 30], "code": [2, 1, 9], "Title": ["1984", "Amélie, Le", "x"]})
FILES = {
    "named": FRAME.to_csv(),
    "below a title": 'Our films\n\nmovieId,genres,title\n1,a|b,"Amélie, Le"\n2,a,1984\n',
    "no header": "1|1995|Amélie, Le|0\n2|1995|1984|1\n8|1995|Up|1\n9|1995|It|1\n",
    "other names": "Titel;Nr\nAmélie, Le;1\n1984;2\n",
    "a log": "bill,code,Description\n1,2,\n2,2,damaged\n30,2,1984 \n4,2,1984\n"
    '5,1,"Amélie, Le"\n5,30,\n5,,lost\n',
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_file_gives_each_id_its_commonest_title(text, own_folder):
    Path("titles").write_text(text, "utf-8")
    assert Labels.of("titles", IDS).titles.tolist() == TITLES
    Path("titles").write_text(text, "latin-1")
    assert Labels.of(LabelFile("titles", "latin-1"), IDS).titles.tolist() == TITLES


@pytest.mark.parametrize(
    "source",
    [
        {1: "Amélie, Le", "2": 1984, 30: None},
        FRAME,
        FRAME.set_index("code"),
        FRAME.set_index("code").Title,
        FRAME[["Title", "code"]].set_axis([0, 1], axis=1),
        pd.DataFrame({"what": TITLES[:2]}, [1, 2]),
    ],
)
def test_titles_come_from_dicts_and_frames(source):
    assert Labels.of(source, IDS).titles.tolist() == TITLES


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({5: "x"}, "none of the model's column ids"),
        ({}, "none of the model's column ids"),
        (["x", "y"], "a dict from id to title"),
        (FRAME.assign(Title=1.5).rename(columns={"Title": "price"}), "one of titles"),
    ],
)
def test_what_holds_no_titles_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        Labels.of(source, IDS)


def test_each_column_of_ids_gets_its_titles_and_stays_whole():
    model, titles = Recommender(**FIXED_CLICKS).fit(planted()[0]), {j: f"F{j}" for j in range(30)}
    (frame,) = model.iter_recommend([1, 999], 30, explain=True, labels=titles)
    assert list(frame) == ["row", "col", "label", "score", "because", "because_label"]
    assert frame.because.dtype == "Int64" and frame.because[frame.row == 999].isna().all()
    for ids, labels in (frame.col, frame.label), (frame.because, frame.because_label):
        assert labels.fillna("").tolist() == [titles.get(j, "") for j in ids]
