"""The top lists of a model of ratings."""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.fold_in import with_new_rows
from boxnorm.completion.testing import refuse_training_cells
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.fitting.outliers import without_gross
from boxnorm.linalg import factors, sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.linalg.top_k import EMPTY, Scores, best_first
from boxnorm.recommendation.histories import Histories
from boxnorm.recommendation.list_model import ListModel
from boxnorm.recommendation.lists import History, Ranker, Request, Similarity
from boxnorm.recommendation.model import ClickModel
from boxnorm.settings.fields import number, one_of

ORDER = one_of("chance", "prediction")
LEAST_NOISE = 1e-6  # in the model's unit


@dataclass
class RatingRanker(Ranker):
    model: FactoredModel

    def __post_init__(self) -> None:
        self.row_ids, self.col_ids = self.model.rows.ids, self.model.cols.ids

    def history(self, rows: Array) -> Sparse:
        if not self.model.histories:
            return Sparse((len(rows), len(self.col_ids)), dtype=np.float32)
        return self.model.histories.of(rows)

    def details(self, rows: Array, cols: Array) -> dict[str, Array]:
        return {"prediction": np.clip(self.model.scores(rows, cols), *self.model.bounds)}

    def left(self, rows: Array, threshold: float | None = None) -> Array:
        """Times the model's `right`, this gives (prediction - threshold) / unit. With no threshold,
        it leaves out what is constant along a row."""
        model, is_known = self.model, rows != UNKNOWN
        left = np.zeros((len(rows), model.rank + 2), model.right.dtype)
        left[:, :-2], left[:, -2] = model.rows.factor[rows] * is_known[:, None], 1
        if threshold is not None:
            left[:, -1] = (
                model.mean - threshold + model.rows.offsets[rows] * is_known
            ) / model.unit
        return left


@dataclass
class ByPrediction(RatingRanker):
    """The training cells have a diffuse part, which matters only if they are on offer."""

    offers_rated: bool
    for_unknown = "ranks their columns by the offsets"

    def scores(self, rows: Array, history: History) -> Scores:
        model = self.model
        scores = Scores(self.left(rows), model.right)
        if not (self.offers_rated and model.diffuse):
            return scores
        cells = rows[sparse.rows_of(history())], history().indices
        diffuse = model.scores(*cells) - model.scores(*cells, diffuse=False)
        return scores.plus(sparse.with_values(history(), diffuse / model.unit))

    def rescored(self, rows: Array, cols: Array, scores: Array) -> tuple[Array, Array]:
        """The order and the scores are those of `predict`, whose sums are in double precision."""
        filled, exact = cols != EMPTY, np.full(cols.shape, -np.inf)
        pairs = np.repeat(rows, filled.sum(axis=1)), cols[filled]
        exact[filled] = self.model.scores(*pairs, diffuse=self.offers_rated)
        return best_first(cols, exact)


@dataclass
class ByChance(RatingRanker):
    """A column's score under the model of `clicks`, times Phi((prediction - threshold) / noise)."""

    clicks: ClickModel
    threshold: float
    noise: float
    for_unknown = "gives them columns that are popular and well liked"

    def scores(self, rows: Array, history: History) -> Scores:
        left = self.left(rows, self.threshold)
        left /= max(self.noise / self.model.unit, LEAST_NOISE)
        return replace(self.clicks.scores(history()), probit=(left, self.model.right))

    def contributions(self, history: Sparse, cols: Array) -> Sparse:
        return self.clicks.contributions(history, cols)


class RatingLists(ListModel[FactoredModel]):
    implicit = False

    @property
    def ids(self) -> tuple[IdMap, IdMap]:
        return self.model.rows.ids, self.model.cols.ids

    def ranker(self, request: Request, new: Cells | None = None) -> Ranker:
        fitted = model = self.model
        if new is not None:
            model = with_new_rows(fitted, without_gross(new, self.settings, self.facts))
        if ORDER.check("order", request.order or "chance") == "prediction":
            if model.bounds[0] == model.bounds[1] and not model.rank:
                raise InputError(
                    f"every training value is {model.bounds[0]:g}, so no prediction is above "
                    "another; fit clicks with Recommender, or --implicit"
                )
            return ByPrediction(model, not request.exclude_rated)
        assert fitted.habits
        habits = fitted.habits.of(fitted)
        least = habits.mean if request.relevant is None else request.relevant
        noise = self.facts.get("validation_rmse") or habits.residual
        return ByChance(model, habits.clicks, number().check("relevant", least), noise)

    def similarity(self) -> Similarity:
        """By the cosine between two columns of the low-rank part."""
        model = self.model
        if not model.rank:
            raise InputError(
                "the model holds offsets alone, so it cannot tell which columns are alike"
            )
        shapes = model.right[:, : model.rank]
        lengths = np.linalg.norm(shapes, axis=1)
        shapes = shapes * factors.reciprocal(lengths)[:, None]
        return Similarity(
            model.cols.ids, lambda marks: Scores(shapes[marks.indices], shapes), lengths > 0
        )

    def relevant(self, test: Cells, least: float | None) -> tuple[Cells, float]:
        assert self.model.observed
        with open_executor(None, self.n_jobs) as executor:
            refuse_training_cells(self.model.observed.data, test, executor)
        if least is None:
            least = min(test.values.mean(), test.values.max())
        liked = test.take(test.values >= least)
        if not len(liked):
            raise InputError(f"no test value is {least:g} or more, so none is relevant")
        return liked, float(least)

    @property
    def histories(self) -> Histories | None:
        return self.model.histories
