"""The settings that every fit has: its norm, its solver, its search, and where it runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from boxnorm.errors import InputError
from boxnorm.settings.fields import (
    AUTO,
    FRACTION,
    NONE,
    POSITIVE,
    SWITCH,
    Given,
    Kind,
    Searchable,
    Settings,
    Values,
    number,
    one_of,
    options,
    satisfying,
    searchable,
    setting,
    to_int,
    whole,
)
from boxnorm.settings.splits import HELD_OUT

if TYPE_CHECKING:
    from boxnorm.norms.names import Named

CvSplit = tuple[Given, Given]  # the positions of the training cells, and of the validation cells

USUAL_NORMS = ("box", "k-support", "trace", "elastic-net", "frobenius")
UNSET = {"k": AUTO, "a": AUTO, "b": 1.0, "gamma": AUTO}


class CvSplitter(Protocol):
    """As in scikit-learn."""

    def split(self, X: Given, y: Given, /) -> Iterable[CvSplit]: ...


CrossValidation = float | str | CvSplitter | list[CvSplit]

SPLITTER: Kind[CvSplitter] = satisfying(
    "a scikit-learn splitter", lambda x: hasattr(x, "get_n_splits")
)
SPLITS: Kind[list[CvSplit]] = satisfying(
    "its list of splits", lambda x: isinstance(x, list) and all(len(s) == 2 for s in x)
)
CLIENT: Kind[object] = satisfying(
    "a Dask client or address", lambda x: isinstance(x, str) or hasattr(x, "submit")
)


def norms() -> "dict[str, Named]":
    from boxnorm.norms import NORMS  # with NumPy, which `--help` does without

    return NORMS


def norm_name(for_matrices: bool) -> Kind[str]:
    def parse(name: Given) -> str:
        known = [n for n, norm in norms().items() if norm.for_matrices or not for_matrices]
        return str(one_of(*known).check("norm", name))

    return Kind("a norm's name", parse, USUAL_NORMS)


def shape(kind: Kind[float], doc: str) -> Searchable[float]:
    """A setting that only some norms have. None is as good as leaving it out."""
    either = searchable(kind)
    return setting(
        AUTO, Kind(either.described, lambda x: AUTO if x is None else either.parse(x)), doc
    )


@dataclass(eq=False, repr=False, kw_only=True)
class FitSettings(Settings):
    problem: ClassVar[str]  # its name in the registry

    norm: str = setting(
        "box",
        norm_name(for_matrices=True),
        f"The penalty on singular values: {', '.join(USUAL_NORMS)}.",
    )
    lam: Searchable[float] = setting(AUTO, searchable(POSITIVE), "The penalty's weight.")
    k: Searchable[float] = shape(
        number(1), "Box and k-support: from 1, the trace norm, up towards Frobenius."
    )
    a: Searchable[float] = shape(
        number(0), "Box: the lower bound on its weights. 0 gives the k-support norm."
    )
    b: float = setting(1.0, POSITIVE, "Box: the upper bound on its weights.")
    gamma: Searchable[float] = shape(
        number(0), "Elastic net: the weight of the squared Frobenius term."
    )
    threshold: Searchable[int | None] = setting(
        None, searchable(whole(1) | NONE), "Keep this many leading components after solving."
    )
    tol: float = setting(1e-3, POSITIVE, "Stop at this relative duality gap.")
    refine: int = setting(
        3, whole(0), "Refinement sweeps after each prox step. 0 gives plain accelerated prox steps."
    )
    max_iter: int = setting(1000, whole(1), "The most rounds, of one prox step each.")
    max_time: float | None = setting(None, POSITIVE | NONE, "The most seconds, search included.")
    cv: CrossValidation = setting(
        AUTO,
        FRACTION | whole(2) | one_of(AUTO) | SPLITTER | SPLITS,
        "What validates a search: a fraction of the data, or a number of folds. "
        "auto holds out a tenth or, if the data are few, a fifth or several parts in turn.",
    )
    split_by: str | None = setting(
        None,
        one_of(*HELD_OUT) | NONE,
        "What a holdout and validation take. cell: any cells; row: some of each row's; position: "
        "each row's last columns; time: the latest cells; latest: each row's latest; new-rows, "
        "new-cols: whole ids. None is cell, or follows a holdout's time column or a sweep's split.",
    )
    refit: bool = setting(True, SWITCH, "After a search, fit to the validation cells too.")
    random_state: int | None = setting(
        0, whole(0) | NONE, "The seed of splits and random subspaces."
    )
    n_jobs: int | None = setting(
        -1,
        satisfying("a whole number other than 0", bool, to_int) | NONE,
        "Threads. -1 is one for each core.",
    )
    client: Any = setting(
        None, NONE | CLIENT, "A Dask client, or its scheduler's address.", flag=None
    )
    verbose: bool = setting(
        False,
        Kind("true or false", lambda x: bool(whole(0).parse(int(x)))),
        "Print a line for each trial and round.",
    )

    def check_together(self) -> None:
        for name, unset in UNSET.items():
            if name not in norms()[self.norm].shape and getattr(self, name) != unset:
                raise InputError(f"the {self.norm} norm has no setting {name}; leave it out")
        for a in options(self.a):
            if a >= self.b:
                raise InputError(f"the box norm needs a < b; got a={a:g} and b={self.b:g}")

    def recorded(self) -> Values:
        """What was asked for, as JSON can hold it. A splitter cannot be stored."""
        values = {field.name: getattr(self, field.name) for field in self.declared()}
        return values | ({} if isinstance(self.cv, int | float | str) else {"cv": AUTO})
