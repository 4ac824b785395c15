"""What is asked of the models that came with format 3: once before they are saved, and then by
the tests. Each has a table in the sample, named after it."""

import numpy as np


def of_a_study(model, table):
    worths = model.part_worths(by_task=True).to_numpy().ravel()
    return np.append(model.predict_proba(table), worths)


def of_an_imputer(model, table):
    low, high = (end.x for end in model.intervals(table))
    filled = model.transform(table)
    numbers = np.concatenate([filled.x, filled.y, low, high])
    return np.append(numbers, model.probabilities(table, "kind")) if "kind" in table else numbers


QUESTIONS = {
    "choices": of_a_study,
    "classes": lambda model, table: model.predict_proba(table, "shop"),
    "filled-features": lambda model, table: model.predict(table, "shop"),
    "mixed-imputer": of_an_imputer,
    "timed-imputer": of_an_imputer,
    "intervals": lambda model, table: model.predict_interval(table, 0.8),
    "parts": lambda model, table: model.predict(table),
    "from-array": lambda model, table: model.predict(table),
}
