"""Each archive here holds made-up data, as a release wrote them. `make_sample.py` makes one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from array_samples import labelled, with_holes
from boxnorm import MatrixCompletion, StorageError, load
from boxnorm.multitask.serving import MultitaskPredictor
from boxnorm.storage.archive import FORMATS, Archive
from boxnorm.storage.documents import read_document
from boxnorm.storage.manifest import read_manifest, root_of, seal
from boxnorm.storage.store import ingest, open_store, prune
from boxnorm.tracking.outbox import backlog, read_outbox
from formats.questions import QUESTIONS
from samples import FIXED, FIXED_FLAGS

SAMPLES = sorted(Path(__file__).parent.glob("*.zip"))


def holding(*kinds):
    chosen = [path for path in SAMPLES if all(kind in path.stem for kind in kinds)]
    return pytest.mark.parametrize("expected", chosen, indirect=True, ids=lambda path: path.stem)


@pytest.fixture
def expected(request, own_folder):
    shutil.unpack_archive(request.param)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("kind", FORMATS)
def test_every_version_has_a_sample(kind):
    for version in range(1, FORMATS[kind] + 1):
        assert any(f"{kind}-{version}" in path.stem for path in SAMPLES)


@holding("store")
def test_a_store_opens_whole(expected):
    cells = open_store("store").cells()
    ids = cells.row_ids.labels[cells.rows], map(int, cells.col_ids.labels[cells.cols])
    written = zip(expected["pairs"], expected["values"], expected["weights"], strict=True)
    assert sorted(zip(*ids, cells.values, cells.weights, strict=True)) == sorted(
        (*pair, value, weight) for pair, value, weight in written
    )


def as_format_2(model):
    """Rewrite a model's manifest as 0.2.0 would have written it."""
    manifest = read_manifest(Path(model)) | {"format": 2}
    manifest["facts"].pop("added", None)
    for newer in ("holdout_kept", "n_test_unknown"):
        manifest["facts"]["summary"].pop(newer, None)
    manifest["facts"]["store"].pop("relative")
    Path(model, "zarr.json").write_bytes(root_of(manifest))


@holding("store")
def test_an_old_store_keeps_its_version_for_an_old_model_and_moves_with_it(expected):
    Path("a").mkdir()
    Path("store").rename("a/store")
    MatrixCompletion(**FIXED).fit("a/store").save("a/fitted")
    as_format_2("a/fitted")
    before = load("a/fitted").recommend()
    ingest(open_store("a/store").cells().take(slice(20)), "a/store", None)
    Path("a").rename("b")
    assert load("b/fitted").recommend().equals(before)
    assert prune("b/store")["n_removed"] == 1
    assert len(open_store("b/store").cells()) == 20
    assert not Path("b/store/blocks").exists()


@holding("store-2")
def test_an_old_model_s_updates_and_holdout_are_recognised(expected, run):
    model = MatrixCompletion(**FIXED).fit("store")
    model.save("updated")
    load("updated").partial_fit([["new", 1]], [4]).save("updated")
    as_format_2("updated")
    with pytest.raises(StorageError, match="lack 1 of"):
        model.save("updated")
    run(
        "fit",
        "store",
        "--holdout",
        0.2,
        "--keep-holdout",
        "--out",
        "held",
        *FIXED_FLAGS,
        "--no-tracking",
    )
    as_format_2("held")
    assert "has not seen its --holdout" in run("recommend", "held")[2]


@holding("job-1")
def test_an_old_job_does_not_pass_on_its_recipe_s_comments(expected):
    (file,) = Path().glob("jobs/*/job.json")
    job = json.loads(file.read_text())
    job["recipe"]["text"] = "seed = 1  # the password is hunter2"
    file.write_text(json.dumps(job | {"seal": seal(job)}))
    assert read_document(file)["recipe"]["text"] == "seed = 1\n"


@holding("model")
def test_models_answer_as_they_did(expected):
    model = load("model")
    assert model.predict(expected["pairs"]) == pytest.approx(expected["predictions"], rel=1e-5)
    assert (model.objective_, len(model.search_results_)) == (expected["objective"], 2)
    for name, (arguments, answers) in expected["others"].items():
        method = getattr(load(name), "transform" if name == "imputer" else "predict")
        assert method(*arguments) == pytest.approx(np.array(answers))


@holding("further-kinds")
def test_models_of_clicks_give_the_lists_that_they_gave(expected):
    for name, lines in expected["lists"].items():
        pd.testing.assert_frame_equal(
            load(name).recommend([0, 1], 3), pd.DataFrame(lines), atol=1e-5
        )


@holding("further-kinds")
def test_the_later_kinds_of_model_answer_as_they_did(expected):
    assert expected["answers"].keys() == QUESTIONS.keys()
    for name, answers in expected["answers"].items():
        found = QUESTIONS[name](load(name), pd.read_parquet(f"{name}.parquet"))
        assert np.asarray(found) == pytest.approx(np.array(answers), rel=1e-4, abs=1e-5), name
    served = MultitaskPredictor.read(Archive.open("published-tasks", "model"))
    ends = served.predict(pd.read_parquet("filled-features.parquet"), {"interval": 0.8})
    assert pytest.approx(np.array(expected["task_intervals"])) == ends[["low", "high"]].to_numpy().T
    # Without these parts a model would work them out, and might answer the same.
    for name, part in [
        ("choices", "roots"),
        ("filled-features", "imputer/"),
        ("mixed-imputer", "corrections/"),
        ("timed-imputer", "blend/"),
        ("intervals", "intervals/"),
        ("parts", "rows/factor/1"),
    ]:
        assert any(array.startswith(part) for array in Archive.open(name, "model").digests), name


@holding("further-kinds")
def test_a_store_keeps_the_form_of_its_array(expected):
    found, written = load("from-array").complete(), labelled(with_holes(8, 6))
    assert (found.name, found.attrs["units"]) == ("rain", "mm")
    assert found.coords.to_dataset().equals(written.coords.to_dataset())
    assert sorted(open_store("array-store").cells().values) == sorted(written.to_series().dropna())


@holding("further-kinds")
def test_a_night_goes_on_after_its_last_finished_step(expected, run):
    (job,), before = Path("nights").iterdir(), read_manifest(Path("nightly"))
    Path("today.csv").unlink()
    status, _, err = run("resume", job.name, "--jobs", "nights")
    assert status == 0, err
    assert read_manifest(Path("nightly")) == before
    assert pd.read_csv("lists.csv").score.tolist() == pytest.approx(
        expected["night_lists"], rel=1e-4
    )


@holding("model-2")
def test_a_model_serves_a_new_row_as_it_did(expected):
    scores = load("model").recommend_new({1: 5, 2: 1}, order="prediction").score
    assert scores.tolist() == pytest.approx(expected["new_row"], rel=1e-5)


@holding("model")
def test_a_model_of_ratings_ranks_by_chance_as_a_saved_one_does(expected):
    best = load("model").recommend(n=3)
    assert best.score.max() > 0 and not best.equals(
        load("model").recommend(n=3, order="prediction")
    )
    load("model").save("again")
    assert "habits" in Archive.open("again", "model").facts
    pd.testing.assert_frame_equal(load("again").recommend(n=3), best)


@holding("checkpoint", "job")
def test_a_job_goes_on_from_its_checkpoint(expected, run):
    (job,) = Path("jobs").iterdir()
    assert run("resume", job.name, "--jobs", "jobs")[0] == 0
    assert "going on from" in run("logs", job.name, "--jobs", "jobs")[1]
    assert load("resumed").objective_ == pytest.approx(expected["job_objective"], rel=1e-3)
    ((_, waiting, _),) = read_outbox(backlog(Path("undelivered")))
    assert waiting.latest["objective"] == expected["job_objective"]


@holding("checkpoint", "job")
@pytest.mark.parametrize(
    ("kind", "pattern"),
    [("store", "store"), ("model", "model"), ("checkpoint", "jobs/*/checkpoints/*")],
)
def test_a_newer_archive_is_refused(expected, kind, pattern):
    (folder,) = Path().glob(pattern)
    root = json.loads((folder / "zarr.json").read_text())
    root["attributes"]["boxnorm"]["format"] = FORMATS[kind] + 1
    (folder / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(StorageError, match=f"{kind} format {FORMATS[kind] + 1}.*upgrade"):
        Archive.open(folder, kind)


@holding("job")
def test_a_newer_job_is_refused(expected, run):
    (file,) = Path().glob("jobs/*/job.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": FORMATS["job"] + 1}))
    status, _, err = run("resume", file.parent.name, "--jobs", "jobs")
    assert (status, "upgrade" in err) == (1, True)
