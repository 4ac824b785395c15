"""The manual's examples print what it shows, its links work, and its reference is current.

A page's examples run in order, in a folder that docs/sample_data.py has filled. By their fences:

    python    Python, which only has to run
    pycon     Python with its output, as a doctest
    sh        commands, of which the `boxnorm` ones only have to succeed
    console   `$ boxnorm` commands with their stdout
    toml      a recipe for those commands, if its first line is `# NAME.toml`
"""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from boxnorm import MatrixCompletion
from boxnorm.cli.parser import build_parser
from boxnorm.norms import box
from samples import FIXED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = [page for page in PAGES if page.name != "reference.md"]  # its examples are docstrings
# These need a server, a cluster, a download or gigabytes. Other tests cover their like.
ONLY_PARSED = re.compile(r"^(ui|submit|logs)|s3://|jester|1e9")


def blocks(page, *fences):
    """(fence, text) for each of the page's code blocks of these kinds."""
    return re.findall(rf"```({'|'.join(fences)})\n(.*?)```", page.read_text(), re.S)


def commands(page):
    """What follows `boxnorm` in each command, without any redirection, and the output shown."""
    found = []
    for fence, text in blocks(page, "sh", "console"):
        if fence == "sh":
            lines = re.findall(r"(?:^|\$\()boxnorm ([^#>)\n]*)", text, re.M)
            found += [(line, "...") for line in lines]
        else:
            found += re.findall(r"^\$ boxnorm (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)
    return found


def matches(shown, printed):
    """Whether this was printed, apart from spacing. `...` stands for any text.

    A number with a decimal point may be off by a tenth of itself, or by one in its last digit,
    since the manual rounds, and processors and small changes to the search move a fit a little.
    """
    parts = re.split(r"(-?\d+\.\d+)", shown)
    texts = [
        r"\s*".join(map(re.escape, text.split())).replace(r"\.\.\.", ".*?") for text in parts[::2]
    ]
    number = r"\s*(-?\d+\.?\d*(?:e[-+]\d+)?)(?!\d)\s*"
    found = re.fullmatch(number.join(texts), printed.strip(), re.S)
    return found is not None and all(
        float(got) == pytest.approx(float(want), rel=0.1, abs=1.01 / 10 ** len(want.split(".")[1]))
        for want, got in zip(parts[1::2], found.groups(), strict=True)
    )


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return matches(want, got)


def run_python(page):
    """Run the page's Python, check its output, and return its variables."""
    variables, failures = {}, []
    for fence, code in blocks(page, "python", "pycon"):
        if "import pyproximal" in code:
            pytest.importorskip("pyproximal")
        if fence == "python":
            exec(code, variables)
        else:
            test = doctest.DocTestParser().get_doctest(code, variables, page.name, page.name, 0)
            runner = doctest.DocTestRunner(Checker(), verbose=False)
            runner.run(test, out=failures.append, clear_globs=False)
            variables = test.globs
    assert not failures, "".join(failures)
    return variables


@pytest.fixture(scope="session")
def sample_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "examples"
    runpy.run_path(ROOT / "docs/sample_data.py")["write"](folder)
    return folder


@pytest.fixture
def sample_files(sample_folder, own_folder):
    shutil.copytree(sample_folder, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("RMSE   0.5432 on 282 values\ntime 1.6 s\n", True),
        ("RMSE 0.7 on 282 values\ntime 1.6 s", False),
        ("RMSE -0.56 on 282 values\ntime 1.6 s", False),
        ("RMSE 0.56 on 283 values\ntime 1.6 s", False),
        ("MAE 0.56 on 282 values\ntime 1.6 s", False),
        ("", False),
    ],
)
def test_shown_output_may_differ_only_a_little(printed, same):
    assert matches("RMSE 0.56 on 282 values\ntime ...\n", printed) == same


@pytest.mark.parametrize(
    "page", [page for page in GUIDES if blocks(page, "python", "pycon")], ids=lambda page: page.name
)
def test_a_pages_python_prints_what_it_shows(page, sample_files):
    run_python(page)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_print_what_it_shows(page, sample_files, run, mlflow_client):
    MatrixCompletion(**FIXED).fit("ratings.csv").save("model")
    for _, recipe in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", recipe):
            Path(named[1]).write_text(recipe)
    for command, shown in commands(page):
        build_parser().parse_args(arguments := shlex.split(command))
        if shown != "..." or not ONLY_PARSED.search(command):
            status, out, err = run(*arguments)
            assert status == 0, f"{command}: {err}"
            assert matches(shown, out), f"{command} printed:\n{out}"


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


def test_sparks_penalty_maps_as_its_page_says(sample_files):
    """Alternating ridge regressions with regParam times the count, in plain NumPy."""
    found = run_python(ROOT / "docs/from-spark-als.md")
    table = found["ratings"].pivot(index="user", columns="item", values="rating").to_numpy()

    def solved(table, other):
        seen = ~np.isnan(table)
        grams = np.einsum("ij,jk,jl->ikl", seen, other, other)
        grams += found["reg_param"] * seen.sum(axis=1)[:, None, None] * np.eye(10)
        return np.linalg.solve(grams, (np.nan_to_num(table) @ other)[..., None])[..., 0]

    items = np.random.default_rng(0).standard_normal((table.shape[1], 10))
    for _ in range(300):
        items = solved(table.T, users := solved(table, items))
    model = found["model"]
    ours = (model.row_factors_ * model.singular_values_) @ model.col_factors_.T
    assert np.linalg.norm(ours - users @ items.T) < 0.005 * np.linalg.norm(ours)
