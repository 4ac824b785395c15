"""The words for the ways to split data."""

HELD_OUT = {
    "cell": "values at random",
    "row": "some of each row's values, at random",
    "position": "each row's last columns, or each task's last examples",
    "time": "the latest values",
    "latest": "each row's latest values",
    "new-rows": "whole rows",
    "new-cols": "whole columns",
}

BY_TIME = ("time", "latest")
BY_ID = ("new-rows", "new-cols")
IN_ORDER = ("position", *BY_TIME)  # what is held out comes after what trains
WITH_NEW_IDS = ("position", "time", *BY_ID)  # much of it has an id with no training cells
