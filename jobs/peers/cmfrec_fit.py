"""cmfrec's ALS, timed from arrays to a fitted model. See requests_loop.py for the usage.

It is given its quickest input, a COO matrix, and is spared what only serves new rows.
"""

import numpy as np
from cmfrec import CMF
from requests_loop import answer, split, threads, timing
from scipy.sparse import coo_matrix

pairs, values = split["pairs"], split["values"]


def fit_and_predict(w_implicit: float, **options: float) -> np.ndarray:
    model = CMF(
        **options,
        **({"add_implicit_features": True, "w_implicit": w_implicit} if w_implicit else {}),
        use_float=True,
        finalize_chol=False,
        precompute_for_predictions=False,
        nthreads=threads,
        verbose=False,
    )
    with timing():
        model.fit(coo_matrix((values, pairs.T)))
    return np.nan_to_num(model.predict(*split["test_pairs"].T), nan=values.mean())


answer(fit_and_predict)
