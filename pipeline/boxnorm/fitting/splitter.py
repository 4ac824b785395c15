"""Dividing a fit's data into test, validation and training parts, all in one shape."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.splits import TEST, hold_out
from boxnorm.errors import InputError, NothingToTrainOn
from boxnorm.fitting.problem import Context
from boxnorm.fitting.registry import AnyProblem
from boxnorm.fitting.result import Model
from boxnorm.metrics.pointwise import Errors
from boxnorm.metrics.scorer import Scorer
from boxnorm.search.choice import Choice
from boxnorm.search.folds import split_for_validation
from boxnorm.search.trials import Fold
from boxnorm.settings import AUTO, FitSettings
from boxnorm.settings.splits import BY_ID, BY_TIME, WITH_NEW_IDS
from boxnorm.solver.optimizer import Optimizer, Point

log = logging.getLogger("boxnorm")

MIN_VALIDATION = 5  # measurements, unless `cv` is given


class Splitter:
    """`by` is the setting `split_by`. `data.splits` says which cells each word takes."""

    def __init__(self, context: Context[FitSettings]) -> None:
        self.executor, self.settings = context.executor, context.settings
        self.inputs, self.seed = context.inputs, context.seed
        self.by = self.settings.split_by or "cell"

    def test(
        self, make: Callable[[Dataset], AnyProblem], data: Dataset
    ) -> tuple[AnyProblem, Cells | Dataset | None]:
        """The problem on the training data, and the test data."""
        test = self.inputs.test
        if not isinstance(test, float):
            problem = make(data)
            if test is not None:
                problem.check_test(test)
            return problem, test
        by = self.by
        train, held_out = hold_out(
            data, test, self.seed, TEST, by=by, total=self.executor.total_over
        )
        problem = make(train)
        if not problem.scorer(held_out).count:
            few = "so few values" if by == "cell" else f"these values by {by}"
            ties = ", since equal times stay together" if by in BY_TIME else ""
            raise InputError(f"a holdout of {test:g} of {few} holds none{ties}")
        return problem, held_out

    def folds(self, problem: AnyProblem, data: Dataset) -> list[tuple[AnyProblem, Dataset, Fold]]:
        """For each split of the data: the problem on its training part, the rest, and the fold.

        They are split as the test is, if that can be done. An update may have brought no times.
        A new id without side features gets offsets alone, and so could not judge the factors.
        """
        by, inputs = self.by, self.inputs
        features = inputs.row_features if by == "new-rows" else inputs.col_features
        if by in BY_ID and not (features or data.schema):
            cause = "they have no side features"
        elif by in BY_TIME and not data.has_times:
            cause = "some cells have no times"
        elif (folds := self._folds_by(by, problem, data)) or by == "cell":
            return folds
        else:
            cause = "too few values would validate"
        log.warning(f"the search validates by cell, and not by {by}: {cause}")
        return self._folds_by("cell", problem, data)

    def _folds_by(
        self, by: str, problem: AnyProblem, data: Dataset
    ) -> list[tuple[AnyProblem, Dataset, Fold]]:
        settings, given = self.settings, self.inputs.data
        cv = 0.1 if settings.cv == AUTO and not settings.refit else settings.cv
        is_whole = isinstance(given, Cells) and not isinstance(self.inputs.test, float)
        in_order = given if isinstance(given, Cells) and is_whole else None
        folds = []
        splits = split_for_validation(
            cv, data, problem.n_observed, self.seed, in_order, by, self.executor.total_over
        )
        for train, held in splits:
            with suppress(NothingToTrainOn):
                part = problem.on(train)
                if (scorer := part.scorer(held, validates=True)).count:
                    of_models = part.model_scorer(held) if by in WITH_NEW_IDS else None
                    errors = partial(model_errors, part, of_models) if of_models else None
                    fold = Fold(part.optimizer, scorer, errors, part.trial_rounds)
                    folds.append((part, held, fold))
        too_few = sum(fold.scorer.count for _, _, fold in folds) < MIN_VALIDATION
        return [] if too_few and settings.cv == AUTO else folds


def model_errors(
    problem: AnyProblem,
    scorer: Scorer[Model],
    optimizer: Optimizer[Point],
    point: Point,
    choice: Choice,
) -> Errors:
    model = problem.model(optimizer, point, choice)
    return scorer.errors(model, [model.rank])[0]
