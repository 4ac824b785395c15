"""Which columns a row is likely to rate at all: a model of clicks, fitted to the rated cells."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from boxnorm.completion.model.block_predictions import model_scorer
from boxnorm.completion.solving.scoring import HeldCells
from boxnorm.data.blocks import Block, weights_of
from boxnorm.data.splits import split_by_ids
from boxnorm.execution import Executor, open_executor
from boxnorm.fitting.problem import Context, Inputs
from boxnorm.recommendation.events import as_clicks
from boxnorm.recommendation.model import ClickModel
from boxnorm.recommendation.neighbors import ALL_UP_TO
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
    def of(cls, model: "FactoredModel", n_cells: int, executor: Executor) -> Self:
        """Nothing is searched, so that this takes a small part of the time of a fit.

        Of a large matrix, a sample of the rows serves, and the low-rank part alone.
        """
        # Slow to import, and a saved model has its habits already.
        from boxnorm.recommendation.problem import ClickProblem, Columns

        assert model.observed and model.priors and model.histories
        data, table = model.observed.data, model.priors().tables[1]
        if n_cells > (enough := max(ALL_UP_TO, CELLS_PER_COLUMN * len(data.col_ids))):
            rows = np.random.default_rng(0).random(len(data.row_ids)) < enough / n_cells
            data = split_by_ids(data, rows, np.ones(len(data.col_ids), bool))[0]
        settings = ClickSettings(count_power=0.0, neighbors=None if n_cells <= ALL_UP_TO else 0)
        columns = Columns(model.cols.ids, table.rows_for(model.cols.ids) if table else None)
        if executor.client is None:  # the sample is drawn once, and not by each pass
            data = replace(data, blocks=executor.load(data.blocks))
        context = Context(executor, settings, Inputs(data), 0)
        clicks = ClickProblem(context, as_clicks(data), columns).model_at(POSITION)
        clicks = replace(clicks, row_ids=model.rows.ids, histories=model.histories)
        cells = HeldCells(executor, data)
        errors = model_scorer(cells).errors(model, [model.rank])[0]
        return cls(clicks, executor.total(weighted_sum, cells.blocks) / errors.weight, errors.rmse)

    def write(self, writer: ArchiveWriter) -> None:
        self.clicks.write(writer, PREFIX)
        writer.facts["habits"] = {"mean": self.mean, "residual": self.residual}

    @classmethod
    def read(cls, archive: Archive, model: "FactoredModel") -> Self:
        ids = model.rows.ids, model.cols.ids
        clicks = ClickModel.read_within(archive, PREFIX, *ids, model.histories)
        return cls(clicks, **archive.facts["habits"])


def weighted_sum(block: Block) -> float:
    return float(weights_of(block) @ block.values)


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
            with open_executor(None, self.n_jobs) as executor:
                self.found = Habits.of(model, self.n_cells, executor)
        return self.found
