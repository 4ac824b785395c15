"""Write the samples of today's formats. Run it once, when a format's version goes up.

The first holds what every release could write. The kinds that came later have a sample of their
own, since each test unpacks one whole.

python tests/formats/make_sample.py
"""

import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd

from boxnorm import (
    ChoiceModel,
    Imputer,
    KSupportRegressor,
    MatrixCompletion,
    MultitaskClassifier,
    MultitaskRegressor,
    Recommender,
    load,
    publish,
)
from boxnorm.cli import main
from boxnorm.experiments.single_fit import Checkpointer
from boxnorm.experiments.steps.scoring import Lists
from boxnorm.storage.archive import FORMATS

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from array_samples import labelled, with_holes, write_group  # noqa: E402
from choice_samples import choices  # noqa: E402
from formats.questions import QUESTIONS  # noqa: E402
from samples import planted, planted_clicks, related_tasks, write_ratings  # noqa: E402

FIT = ["fit", "store", "--norm", "trace", "--lam", "3,1", "--rank", "none", "--pattern", "0"]
FIXED = {"norm": "trace", "lam": 1.0}
FIXED_FLAGS = ["--norm", "trace", "--lam", "1", "--rank", "2", "--pattern", "0", "--no-tracking"]
NIGHT = """
ingest = {files = "today.csv", store = "today"}
update.model = "nightly"
recommend = {top = 2, out = "lists.csv"}
"""


def completion():
    pairs, values = planted(12, 9, rank=2, density=0.6)
    table = pd.DataFrame({"user": [f"u{i}" for i in pairs[:, 0]], "item": pairs[:, 1]})
    table = table.assign(rating=values.round(2), weight=1.0 + np.arange(len(values)) % 2)
    table.assign(day=np.arange(len(table)) % 7).to_csv("ratings.csv", index=False)
    main(["ingest", "ratings.csv", "store", "--weight-column", "weight", "--time-column", "day"])
    strengths = dict.fromkeys(
        ("row_pattern_strength", "col_pattern_strength", "col_feature_strength"), 0.1
    )
    model = MatrixCompletion(lam=[0.1, 0.03], k=2, a=0.01, rank=None, pattern=3, **strengths)
    features = pd.DataFrame({"year": np.arange(9) % 4})
    model.fit(table.iloc[:, :2], table.rating, table.weight, col_features=features).save("model")
    return {
        "pairs": table.iloc[:, :2].to_numpy().tolist(),
        "values": table.rating.tolist(),
        "weights": table.weight.tolist(),
        "predictions": model.predict(table.iloc[:, :2]).tolist(),
        "objective": model.objective_,
        "new_row": model.recommend_new({1: 5, 2: 1}, order="prediction").score.tolist(),
    }


def others():
    X, y, task, _ = related_tasks(4, 2, 5)
    holed = np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan)
    fitted = {
        "tasks": (MultitaskRegressor(lam=1, k=1, a=0.1).fit(X, y, task), "predict", (X, task)),
        "vector": (KSupportRegressor(lam=1, k=1).fit(X, y), "predict", (X,)),
        "imputer": (Imputer().fit(holed), "transform", (holed,)),
    }
    for name, (model, _, _) in fitted.items():
        model.save(name)
    return {
        name: [[given.tolist() for given in inputs], getattr(model, method)(*inputs).tolist()]
        for name, (model, method, inputs) in fitted.items()
    }


def clicks():
    pairs, lists = planted_clicks(30, 24, topics=3, per_row=6), {}
    features = pd.DataFrame({"topic": [f"t{col % 3}" for col in range(26)]})
    for name, neighbors in (("clicks", None), ("few-neighbors", 4)):
        model = Recommender(lam=2, k=1, a=0.5, rank=4, neighbors=neighbors, half_life=5)
        model.fit(pairs, col_features=features, times=np.arange(len(pairs)) % 9).save(name)
        lists[name] = model.recommend([0, 1], 3).to_dict("list")
    return {"lists": lists}


def tasks():
    """Estimators by name, each with the table to ask it about."""
    study = choices(people=6, questions=6)[0]
    lines = study.drop(columns="chosen")
    X, y, task, _ = related_tasks(4, 2, 15)
    table = pd.DataFrame(X, columns=["u", "v"]).assign(shop=task)
    holed = table.assign(u=table.u.mask(table.index % 7 == 0))
    labels = np.array(pd.qcut(y, 3, ["low", "mid", "top"]))
    return {
        "choices": (ChoiceModel().fit(lines, study.chosen, "person", "question"), lines),
        "classes": (MultitaskClassifier(**FIXED).fit(table, labels, "shop"), table),
        "filled-features": (MultitaskRegressor(**FIXED).fit(holed, y, "shop"), holed),
    }


def imputers():
    rng, steps = np.random.default_rng(0), np.arange(240)
    x, z, noise = rng.normal(size=(3, 240))
    mixed = pd.DataFrame({"x": x, "z": z, "y": x * z + x**2 + 0.1 * noise}).round(2)
    mixed["kind"] = np.array(["a", "b", "c"])[np.digitize(x, [-0.5, 0.5])]
    cycle = np.sin(np.pi * steps / 6)
    timed = pd.DataFrame({"x": cycle + 0.1 * x, "y": 0.1 * z.cumsum() - cycle}).round(2)
    mixed, timed = (table.mask(rng.random(table.shape) < 0.15) for table in (mixed, timed))
    timed["when"] = pd.date_range("2024-03-01", periods=240, freq="h")
    return {
        "mixed-imputer": (Imputer(nonlinear=True).fit(mixed[:120]), mixed[:30]),
        "timed-imputer": (Imputer(time="when", period=12).fit(timed), timed[:48]),
    }


def matrices():
    pairs, values = planted(30, 20, rank=2, density=0.5)
    asked = pd.DataFrame(pairs[::10], columns=["user", "item"])
    settings = FIXED | {"rank": 2, "pattern": 0}
    write_ratings("large.csv", pairs, values)
    main(["ingest", "large.csv", "large", "--block-cells", "120"])
    with patch("boxnorm.storage.tall_arrays.IN_PARTS_FROM", 1):
        main(["fit", "large", *FIXED_FLAGS, "--out", "parts"])
    write_group("rain.zarr", labelled(with_holes(8, 6)))
    main(["ingest", "rain.zarr", "array-store"])
    days = pd.DataFrame({"station": ["s1", "s5"], "day": ["2024-01-02", "2024-01-06"]})
    shutil.rmtree("rain.zarr")
    Path("large.csv").unlink()
    return {
        "intervals": (MatrixCompletion(**settings, intervals=True).fit(pairs, values), asked),
        "parts": (load("parts"), asked),
        "from-array": (MatrixCompletion(**settings).fit("array-store"), days),
    }


def later_models():
    fitted, answers = tasks() | imputers() | matrices(), {}
    for name, (model, table) in fitted.items():
        answers[name] = np.asarray(QUESTIONS[name](model, table)).tolist()
        table.to_parquet(f"{name}.parquet")
        if not Path(name).exists():
            model.save(name)
    # Only a published regression of tasks holds its intervals. MLflow's part is not our format.
    model, table = fitted["filled-features"]
    Path(publish(model, out="published"), "data/arrays").rename("published-tasks")
    shutil.rmtree("published")
    ends = np.array(model.predict_interval(table, "shop", 0.8))
    return {"answers": answers, "task_intervals": ends.tolist()}


def steps():
    """A night that met Ctrl-C after its update, and before its lists."""
    pairs, values = planted(12, 9, rank=2, density=0.6)
    MatrixCompletion(**FIXED, rank=2, pattern=0).fit(pairs[5:], values[5:]).save("nightly")
    write_ratings("today.csv", pairs[:5], values[:5])
    Path("night.toml").write_text(NIGHT)
    with (
        patch.object(Lists, "write", side_effect=KeyboardInterrupt),
        patch("boxnorm.experiments.recipes.located", Path),
    ):
        main(["submit", "night.toml", "--here", "--no-tracking", "--jobs", "nights"])
    Path("night.toml").unlink()
    return {"night_lists": load("nightly").recommend(n=2).score.tolist()}


def jobs():
    """A fit that met Ctrl-C in its solve, and the run of one whose MLflow server was away."""
    main([*FIT, "--no-tracking", "--out", "undisturbed"])
    with patch.object(Checkpointer, "on_round", side_effect=KeyboardInterrupt):
        main([*FIT, "--no-tracking", "--out", "resumed", "--jobs", "jobs"])
    with patch.dict(os.environ, MLFLOW_TRACKING_URI="http://127.0.0.1:1"):
        main([*FIT, "--jobs", "undelivered"])
    summary = json.loads(Path("undisturbed/zarr.json").read_text())["attributes"]["boxnorm"]
    shutil.rmtree("undisturbed")
    return {"job_objective": summary["facts"]["summary"]["objective"]}


def write(name, *makers):
    """The sample's paths stay relative where they can, and it names no machine."""
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch("boxnorm.experiments.recipes.anchored", lambda recipe, _: recipe),
        patch("platform.node", return_value="sample"),
    ):
        expected = {key: value for make in makers for key, value in make().items()}
        Path("expected.json").write_text(json.dumps(expected))
        Path("ratings.csv").unlink(missing_ok=True)
        with ZipFile(HERE / f"{name}.zip", "w", ZIP_DEFLATED) as archive:
            for file in sorted(filter(Path.is_file, Path().rglob("*"))):
                archive.write(file)


if __name__ == "__main__":
    name = "-".join(f"{kind}-{version}" for kind, version in FORMATS.items())
    write(name, completion, jobs, lambda: {"others": others()})
    write(f"further-kinds-{'-'.join(map(str, FORMATS.values()))}", clicks, later_models, steps)
