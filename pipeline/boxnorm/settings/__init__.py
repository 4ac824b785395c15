"""Every setting, defined once for flags, recipes and estimators. Quick to import, for `--help`."""

from boxnorm.settings.clicks import ClickSettings
from boxnorm.settings.completion import CompletionSettings
from boxnorm.settings.fields import AUTO, Settings
from boxnorm.settings.layout import Layout
from boxnorm.settings.shared import FitSettings
from boxnorm.settings.supervised import TaskSettings

__all__ = [
    "AUTO",
    "PROBLEMS",
    "ClickSettings",
    "CompletionSettings",
    "FitSettings",
    "Layout",
    "Settings",
    "TaskSettings",
]

# The settings of each problem that `fit` and recipes pose, by its name in the registry.
PROBLEMS: dict[str, type[FitSettings]] = {
    kind.problem: kind for kind in (CompletionSettings, ClickSettings, TaskSettings)
}
