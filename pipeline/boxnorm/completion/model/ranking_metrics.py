"""How well the top of a ranking finds the test cells that were liked."""

from dataclasses import replace
from typing import Any

import numpy as np

from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.recommending import Recommender, Request
from boxnorm.completion.testing import refuse_training_cells
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN
from boxnorm.errors import InputError
from boxnorm.execution import open_executor


def ranking_scores(
    model: FactoredModel, test: Cells, request: Request, relevant: float | None, n_jobs: int | None
) -> dict[str, Any]:
    """NDCG and recall at n, as means over the rows with a test value of `relevant` or more.

    Gains are 0 or 1. A relevant cell that cannot be recommended, as in a column that the model
    does not know, counts as a miss for the model and for the baseline alike.
    """
    test = test.observed()
    if not len(test):
        raise InputError("the test cells hold no values")
    assert model.observed
    with open_executor(None, n_jobs) as executor:
        refuse_training_cells(model.observed.data, test, executor)
    if relevant is None:
        relevant = min(test.values.mean(), test.values.max())
    liked = test.take(test.values >= relevant)
    if not len(liked):
        raise InputError(f"no test value is {relevant:g} or more, so none is relevant")
    width = len(test.col_ids)
    cells = np.unique(liked.rows.astype(np.int64) * width + liked.cols)
    rows, counts = np.unique(cells // width, return_counts=True)
    in_test = test.col_ids.positions(model.cols.ids.text)

    facts: dict[str, Any] = {"n": request.n, "relevant": float(relevant), "n_rows": len(rows)}
    for prefix, ranker in (("", model), ("popularity_", by_popularity(model))):
        recommender = Recommender(ranker, test.row_ids.labels[rows], request, n_jobs)
        discounts = 1 / np.log2(2 + np.arange(max(recommender.n, min(request.n, counts.max()))))
        ideal = discounts.cumsum()[np.minimum(counts, request.n) - 1]
        ndcg = recall = 0.0
        for ranked in recommender:
            cols, place = in_test[ranked.cols], np.searchsorted(ranked.rows, ranked.rows)
            offered = rows[ranked.rows] * width + cols
            hits = np.flatnonzero((cols != UNKNOWN) & np.isin(offered, cells))
            ndcg += np.sum(discounts[hits - place[hits]] / ideal[ranked.rows[hits]])
            recall += np.sum(1 / counts[ranked.rows[hits]])
        facts[f"{prefix}ndcg"], facts[f"{prefix}recall"] = (
            float(total / len(rows)) for total in (ndcg, recall)
        )
    return facts | {"n_unknown": recommender.n_unknown}


def by_popularity(model: FactoredModel) -> FactoredModel:
    """A model that scores a column by its number of training cells."""
    assert model.observed
    counts = model.observed.column_counts().astype(np.float64)
    rows, cols = (
        SideFactors(fitted.ids, offsets, np.zeros((len(offsets), 0)))
        for fitted, offsets in ((model.rows, np.zeros(len(model.rows.ids))), (model.cols, counts))
    )
    return replace(model, mean=0.0, rows=rows, cols=cols, spectrum=np.zeros(0), diffuse=None)
