"""The scikit-learn estimator for clicks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.side_features import tables_of
from boxnorm.io.sources import in_memory
from boxnorm.recommendation.list_methods import ListEstimator
from boxnorm.recommendation.model import ClickModel
from boxnorm.recommendation.update import ClickUpdate
from boxnorm.settings import ClickSettings
from boxnorm.settings.splits import BY_TIME


@dataclass(eq=False, repr=False, kw_only=True)
class Recommender(ClickSettings, ListEstimator[ClickModel]):
    """Learns top lists from clicks, purchases or other events, by minimising

        1/2 * |N - N W|^2 + lam * Omega(W)

    where N holds the events, with rows and columns divided by powers of their counts, and Omega is
    a norm of W's singular values. A row's scores are its events times W.

    A setting that is "auto" or a list is chosen by the NDCG on validation cells.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    validation_ndcg_ : float or None
        That of the chosen settings, for lists of `top` columns.
    lam_, k_, a_, rank_cap_, row_weighting_, col_weighting_, popularity_, ...
        The value used for each setting that can be searched. None for one that the norm lacks.
    n_cells_, n_repeats_, n_returns_ : int
        The cells with events; the lines that repeat a cell; and those with a negative count.
    objective_, gap_ : float
        The value minimised, by the leading components alone; and its certified relative duality
        gap, which is None unless they are all the components.
    search_results_, history_ : DataFrame
        A row for each trial of the search, and for each round of the final solve.
    row_ids_, col_ids_, col_factors_, singular_values_
        The low-rank part of W is `(col_factors_ * singular_values_) @ col_factors_.T`.
    """

    implicit = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        col_features: Any = None,
        times: Any = None,
    ) -> Self:
        """Fit to pairs of ids `X` with any counts `y`, or to a sparse matrix, a file or a store.

        A cell's counts, each times its weight, add up. A negative one is a return. `col_features`
        is a DataFrame indexed by id, or a file whose first column holds the ids. With `times`, a
        number or date for each pair, validation takes the latest events unless `split_by` is set.
        """
        settings = ClickSettings.parse(self.values())
        if times is not None:
            settings.split_by = settings.split_by or "time"
        data = self._data(X, y, sample_weight, times=times, timed=settings.split_by in BY_TIME)
        return self._run(partial(fit_model, settings, Inputs(data, *tables_of(None, col_features))))

    def partial_fit(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        col_features: Any = None,
        times: Any = None,
    ) -> Self:
        """Add events, in known or new rows and columns, and fit again.

        They add to a known cell's count, and need times if the earlier ones have them.
        What the search chose is kept until the data have grown
        by half. A table of side features adds to the earlier one, and may come alone.
        """
        if not hasattr(self, "_fit"):
            return self.fit(X, y, sample_weight, col_features, times)
        more, timed = None, self._fit.cells().has_times
        if X is not None:
            more = in_memory(self._data(X, y, sample_weight, self._id_names, times, timed))
        settings = self.values() | {"split_by": self.split_by or self._fit.settings["split_by"]}
        update = ClickUpdate(self._fit, settings, more, tables_of(None, col_features))
        return self._run(update.run, is_update=True)

    def score(self, X: Any, y: Any = None) -> float:
        """The NDCG of lists of `top` columns, on these test events."""
        return float(self.ranking_scores(X, y, self.top)["ndcg"])

    @property
    def _id_names(self) -> tuple[str | None, str | None]:
        return self._fit.model.id_names

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        ids = {"row_ids": model.row_ids.labels, "col_ids": model.col_ids.labels}
        return ids | {"col_factors": model.factor[:, : model.rank]}


Recommender.document()
