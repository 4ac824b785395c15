"""`predict` and `recommend`: a saved model's answers, worked out here or on a cluster."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pyarrow as pa

from boxnorm.data.ids import with_short_dates
from boxnorm.errors import InputError
from boxnorm.execution import open_workers
from boxnorm.execution.dask.kept import kept
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.registry import predictor_for
from boxnorm.fitting.result import Fit, Model
from boxnorm.fitting.saved import SavedModel
from boxnorm.fitting.serving import Answers, Query
from boxnorm.io.model_inputs import read_id_list, read_like, read_pairs_like
from boxnorm.io.options import check_options
from boxnorm.io.table_parts import Finish, Part, draft_of
from boxnorm.io.writers import check_target, write_tables
from boxnorm.plurals import counted
from boxnorm.recommendation.labels import LabelFile, Labels
from boxnorm.recommendation.list_model import list_model_of
from boxnorm.recommendation.lists import Ranker, Request, Selection, TopLists
from boxnorm.recommendation.testing import ranking_scores
from boxnorm.settings.steps import PredictSettings, RecommendSettings

if TYPE_CHECKING:
    from boxnorm.execution.dask.connect import Client

log = logging.getLogger("boxnorm")

Facts = dict[str, Any]


class Scoring(ABC):
    """An answer that is a table. `finish` adds to each of the workers' parts."""

    finish: Finish | None = None
    can_be_shared = True  # among workers

    def __init__(self, settings: PredictSettings | RecommendSettings, lasting: bool) -> None:
        self.out = settings.out
        if self.out:
            check_target(self.out, *settings.places(settings.inputs))
        self.fit: Fit[Model] = load_fit(settings.model, lasting)
        saved = SavedModel.of(self.fit)
        assert saved
        self.saved = saved

    @abstractmethod
    def tables(self) -> tuple[Iterable[pa.Table], Facts]:
        """The answer, worked out on this machine's threads."""

    @abstractmethod
    def parts(self, slots: int) -> Sequence[Callable[[], Part]]:
        """The same lines, as tasks for so many workers."""

    @abstractmethod
    def facts(self, n_lines: int, n_unknown: int) -> Facts:
        """What to say of an answer whose parts have these totals."""

    def write(
        self, client: "Client | None", say: Callable[[str], None], mark: str | None = None
    ) -> Facts:
        """Write the file `out`. `mark` names the workers' draft of it."""
        assert self.out
        if client is None or not self.can_be_shared:
            tables, facts = self.tables()
            return {"out": self.out, "n_lines": write_tables(tables, self.out)} | facts
        draft = draft_of(self.out, mark or uuid4().hex[:8])
        with open_workers(client, places=[self.saved.place]) as workers:
            n_lines, n_unknown = draft.write(self.parts(workers.slots), workers, self.finish, say)
        return {"out": self.out, "n_lines": n_lines} | self.facts(n_lines, n_unknown)


class Predictions(Scoring):
    def __init__(self, settings: PredictSettings) -> None:
        super().__init__(settings, lasting=False)
        model, problem = settings.model, self.fit.model.problem
        if not (predictor := predictor_for(problem)):
            raise InputError(f"{model} is a model of the kind {problem!r}; load it in Python")
        self.predictor = predictor
        self.query = Query(
            model,
            settings.pairs,
            settings.layout,
            settings.task,
            settings.every_task,
            settings.interval,
        )
        self.model = predictor.calibrated(self.fit) if settings.interval else self.fit.model

    def tables(self) -> tuple[Iterable[pa.Table], Facts]:
        columns, n_unknown = self.predictor.predict_file(self.model, self.query)
        table = answer_table(columns)
        return [table], self.facts(len(table), n_unknown)

    def parts(self, slots: int) -> Sequence[Callable[[], Part]]:
        parts = self.predictor.file_parts(self.model, self.query, slots)
        return [partial(predicted, self.saved, part) for part in parts]

    def facts(self, n_lines: int, n_unknown: int) -> Facts:
        if n_unknown:
            log.warning(
                f"{n_unknown:,} of {counted(n_lines, 'line')} {'has' if n_unknown == 1 else 'have'}"
                " an id that the model does not know; such a line gets the mean, plus what is known"
            )
        return {"n_unknown": n_unknown}


def predicted(saved: SavedModel, part: Callable[[Any], Answers]) -> Part:
    columns, n_unknown = part(saved.open().model)
    return answer_table(columns), n_unknown


def answer_table(columns: dict[str, Any]) -> pa.Table:
    table = pa.table(columns)
    return pa.table(list(map(with_short_dates, table.columns)), table.column_names)


class Lists(Scoring):
    def __init__(self, settings: RecommendSettings) -> None:
        super().__init__(settings, lasting=True)
        self.settings, layout = settings, settings.layout
        lists = settings.rows, settings.candidates, settings.exclude, settings.labels
        cells = settings.test, settings.new
        check_options(layout, cells, pairs=[settings.exclude_pairs], ids=lists)
        self.model = model = list_model_of(self.fit, settings.n_jobs)
        if model.implicit:
            settings.refuse(("order", "relevant"), f"{settings.model} is a model of clicks")
        self.is_similar, self.can_be_shared = settings.similar is not None, not settings.new
        if self.fit.facts.get("holdout_kept") and not (any(cells) or self.is_similar):
            log.warning("the model has not seen its --holdout, so it may offer rows those columns")

        row_ids, col_ids = model.ids
        names, pairs = (row_ids.name, col_ids.name), settings.exclude_pairs
        self.read = partial(read_like, layout=replace(layout, implicit=model.implicit), names=names)
        candidates, excluded = (
            read_id_list(path, "col", col_ids, layout) if path else None
            for path in (settings.candidates, settings.exclude)
        )
        self.request = Request(
            n=settings.top,
            exclude_rated=not settings.include_rated,
            candidates=candidates,
            exclude=excluded,
            exclude_pairs=read_pairs_like(pairs, layout, names) if pairs else None,
            explain=settings.explain,
            order=settings.order,
            relevant=settings.relevant,
        )
        if settings.labels:
            self.finish = Labels.of(LabelFile(settings.labels, layout.encoding), col_ids).added_to

    def ranking_scores(self) -> Facts:
        assert self.settings.test
        return ranking_scores(self.model, self.read(self.settings.test), self.request)

    @cached_property
    def top(self) -> TopLists:
        settings, model = self.settings, self.model
        if self.is_similar:
            return model.similarity().lists(settings.similar or None, self.request, model.n_jobs)
        ids: Any = settings.row
        if settings.rows:
            ids = read_id_list(settings.rows, "row", model.ids[0], settings.layout)
        return model.top_lists(ids, self.request, self.read(settings.new) if settings.new else None)

    def tables(self) -> tuple[Iterable[pa.Table], Facts]:
        tables = self.top.tables()
        return map(self.finish, tables) if self.finish else tables, self.facts(0, 0)

    def parts(self, slots: int) -> Sequence[Callable[[], Part]]:
        return [partial(listed, self.saved, self.is_similar, one) for one in self.top.parts(slots)]

    def facts(self, n_lines: int, n_unknown: int) -> Facts:
        return {} if self.is_similar else {"n_unknown": self.top.n_unknown}


def listed(saved: SavedModel, is_similar: bool, part: Selection) -> Part:
    """The unknown rows have been counted where the parts were cut."""

    def ranker() -> Ranker:
        model = list_model_of(fit, 1)
        return model.similarity() if is_similar else model.ranker(part.request)

    fit = saved.open()
    lists = TopLists.of(kept((saved, is_similar, part.request), ranker), part)
    return pa.concat_tables(lists.tables()), 0
