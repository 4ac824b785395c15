"""The settings of fits to examples that have features: many tasks, one matrix, or one vector."""

from dataclasses import dataclass

from boxnorm.errors import InputError
from boxnorm.settings.fields import (
    AUTO,
    NONE,
    POSITIVE,
    SWITCH,
    Searchable,
    number,
    one_of,
    searchable,
    setting,
    whole,
)
from boxnorm.settings.robust import RobustSettings
from boxnorm.settings.shared import FitSettings, norm_name

LANDMARKS = 300


@dataclass(eq=False, repr=False, kw_only=True)
class MatrixSettings(FitSettings):
    fit_intercept: bool = setting(True, SWITCH, "Fit an intercept, one for each task.")


@dataclass(eq=False, repr=False, kw_only=True)
class ScaledSettings(FitSettings):
    standardize: bool = setting(
        True, SWITCH, "Penalise the coefficients of features scaled to unit variance."
    )


@dataclass(eq=False, repr=False, kw_only=True)
class FeatureSettings(ScaledSettings, MatrixSettings):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class VectorSettings(FeatureSettings):
    norm: str = setting(
        "k-support",
        norm_name(for_matrices=False),
        "The penalty on the coefficients' sizes. trace is the lasso; ordered is offered too.",
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ChoiceSettings(ScaledSettings):
    """Those of many tasks that have no intercepts."""

    problem = "multitask"

    center: bool = setting(
        True, SWITCH, "Penalise each task's difference from a shared, mean task."
    )
    bias_ridge: Searchable[float] | None = setting(
        None,
        searchable(number(0)) | NONE,
        "The ridge on the mean task. None follows lam: auto if lam is, else 0.",
    )
    kernel: str | None = setting(
        None,
        one_of("rbf", "laplacian", "poly", "linear") | NONE,
        "Multitask: rbf, laplacian, poly or linear.",
    )
    kernel_gamma: float | None = setting(
        None,
        POSITIVE | NONE,
        "The kernel's gamma, as in scikit-learn. None is 1 over the number of features.",
    )
    landmarks: int = setting(
        LANDMARKS,
        whole(1),
        "A kernel is exact for up to this many distinct examples, and Nystroem's above.",
    )

    def check_together(self) -> None:
        super().check_together()
        if self.kernel_gamma and self.kernel in (None, "linear"):
            raise InputError("kernel_gamma needs a kernel other than linear")


@dataclass(eq=False, repr=False, kw_only=True)
class MultitaskSettings(ChoiceSettings, MatrixSettings):
    intercept_ridge: Searchable[float] | None = setting(
        None,
        searchable(number(0)) | NONE,
        "Multitask: the ridge that shrinks the tasks' intercepts towards a common one. "
        "None follows lam: auto if lam is, else 0.",
    )

    def check_together(self) -> None:
        super().check_together()
        if self.intercept_ridge and not self.fit_intercept:
            raise InputError("intercept_ridge needs intercepts; leave it out, or fit them")


@dataclass(eq=False, repr=False, kw_only=True)
class TaskSettings(MultitaskSettings, RobustSettings):
    """In Python the estimator's class says which loss. Flags and recipes say it here."""

    loss: str = setting(
        AUTO,
        one_of(AUTO, "squared", "huber", "logistic"),
        "squared, huber or, for tasks, logistic. auto is logistic for a text target; otherwise, if "
        "lam is auto too, it tries huber where some values lie far out.",
    )
