"""The report as one HTML page that needs nothing beside it."""

from base64 import b64encode
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment

from boxnorm.errors import StorageError
from boxnorm.experiments.plots import draw_plots
from boxnorm.experiments.results import Study
from boxnorm.experiments.tables import data_table, described, footnotes, tables, title
from boxnorm.tracking.tracker import Tracker
from boxnorm.version import __version__

SIGNATURE = b'<meta name="generator" content="boxnorm'


def write_page(tracker: Tracker, studies: list[Study], path: Path) -> None:
    """Only an earlier report is ever replaced."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if SIGNATURE not in file.read(500):
                raise StorageError(
                    f"{path} exists and is not a boxnorm report; choose another name"
                )
    sections = [
        {
            "title": title(study),
            "is_sweep": study.is_sweep,
            "described": described(study),
            "tables": tables(study),
            "n_models": len(study.lines),
            "data": None if study.is_sweep else data_table(study),
            "latest": study.lines[0].model,
            "footnotes": footnotes(study),
            "plots": [
                (plot.heading, plot.caption, b64encode(image).decode())
                for plot, image in draw_plots(tracker, study)
            ],
        }
        for study in studies
    ]
    source = files("boxnorm.experiments").joinpath("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        source
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(template.render(sections=sections, version=__version__), encoding="utf-8")
