"""Every setting, defined once for flags, recipes and estimators. Quick to import, for `--help`."""

from boxnorm.settings.clicks import ClickSettings
from boxnorm.settings.completion import CompletionSettings
from boxnorm.settings.fields import AUTO, Settings
from boxnorm.settings.layout import Layout
from boxnorm.settings.shared import FitSettings
from boxnorm.settings.supervised import TaskSettings

__all__ = [
    "AUTO",
    "ClickSettings",
    "CompletionSettings",
    "FitSettings",
    "Layout",
    "Settings",
    "TaskSettings",
    "settings_for",
]


def settings_for(has_tasks: bool) -> type[FitSettings]:
    """The settings of a fit to examples of tasks, or else to cells."""
    return TaskSettings if has_tasks else CompletionSettings
