"""A simulated choice study."""

import numpy as np
import pandas as pd

MEAN, SPREAD = np.array([1.0, -0.5, 0.0]), np.array([0.5, 1.0, 1.5])


def choices(people, questions, seed=0):
    """A table with sets of two to four lines, and each person's true part-worths."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(MEAN, SPREAD, (people, 3))
    sets = np.arange(people * questions).repeat(rng.integers(2, 5, people * questions))
    x = rng.normal(size=(len(sets), 3))
    utility = pd.Series(np.sum(x * truth[sets // questions], axis=1) + rng.gumbel(size=len(x)))
    chosen = 1 * (utility == utility.groupby(sets).transform("max"))
    table = pd.DataFrame(x, columns=list("abc"))
    return table.assign(person=sets // questions, question=sets % questions, chosen=chosen), truth
