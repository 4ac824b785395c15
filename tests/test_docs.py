"""The manual's examples run, its links lead somewhere, and its reference is current."""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from array_samples import labelled, with_holes, write_group
from boxnorm import MatrixCompletion
from boxnorm.cli.parser import build_parser
from boxnorm.norms import box
from choice_samples import choices
from samples import FIXED, planted, planted_clicks, related_tasks, write_ratings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{n}": code
    for page in PAGES
    for n, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}
# These need a server, a cluster, a download or gigabytes. Other tests cover their like.
ONLY_PARSED = re.compile(r"^(ui|submit|logs)|s3://|jester|1e9")


def commands(page):
    """What follows `boxnorm` in the page's shell examples, without any redirection."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S))
    return re.findall(r"(?:^|\$\()boxnorm ([^#>)\n]*)", blocks, re.M)


@pytest.fixture
def files(own_folder):
    pairs, values = planted(60, 40)
    pairs[pairs[:, 1] == 39, 1] = 318
    write_ratings("ratings.csv", pairs, values)
    write_ratings("test.csv", pairs[::9], values[::9] + 0.1)
    for name in ("pairs.csv", "new-ratings.csv"):
        write_ratings(name, pairs[::9], values[::9])
    write_ratings("visitors.csv", pairs[:9] + np.array([100, 0]), values[:9])
    Path("in-stock.txt").write_text("1\n2\n3\n")
    pd.DataFrame({"item": range(39), "year": np.arange(39) % 7}).to_csv("movies.csv", index=False)
    pd.DataFrame({"item": range(39), "title": "A film"}).to_csv("titles.csv", index=False)
    clicks = pd.DataFrame(planted_clicks(100, 48), columns=["user", "item"])
    clicks.to_csv("clicks.csv", index=False)
    clicks.assign(day=np.arange(len(clicks)) % 9, quantity=2).to_csv("orders.csv", index=False)
    X, y, task, _ = related_tasks()
    table = pd.DataFrame(X, columns=list("abcd"))
    table.assign(shop=task, sales=y).to_csv("table.csv", index=False)
    table.assign(respondent=task, profile=1, rating=y).to_csv("survey.csv", index=False)
    choices(20, 8)[0].rename(columns={"person": "respondent"}).to_csv("choices.csv", index=False)
    table[:3].to_csv("profiles.csv", index=False)
    table.mask(X < -1).assign(batch=task).to_csv("samples.csv", index=False)
    shutil.copytree(ROOT / "conf", "conf")


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_runs_and_prints(code, files, capsys):
    if "import pyproximal" in code:
        pytest.importorskip("pyproximal")
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run(page, files, run, mlflow_client):
    MatrixCompletion(**FIXED).fit("ratings.csv").save("model")
    write_group("rain.zarr", labelled(with_holes()))
    for command in commands(page):
        build_parser().parse_args(arguments := shlex.split(command))
        if not ONLY_PARSED.search(command):
            status, _, err = run(*arguments)
            assert status == 0, f"{command}: {err}"


def test_docstring_examples():
    assert doctest.testmod(box) == (0, 2)


def test_the_reference_is_current():
    script = runpy.run_path(ROOT / "jobs/pages/reference.py")
    assert script["PAGE"].read_text() == script["page"](), "run python -m jobs.pages.reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_sparks_penalty_maps_as_its_page_says(files):
    """Alternating ridge regressions with regParam times the count, in plain NumPy."""
    exec(EXAMPLES["from-spark-als-0"], found := {})
    table = found["ratings"].pivot(index="user", columns="item", values="rating").to_numpy()

    def solved(table, other):
        seen = ~np.isnan(table)
        grams = np.einsum("ij,jk,jl->ikl", seen, other, other)
        grams += found["reg_param"] * seen.sum(axis=1)[:, None, None] * np.eye(10)
        return np.linalg.solve(grams, (np.nan_to_num(table) @ other)[..., None])[..., 0]

    items = np.random.default_rng(0).standard_normal((40, 10))
    for _ in range(300):
        items = solved(table.T, users := solved(table, items))
    model = found["model"]
    ours = (model.row_factors_ * model.singular_values_) @ model.col_factors_.T
    assert np.linalg.norm(ours - users @ items.T) < 0.005 * np.linalg.norm(ours)
