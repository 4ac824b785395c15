"""Which columns a row is likely to rate at all: a model of clicks, fitted to the rated cells."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from boxnorm.data.blocks import Block, weights_of
from boxnorm.data.splits import split_by_ids
from boxnorm.execution import open_executor
from boxnorm.execution.base import add_up
from boxnorm.fitting.problem import Context, Inputs
from boxnorm.recommendation.events import as_clicks
from boxnorm.recommendation.model import ClickModel
from boxnorm.recommendation.neighbors import ALL_UP_TO
from boxnorm.recommendation.problem import ClickProblem, Columns
from boxnorm.search.sampled import CELLS_PER_COLUMN
from boxnorm.settings import ClickSettings
from boxnorm.storage.archive import Archive, ArchiveWriter

if TYPE_CHECKING:
    from boxnorm.completion.model.factored import FactoredModel

PREFIX = "habits/"
# In the coordinates of `recommendation.search`. Chosen on validation cells of four rating sets.
POSITION = {
    "lam": 3.5,
    "rank": 64,
    "row_weighting": 0.3,
    "col_weighting": 0.25,
    "popularity": -0.07,
}


@dataclass(frozen=True)
class Habits:
    """`mean` is that of the training values, and `residual` the RMSE of their predictions."""

    clicks: ClickModel
    mean: float
    residual: float

    @classmethod
    def of(cls, model: "FactoredModel", n_cells: int, n_jobs: int | None) -> Self:
        """Nothing is searched, so that this takes a small part of the time of a fit.

        Of a large matrix, a sample of the rows serves, and the low-rank part alone.
        """
        assert model.observed and model.priors and model.histories
        data, table = model.observed.data, model.priors().tables[1]
        if n_cells > (enough := max(ALL_UP_TO, CELLS_PER_COLUMN * len(data.col_ids))):
            rows = np.random.default_rng(0).random(len(data.row_ids)) < enough / n_cells
            data = split_by_ids(data, rows, np.ones(len(data.col_ids), bool))[0]
        settings = ClickSettings(count_power=0.0, neighbors=None if n_cells <= ALL_UP_TO else 0)
        columns = Columns(model.cols.ids, table.rows_for(model.cols.ids) if table else None)
        with open_executor(None, n_jobs) as executor:
            blocks = executor.load(data.blocks)
            data = replace(data, blocks=blocks)
            context = Context(executor, settings, Inputs(data), 0)
            clicks = ClickProblem(context, as_clicks(data), columns).model_at(POSITION)
            mass, total, squares = add_up(executor.local(partial(moments, model), blocks))
        clicks = replace(clicks, row_ids=model.rows.ids, histories=model.histories)
        return cls(clicks, total / mass, (squares / mass) ** 0.5)

    def write(self, writer: ArchiveWriter) -> None:
        self.clicks.write(writer, PREFIX)
        writer.facts["habits"] = {"mean": self.mean, "residual": self.residual}

    @classmethod
    def read(cls, archive: Archive, model: "FactoredModel") -> Self:
        ids = model.rows.ids, model.cols.ids
        clicks = ClickModel.read_within(archive, PREFIX, *ids, model.histories)
        return cls(clicks, **archive.facts["habits"])


def moments(model: "FactoredModel", block: Block) -> tuple[float, float, float]:
    """The sums of the weights, of the weighted values, and of the weighted squared residuals."""
    assert model.observed
    observed, weights = model.observed, weights_of(block)
    own = observed.data.oriented(block.rows() + block.first_row, block.cols)
    rows, cols = (places[at] for places, at in zip(observed.in_model, own, strict=True))
    residuals = block.values - model.scores(rows, cols, diffuse=False)
    return float(weights.sum()), float(weights @ block.values), float(weights @ residuals**2)


@dataclass
class LazyHabits:
    """Read from the `archive` if that has them, and else worked out, when they are first needed.

    `n_cells` and `n_jobs` are those of the model's fit.
    """

    n_cells: int
    n_jobs: int | None
    archive: Archive | None = None
    found: Habits | None = None

    def of(self, model: "FactoredModel") -> Habits:
        if self.found is None and self.archive:
            self.found = Habits.read(self.archive, model)
        if self.found is None:
            self.found = Habits.of(model, self.n_cells, self.n_jobs)
        return self.found
