"""Every flag and recipe key changes the outcome, or is refused. tests/flag_cases.py lists them.

An outcome is what a command prints, writes and tracks, and what it asks of threads, clusters and
the UI. Clusters and the UI's server are stand-ins that note how they were called.
"""

import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from cryptography import x509

from array_samples import write_array
from boxnorm.cli import main
from boxnorm.cli.flags import names
from boxnorm.cli.parser import build_parser
from boxnorm.experiments.recipe_models import RUN_BY_THE_SWEEP
from boxnorm.experiments.recipes import GROUPS
from boxnorm.settings import PROBLEMS
from boxnorm.storage.store import open_store
from choice_samples import choices
from flag_cases import CHANGES, DATA, RECIPE_CHANGES, RECIPE_REFUSALS, REFUSALS, TASKS, TRACE
from samples import planted, related_tasks

PARSER = build_parser()
COMMANDS = next(action.choices for action in PARSER._actions if action.dest == "command")
REFUSED = [(case, words) for words, cases in REFUSALS.items() for case in cases]
KEYS = {f"{table}.{key}" for table, group in GROUPS.items() for key in names(group)}
KEYS |= {f"settings.{key}" for kind in PROBLEMS.values() for key in names(kind)}
FIT_KEYS = {
    key.split(".")[1]: key
    for key in KEYS
    if key.startswith(("data.", "fit.", "settings.")) and key.split(".")[1] not in RUN_BY_THE_SWEEP
}
# Times and made-up ids
VARYING = re.compile(r'"seconds": [\d.e-]+|[\d.]+ s\b|\d+\.\d$|[0-9a-f]{32}|\d{6,8}-[\w-]+', re.M)


def without(case):
    return re.sub("<.*>", "", case)


def within(case):
    return re.sub("[<>]", "", case)


def subject(case):
    return re.search("<([^ >]+)", case)[1]


def action_of(case):
    return COMMANDS[case.split()[0]]._option_string_actions[subject(case)]


AS_RECIPES = [
    case for case in CHANGES if case.startswith("fit ") and action_of(case).dest in FIT_KEYS
]


def test_every_flag_has_a_case():
    shown = {action_of(case) for case in CHANGES}
    shown |= {action_of(case) for case, words in REFUSED if re.search("time|finish", words)}
    missing = [
        (name, action.option_strings)
        for name, command in COMMANDS.items()
        for action in command._actions
        if action.option_strings and action.dest != "help" and action not in shown
    ]
    assert not missing


def test_every_recipe_key_has_a_case():
    shown = {FIT_KEYS[action_of(case).dest] for case in AS_RECIPES}
    shown |= {key if "." in key else f"sweep.{key}" for key in map(subject, RECIPE_CHANGES)}
    assert KEYS - shown == {f"settings.{key}" for key in RUN_BY_THE_SWEEP}  # which are refused


def write_files():
    rng = np.random.default_rng(0)
    pairs, values = planted(30, 20, density=0.6)
    cells = pd.DataFrame({"user": pairs[:, 0], "item": pairs[:, 1], "rating": values.round()})
    train, test, other = cells[cells.index % 5 > 1], cells[::5], cells[1::5]
    X, y, task, _ = related_tasks(examples=12)
    tasks = pd.DataFrame(X).add_prefix("x").assign(y=y, shop=task, g=1 * (y > y.mean()))
    weights = rng.integers(0, 9, len(test))
    line = np.arange(40.0)
    tables = {
        "r": train,
        "test": test,
        "more": other,
        "new": test.assign(user=test.user + 100),
        "named": test.set_axis(list("pqv"), axis=1).assign(w=weights)[list("wvqp")],
        "timed": test.assign(timestamp=test.index, w=-test.index),
        "clicks": train.set_axis(["user", "item", "plays"], axis=1).assign(
            plays=rng.integers(1, 9, len(train)), day=rng.integers(99, size=len(train))
        ),
        "ones": train.assign(rating=1),
        "tasks": tasks,
        "choices": choices(6, 8)[0],
        "holes": cells.pivot(index="user", columns="item", values="rating").add_prefix("c"),
        "line": pd.DataFrame({"x": line, "y": np.where(line < 38, 2 * line, np.nan)}),
        "sides": pd.DataFrame({"id": range(30), "x": rng.normal(size=30)}),
        "other-sides": pd.DataFrame({"id": range(30), "x": rng.normal(size=30)}),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    tables["line"].to_csv("bare.csv", index=False, header=False)
    test.pivot(index="user", columns="item", values="rating").to_csv("wide.csv")
    matrix = np.full((30, 20), np.nan)
    matrix[test.user, test.item] = test.rating
    write_array("test.zarr", matrix)
    write_array("gaps.zarr", np.vstack([matrix[:16], np.zeros((14, 20))]), fill_value=0)
    test.to_csv("ebcdic.csv", index=False, encoding="cp037")
    tasks[:3].to_csv("ebcdic-tasks.csv", index=False, encoding="cp037")
    Path("ebcdic-titles.csv").write_text("item,title\n2,Up\n", "cp037")
    in_doubt = {"sep": ";", "decimal": ",", "float_format": "%.3f", "index": False}  # as in 1,250
    test.assign(rating=rng.uniform(1, 9, len(test))).to_csv("commas.csv", **in_doubt)
    (tasks.filter(like="x").abs() + 1).assign(shop=task, g=0).to_csv("examples.csv", **in_doubt)
    Path("ids.txt").write_text("1\n2\n3\n")
    Path("sweep.toml").write_text(DATA.replace(";", "\n"))
    Path("fit.toml").write_text(f"{DATA} fit.holdout = 0.2".replace(";", "\n"))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, empty_database):
    """A folder with data, models, runs and a stopped job, and a copy to restore it from."""
    root = tmp_path_factory.mktemp("flags")
    (root / "mlflow.db").write_bytes(empty_database)
    (root / "work").mkdir()
    fit, sides = f"--no-tracking {TRACE} --out", "--row-features sides.csv --col-features sides.csv"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(root / "work")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{root}/mlflow.db")
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        monkeypatch.delenv("BOXNORM_JOBS", raising=False)
        write_files()
        for command in (
            f"fit r.csv {fit} model",
            f"fit timed.csv --holdout 0.2 --time-column w {fit} timed",
            f"fit r.csv {sides} --row-feature-strength 1 --col-feature-strength 1 {fit} sided",
            "update model test.csv --no-tracking --out updated",
            f"{TASKS} --out tasks",
            f"{TASKS} --kernel rbf --out kernel",
            "ingest r.csv store",
            f"fit store {fit} stored",
            "ingest test.csv store",
            "sweep sweep.toml",
            f"fit r.csv {TRACE} --experiment other",
        ):
            assert main(command.split()) == 0
        shutil.rmtree("boxnorm-jobs", ignore_errors=True)
        with patch("boxnorm.experiments.single_fit.Saver.on_finish", side_effect=KeyboardInterrupt):
            main(f"fit r.csv --checkpoint-every 0 {fit} resumed".split())
    shutil.copytree(root / "work", root / "copy")
    return root, {}


@pytest.fixture
def outcome(prepared, run, monkeypatch):
    (root, known), calls = prepared, set()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{root}/mlflow.db")

    def note(target, stand_in=None, noted=lambda *arguments: arguments):
        function = stand_in or resolve_name(target)

        def noting(*arguments, **options):
            calls.add(f"{target}{noted(*arguments)}")
            return function(*arguments, **options)

        monkeypatch.setattr(target, noting)

    note(
        "boxnorm.experiments.jobs.control.submit",
        lambda *_: None,
        lambda job, *_: (job.recipe.stored(), job.tracking, job.fresh, bool(job.replaces)),
    )
    note("boxnorm.execution.dask.connect.connect", lambda _: nullcontext())
    note("boxnorm.execution.dask.connect.local_cluster", lambda *_: nullcontext())
    note("boxnorm.execution.dask.detached.jobs_folders", lambda _: ["boxnorm-jobs"])
    note("boxnorm.execution.thread_count")
    note("boxnorm.cli.connections.jobs_home")
    note("boxnorm.cli.foreground.Attempt", noted=lambda job, _: job.folder.parent)
    note("boxnorm.cli.foreground.Job", noted=lambda folder, *rest: (folder.parent, rest[3]))
    note(
        "boxnorm.tracking.ui.serving",
        lambda *_: nullcontext(("url", None)),
        lambda tracker, port: (tracker.experiment_id, port),
    )
    note("webbrowser.open", lambda _: None)
    monkeypatch.setattr(
        "boxnorm.cli.demo.MODELS", {"one": {"norm": "trace", "lam": 9, "rank": 2, "pattern": 0}}
    )

    def tracked():
        with closing(sqlite3.connect(root / "mlflow.db")) as database:
            return database.execute(
                "select run_uuid, experiment_id from runs order by rowid"
            ).fetchall()

    def of(command, recipe=""):
        if (key := (*command.split(), recipe)) in known:
            return known[key]
        os.chdir(root)
        shutil.rmtree("work")
        os.chdir(shutil.copytree("copy", "work"))
        Path("case.toml").write_text(recipe.replace(";", "\n"))
        calls.clear()
        earlier, (job,) = tracked(), Path("boxnorm-jobs").iterdir()
        if command.startswith("resume JOB --here"):  # its place is taken
            shutil.copytree("updated", "resumed")
        with patch.object(sys.stdout, "isatty", lambda: command.startswith("ui")):
            status, out, err = run(
                *command.replace("JOB", job.name).replace("RUN", earlier[0][0]).split()
            )
        experiments = [experiment for _, experiment in tracked()[len(earlier) :]]
        found = VARYING.sub("", str([sorted(calls), experiments, written()]))
        known[key] = status, VARYING.sub("", out), VARYING.sub("", err), found
        return known[key]

    return of


def written():
    facts = sorted(path.name for path in Path().iterdir() if path.name != "mlruns")
    if Path("s").exists():
        store = open_store("s")
        facts += [store.fingerprint(), len(store.blocks), store.cells().values.sum()]
    facts += sorted(path.name for path in Path().glob("new/data/arrays/*/*"))  # as published
    if Path("keys").exists():
        node = x509.load_pem_x509_certificates(Path("keys/node.pem").read_bytes())[0]
        hosts = node.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        facts += [(node.not_valid_after_utc - node.not_valid_before_utc).days, hosts]
    return facts


def as_recipe(command):
    given = {"overwrite": False} | vars(PARSER.parse_args(command.split()))  # so there is a [fit]
    given["source"] = given["data"][0]
    lines = [f"{FIT_KEYS[name]} = {json.dumps(given[name])}" for name in given if name in FIT_KEYS]
    return ";".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize("case", CHANGES)
def test_a_flag_changes_the_outcome(case, outcome):
    after = outcome(within(case))
    if not re.search("JOB <--jobs|^report.*<--experiment", case):  # these look in vain
        assert after[0] == 0, after[2]
    assert after != outcome(without(case))


@pytest.mark.slow
@pytest.mark.parametrize("command", {case.split()[0]: without(case) for case in CHANGES}.values())
def test_an_outcome_does_not_change_by_itself(command, outcome):
    assert outcome(command) == outcome(command, "# again")


@pytest.mark.slow
@pytest.mark.parametrize(("case", "words"), REFUSED)
def test_a_flag_with_no_meaning_is_refused(case, words, outcome):
    assert outcome(without(case))[0] == 0
    status, _, err, _ = outcome(within(case))
    assert status
    assert re.search(words, err)


@pytest.mark.slow
@pytest.mark.parametrize("case", AS_RECIPES)
def test_a_key_does_what_its_flag_does(case, outcome):
    by_recipe = outcome("sweep case.toml --no-tracking", as_recipe(within(case)))
    assert by_recipe[:2] == outcome(within(case))[:2]


@pytest.mark.slow
@pytest.mark.parametrize("case", RECIPE_CHANGES + RECIPE_REFUSALS)
def test_a_key_changes_the_outcome_or_is_refused(case, outcome):
    before, after = (outcome("sweep case.toml --no-tracking", f(case)) for f in (without, within))
    if case in RECIPE_CHANGES:
        assert after[0] == 0, after[2]
        assert after[1] != before[1]
    else:
        assert (before[0], after[0]) == (0, 1)
        assert re.search("would be ignored|the sweep's to set", after[2])
