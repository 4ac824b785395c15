"""miceforest as its README sets it up. Usage: python miceforest_fill.py HOLED.csv FILLED.csv

Mean matching is off, as its README advises for the most accurate single fill. Prints the CPU
seconds of the fill.
"""

import sys
import warnings
from time import process_time

import miceforest
import pandas as pd

warnings.simplefilter("ignore")
table = pd.read_csv(sys.argv[1])
table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
began = process_time()
kernel = miceforest.ImputationKernel(table, mean_match_candidates=0, random_state=0)
kernel.mice(3, num_threads=1)
filled = kernel.complete_data()
print(process_time() - began)
filled.to_csv(sys.argv[2], index=False)
