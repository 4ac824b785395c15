"""Write a sample of today's formats. Run it once, when a format's version goes up.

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

import numpy as np
import pandas as pd

from boxnorm import Imputer, KSupportRegressor, MatrixCompletion, MultitaskRegressor, Recommender
from boxnorm.cli import main
from boxnorm.experiments.single_fit import Checkpointer
from boxnorm.storage.archive import FORMATS

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from samples import planted, planted_clicks, related_tasks  # noqa: E402

FIT = ["fit", "store", "--norm", "trace", "--lam", "3,1", "--rank", "none", "--pattern", "0"]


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


if __name__ == "__main__":
    name = "-".join(f"{kind}-{version}" for kind, version in FORMATS.items())
    # The sample's paths stay relative, and it names no machine.
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch("boxnorm.experiments.recipes.anchored", lambda recipe, _: recipe),
        patch("platform.node", return_value="sample"),
    ):
        Path("expected.json").write_text(
            json.dumps(completion() | clicks() | jobs() | {"others": others()})
        )
        Path("ratings.csv").unlink()
        shutil.make_archive(str(HERE / name), "zip")
