"""cmfrec's ALS. Usage: python cmfrec_fit.py SPLIT.npz RUNS THREADS

RUNS is a JSON list of options. For each, prints the seconds from arrays to a fitted model, and the
test RMSE. It is given its quickest input, a COO matrix, and is spared what only serves new rows.
"""

import json
import sys
from time import perf_counter

import numpy as np
from cmfrec import CMF
from scipy.sparse import coo_matrix

split = dict(np.load(sys.argv[1]))
pairs, values = split["pairs"], split["values"]
for options in json.loads(sys.argv[2]):
    model = CMF(
        **options,
        use_float=True,
        finalize_chol=False,
        precompute_for_predictions=False,
        nthreads=int(sys.argv[3]),
        verbose=False,
    )
    began = perf_counter()
    model.fit(coo_matrix((values, pairs.T)))
    seconds = perf_counter() - began
    predicted = np.nan_to_num(model.predict(*split["test_pairs"].T), nan=values.mean())
    misses = predicted.clip(values.min(), values.max()) - split["test_values"]
    print(seconds, np.sqrt(np.mean(misses**2)), flush=True)
