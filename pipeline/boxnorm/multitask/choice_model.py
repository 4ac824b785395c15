"""The estimator for choices among alternatives."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from boxnorm.data.cells import Cells, Floats, numbers
from boxnorm.data.choice_sets import ChoiceSets
from boxnorm.data.frames import as_pandas
from boxnorm.data.ids import IdMap
from boxnorm.errors import InputError
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.estimator import checked_weights
from boxnorm.fitting.problem import Inputs
from boxnorm.multitask.estimators import TaskEstimator, warn_of_unknown
from boxnorm.multitask.inputs import name_of, one_each
from boxnorm.multitask.model import chosen_values
from boxnorm.settings import TaskSettings
from boxnorm.settings.supervised import ChoiceSettings

ROUTED = {"task": True, "choice_set": True}


@dataclass(eq=False, repr=False, kw_only=True)
class ChoiceModel(ChoiceSettings, TaskEstimator):
    """A conditional logit for each respondent, all fitted together.

    A line of X is one alternative, and task t chooses it from its set with a chance proportional
    to exp(x @ W[t]). By default the rows of W have a normal distribution whose mean and covariance
    are learnt from the choices, and chances are averaged over each task's posterior. With another
    `norm`, or any of `lam`, `k`, `a` or `threshold` given, the fit minimises the convex

        - sum over sets of c * log(the chosen line's chance) + lam * Omega(W - its mean row)

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    tasks_, coef_
        The labels, and for each a row of coefficients in the features' own units.
    objective_, gap_, converged_, stop_reason_, rank_, lam_, k_, a_, search_results_, history_
        As for `MatrixCompletion`. Where the covariance is learnt, `objective_` is a bound on minus
        the log evidence, `gap_` is None, and `lam_`, `k_` and `a_` give the box that holds it.
    """

    __metadata_request__fit: ClassVar = ROUTED
    __metadata_request__predict: ClassVar = ROUTED
    __metadata_request__predict_proba: ClassVar = ROUTED
    __metadata_request__score: ClassVar = ROUTED

    def fit(
        self, X: Any, y: Any, task: Any = None, choice_set: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit to a line for each alternative, with `y` 1 for each set's chosen line and else 0.

        `task` and `choice_set` hold a label for each line, or name columns of X, which later calls
        then find for themselves. A line whose attributes are all blank or 0 is "none".
        """
        settings = TaskSettings.parse(self.values())
        cells = self._choices(X, y, task, choice_set, sample_weight, reset=True)
        settings.cv = self._splits(settings.cv, X, y, np.arange(len(cells)))
        if isinstance(settings.cv, list):
            check_sets_are_whole(cells, settings.cv)
        return self._run(partial(fit_model, settings, Inputs(cells)))

    def partial_fit(
        self, X: Any, y: Any, task: Any = None, choice_set: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add choices, of known or new tasks. Settings that a search chose are kept."""
        if not hasattr(self, "_fit"):
            return self.fit(X, y, task, choice_set, sample_weight)
        more, fit = self._choices(X, y, task, choice_set, sample_weight), self._fit
        chosen = chosen_values(fit.choice) if fit.model.roots is None else {}
        settings = TaskSettings.parse(self.values() | chosen)
        inputs = Inputs(fit.cells().cells().followed_by(more))
        return self._run(partial(fit_model, settings, inputs), is_update=True)

    def add_tasks(
        self, X: Any, y: Any, task: Any = None, choice_set: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit new tasks from their few choices and what was learnt. The others do not change."""
        check_is_fitted(self)
        return self._with_tasks(self._choices(X, y, task, choice_set, sample_weight))

    def predict_proba(self, X: Any, task: Any = None, choice_set: Any = None) -> Floats:
        """Each line's chance of being chosen. An unknown task is one drawn from the population."""
        return self._chances(X, task, choice_set)[0]

    def predict(self, X: Any, task: Any = None, choice_set: Any = None) -> Any:
        """1 for each set's likeliest line, and 0 for the others."""
        chances, tasks, sets = self._chances(X, task, choice_set)
        return ChoiceSets.of(*IdMap.encode(tasks), sets).likeliest(chances)

    def score(
        self, X: Any, y: Any, task: Any = None, choice_set: Any = None, sample_weight: Any = None
    ) -> float:
        """The hit rate: the share of the sets whose likeliest line was chosen."""
        check_is_fitted(self)
        errors = self._fit.model.errors(self._choices(X, y, task, choice_set, sample_weight))
        assert errors.wrong is not None
        return 1 - errors.wrong / errors.weight

    def _chances(self, X: Any, task: Any, sets: Any) -> tuple[Floats, Any, Any]:
        check_is_fitted(self)
        X, task, sets = self._apart(X, task, sets)
        features = self._features(X)
        tasks = one_each(self._only_task() if task is None else task, len(features))
        sets = one_each(sets, len(features))
        chances, unknown = self._fit.model.chances(tasks, sets, features)
        warn_of_unknown(unknown, len(chances))
        return chances, tasks, sets

    def _apart(self, X: Any, task: Any, sets: Any, reset: bool = False) -> tuple[Any, Any, Any]:
        X, task = self._separated(X, task, reset)
        X, sets = self._separated(X, sets, reset, "choice_set")
        if sets is None or (reset and np.isscalar(sets)):
            raise InputError("choice_set must name a column of X, or hold each line's set")
        return X, task, sets

    def _choices(
        self, X: Any, y: Any, task: Any, sets: Any, weights: Any, reset: bool = False
    ) -> Cells:
        X, task, sets = self._apart(X, task, sets, reset)
        if reset:
            schema = self._schema(X, choice_set=name_of(sets) or "choice_set")
            schema = replace(schema, task=name_of(task))
        else:
            schema = self._fit.model.schema
        features = self._features(X, schema)
        count, y = len(features), as_pandas(y)
        if isinstance(y, pd.Series) and y.dtype.kind in "biuf":
            y = y.to_numpy(float, na_value=np.nan)
        tasks = self._labels(task, np.zeros(count), reset)
        weights, sets = checked_weights(as_pandas(weights), count), one_each(sets, count)
        return Cells.from_examples(tasks, features, numbers(y, "y", count), weights, schema, sets)


ChoiceModel.document()


def check_sets_are_whole(cells: Cells, splits: list[Any]) -> None:
    sets = cells.places()
    for part in (part for split in splits for part in split):
        if np.isin(sets, sets[part]).sum() > len(part):
            raise InputError("cv cuts through a choice set; give a fraction or a number of folds")
