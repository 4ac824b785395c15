"""The settings of the commands that can be steps of a recipe. Each is a flag, and a key in the
recipe's table of that command's name."""

from collections.abc import Collection
from dataclasses import Field, dataclass
from typing import Any, ClassVar

from boxnorm.errors import InputError
from boxnorm.settings.fields import (
    FRACTION,
    NONE,
    SWITCH,
    TEXT,
    Kind,
    Settings,
    listing,
    number,
    one_of,
    setting,
    whole,
)
from boxnorm.settings.layout import Layout, implicit_setting
from boxnorm.settings.recipe import RANKING, Data, SingleFitSettings
from boxnorm.settings.shared import FitSettings
from boxnorm.settings.unused import ignored

LAYOUT = {field.name for field in Layout.declared()}
CELL_LAYOUT = LAYOUT - {"task", "target", "choice_set", "time_column"}
VALUE_ERRORS = ("rmse", "mae", "nmae", "relative_error")
UNCHANGED = ""  # stands for the value that a model was fitted with


def id_list(value: object) -> list[str]:
    """One id or a list of them. Text is never split, since an id may hold a comma."""
    ids = value if isinstance(value, list) else [value]
    if not all(type(one) in (str, int) for one in ids):
        raise TypeError
    return list(map(str, ids))


IDS = Kind("an id or a list of ids", id_list)


def path(doc: str, flag: str = "FILE") -> str | None:
    return setting(None, TEXT | NONE, doc, flag)


def model_path() -> str | None:
    return path("A folder from `fit --out`.", "MODEL")


def table_path() -> str | None:
    return path("Write the table to this .csv, .parquet or .xlsx file, here or at a URL.")


def labels_path() -> str | None:
    return path("A table of column ids and their titles, to show beside the ids.")


def field_of(settings: type[Settings], name: str) -> Field[object]:
    return next(field for field in settings.declared() if field.name == name)


def same_as(settings: type[Settings], name: str) -> Any:
    field = field_of(settings, name)
    return setting(field.default, **field.metadata)


def unchanged(name: str) -> Any:
    """A setting of a fit, which an update keeps unless it is given."""
    own = field_of(FitSettings, name).metadata
    kind = Kind(own["kind"].described, lambda x: x if x == UNCHANGED else own["kind"].parse(x))
    return setting(UNCHANGED, kind, own["doc"])


def option(name: str) -> str:
    """A setting in a message, for the reader of a command line and for that of a recipe."""
    return f"--{name.replace('_', '-')} (`{name}`)"


@dataclass(eq=False, repr=False)
class StepSettings(Layout):
    """`reading` names those options for reading files that the command has. `inputs` and `outputs`
    name its settings that are places."""

    reading: ClassVar[Collection[str]]
    inputs: ClassVar[tuple[str, ...]]
    outputs: ClassVar[tuple[str, ...]] = ("out",)

    @classmethod
    def declared(cls) -> list[Field[object]]:
        """An option for reading that it declares again is a setting of its own."""
        lacking = LAYOUT - {*cls.reading, *cls.__annotations__}
        return [field for field in super().declared() if field.name not in lacking]

    @property
    def layout(self) -> Layout:
        return Layout(**{name: getattr(self, name) for name in self.reading})

    def check_together(self) -> None:
        self.layout.check_together()

    def given(self, *names: str) -> list[str]:
        """Those of these settings that differ from their defaults."""
        return [name for name in names if getattr(self, name) != getattr(type(self), name)]

    def refuse(self, names: Collection[str], reason: str) -> None:
        if idle := self.given(*names):
            raise ignored(option(idle[0]), reason)

    def places(self, names: Collection[str]) -> list[str]:
        values = filter(None, (getattr(self, name) for name in names))
        return [one for value in values for one in (value if isinstance(value, list) else [value])]


@dataclass(eq=False, repr=False)
class IngestSettings(StepSettings):
    reading = (*LAYOUT, "implicit")
    inputs, outputs = ("files",), ("store",)

    files: Any = setting(
        None, TEXT | NONE | listing(TEXT), "A file, a Zarr array, or a data set's name.", "FILE"
    )
    store: Any = path("The folder to write. Only a store is replaced.", "STORE")
    block_cells: int | None = setting(
        None, whole(1) | NONE, "Cells in a block (default: up to 4 million).", "N"
    )
    implicit: bool | None = implicit_setting(flag="X")


@dataclass(eq=False, repr=False)
class UpdateSettings(StepSettings):
    reading = (*CELL_LAYOUT, "time_column")
    inputs = ("model", "file", "test", "row_features", "col_features")
    solving: ClassVar = ("tol", "max_iter", "max_time", "n_jobs")

    model: Any = model_path()
    file: str | None = path(
        "New cells. A rating replaces a known cell's value, and an event adds to its count."
    )
    out: str | None = path("Save here, and leave MODEL as it is.", "FOLDER")
    overwrite: bool = same_as(SingleFitSettings, "overwrite")
    test: str | None = same_as(SingleFitSettings, "test")
    row_features: str | None = same_as(Data, "row_features")
    col_features: str | None = same_as(Data, "col_features")
    tol: float | None = unchanged("tol")
    max_iter: int | None = unchanged("max_iter")
    max_time: float | None = unchanged("max_time")
    n_jobs: int | None = unchanged("n_jobs")

    def check_together(self) -> None:
        super().check_together()
        if not (self.file or self.row_features or self.col_features):
            raise InputError(
                "there is nothing to add; give a FILE (`file`), --row-features or --col-features"
            )
        if self.overwrite and not self.out:
            raise InputError("--overwrite (`overwrite`) goes with --out (`out`)")


@dataclass(eq=False, repr=False)
class ModelTestSettings(StepSettings):
    reading = CELL_LAYOUT
    inputs = ("model", "file", "baseline")

    model: Any = model_path()
    file: Any = path("Cells that the model was not fitted to.")
    error: str | None = setting(
        None,
        one_of(*VALUE_ERRORS, *RANKING) | NONE,
        "The figure that decides (default: rmse for ratings, and ndcg for clicks).",
    )
    threshold: float | None = setting(
        None, number(0) | NONE, "Fail if the figure is worse than this."
    )
    baseline: str | None = path("Another model, to test on the same cells.", "MODEL")
    max_worsening: float | None = setting(
        None,
        number(0) | NONE,
        "Fail if the figure is worse than the baseline's by more than this share, such as 0.02.",
    )
    top: int | None = setting(
        None, whole(1) | NONE, "The length of the lists that are tested (default: 10).", "N"
    )
    out: str | None = table_path()


@dataclass(eq=False, repr=False)
class PublishSettings(StepSettings):
    reading = ("encoding",)
    inputs = ("model", "labels")

    model: Any = model_path()
    name: str | None = setting(
        None, TEXT | NONE, "Register it under this name, as the next version.", "NAME"
    )
    run: str | None = setting(
        None, TEXT | NONE, "Add it to this run (default: the one that made it).", "RUN_ID"
    )
    out: str | None = path("Write the MLflow model here instead, and log nothing.", "FOLDER")
    landmarks: bool = setting(
        False, SWITCH, "Allow a kernel model, which holds the features of some training examples."
    )
    with_history: bool = setting(
        False,
        SWITCH,
        "Ship the training cells too, so that a request for a list may just name a row.",
    )
    labels: str | None = labels_path()


@dataclass(eq=False, repr=False)
class PredictSettings(StepSettings):
    reading = ("row_column", "col_column", "decimal", "encoding")
    inputs = ("model", "pairs")

    model: Any = model_path()
    pairs: Any = path(
        "A row id and a column id on each line; or a table with the task and its features.", "PAIRS"
    )
    out: str | None = table_path()
    task: str | None = setting(
        None,
        TEXT | NONE,
        "The column of task labels, if not the one that the model was fitted with.",
        "COLUMN",
    )
    every_task: bool = setting(
        False, SWITCH, "The table has features alone: predict each of its lines for every task."
    )
    interval: float | None = setting(
        None,
        FRACTION | NONE,
        "Add the columns low and high, between which this share of values should lie.",
        "LEVEL",
    )


@dataclass(eq=False, repr=False)
class RecommendSettings(StepSettings):
    reading = CELL_LAYOUT
    inputs = ("model", "rows", "new", "test", "labels", "candidates", "exclude", "exclude_pairs")
    subjects: ClassVar = ("row", "rows", "new", "similar", "test")

    model: Any = model_path()
    top: int = setting(10, whole(1), "Columns for each row.", "N")
    out: str | None = table_path()
    row: list[str] | None = setting(None, IDS | NONE, "These rows.", "ID")
    rows: str | None = path("The rows that this file lists.")
    new: str | None = path("New rows, from their own cells. The model is not changed.")
    similar: list[str] | None = setting(
        None,
        IDS | NONE,
        "In place of rows: list the columns most like these, or like each one.",
        "ID",
    )
    test: str | None = path(
        "In place of lists: how well they find these cells, beside the most popular columns."
    )
    order: str | None = setting(
        None,
        one_of("chance", "prediction") | NONE,
        "chance: by the chance that a row will choose and like a column; or prediction. [chance]",
    )
    relevant: float | None = setting(
        None,
        number() | NONE,
        "The least value that counts as liked (default: the training values' mean; "
        "among those of --test, their own).",
    )
    explain: bool = setting(
        False,
        SWITCH,
        "Add `because`: the column in the row's history that adds most to each score.",
    )
    labels: str | None = labels_path()
    include_rated: bool = setting(False, SWITCH, "The row's own columns too.")
    candidates: str | None = path("Only the columns that this lists.")
    exclude: str | None = path("Never the columns that this lists.")
    exclude_pairs: str | None = path("Never these pairs of a row id and a column id.")
    n_jobs: int | None = same_as(FitSettings, "n_jobs")

    def check_together(self) -> None:
        super().check_together()
        if len(subjects := self.given(*self.subjects)) > 1:
            raise InputError(f"{option(subjects[0])} is not allowed with {option(subjects[1])}")
        if self.similar is not None:
            of_rows = ("include_rated", "exclude_pairs", "explain", "order", "relevant")
            self.refuse(of_rows, "--similar lists columns for no row")
        if self.test:
            self.refuse(("explain", "labels"), "--test prints no lists")
        if self.order == "prediction":
            self.refuse(["explain"], "a prediction is no sum over a row's history")
        if self.order == "prediction" and not self.test:
            self.refuse(["relevant"], "the order is by prediction")


# By the name of the command and of its table, in the order in which a job takes them.
STEPS: dict[str, type[StepSettings]] = {
    "ingest": IngestSettings,
    "update": UpdateSettings,
    "test": ModelTestSettings,
    "publish": PublishSettings,
    "predict": PredictSettings,
    "recommend": RecommendSettings,
}
