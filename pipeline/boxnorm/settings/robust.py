"""The choice between the squared loss and Huber's, for completion and multitask learning."""

from dataclasses import dataclass

from boxnorm.errors import InputError
from boxnorm.settings.fields import AUTO, POSITIVE, Searchable, one_of, searchable, setting
from boxnorm.settings.shared import FitSettings


@dataclass(eq=False, repr=False, kw_only=True)
class RobustSettings(FitSettings):
    loss: str = setting(
        AUTO,
        one_of(AUTO, "squared", "huber"),
        "squared, or huber, which limits the pull of far-out values. If lam is auto too, auto "
        "tries huber where some values lie far out.",
    )
    delta: Searchable[float] = setting(
        AUTO,
        searchable(POSITIVE),
        "Huber's loss: the error from which it grows linearly. auto also leaves out gross values.",
    )

    def check_together(self) -> None:
        super().check_together()
        if self.delta != AUTO and self.loss != "huber":
            raise InputError("delta belongs to Huber's loss; set loss to huber, or leave it out")
