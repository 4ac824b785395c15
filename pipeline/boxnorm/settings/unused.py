"""Which settings a fit has no use for, given its others.

Flags and recipe keys that a user wrote are refused on these grounds. An estimator's parameters are
not, since a grid search mixes them; nor are a stored job's, which include every default.
"""

from collections.abc import Callable, Iterable

from boxnorm.errors import InputError
from boxnorm.settings.fields import AUTO
from boxnorm.settings.shared import UNSET, FitSettings, norms

# For these, "auto" is settled without validation.
NEVER_SEARCHED = ("cv", "clip", "loss")


def ignored(option: str, reason: str) -> InputError:
    return InputError(f"{option} would be ignored: {reason}; leave it out")


def refuse_unused(
    given: Iterable[str], reasons: dict[str, str], spelled: Callable[[str], str] = str
) -> None:
    """`reasons` says why each unused name is so. `spelled` writes a name as the user did."""
    unused = [name for name in given if name in reasons]
    if unused:
        raise ignored(spelled(unused[0]), reasons[unused[0]])


def unused_settings(settings: FitSettings, own: dict[str, str]) -> dict[str, str]:
    """Each setting that cannot change this fit, with the reason. `own` are the problem's."""
    shape = norms()[settings.norm].shape
    reasons = {
        name: f"the {settings.norm} norm has no setting {name}"
        for name in UNSET
        if name not in shape
    }
    if settings.values().get("loss") != "huber":
        reasons["delta"] = "it belongs to Huber's loss"
    reasons |= own
    searches = any(
        value == AUTO or isinstance(value, list)
        for name, value in settings.values().items()
        if name not in reasons and name not in NEVER_SEARCHED
    )
    if not searches:
        reasons["cv"] = reasons["refit"] = "every setting is given, so nothing is searched"
    return reasons
