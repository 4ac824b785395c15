"""Spark's ALS, in local mode. Usage: python spark_fit.py SPLIT.npz RUNS THREADS

RUNS is a JSON list of options. For each, prints the seconds from a cached DataFrame to a fitted
model, and the test RMSE. Starting Java, warming it up and handing it the arrays are not timed.
"""

import json
import os
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

split, threads = dict(np.load(sys.argv[1])), int(sys.argv[3])
values, (rows, cols) = split["values"], split["test_pairs"].T


def factor(frame, height):
    """An id with no training cells gets NaN."""
    found = frame.toPandas()
    matrix = np.full((max(height, found.id.max() + 1), len(found.features[0])), np.nan, np.float32)
    matrix[found.id] = np.stack(found.features)
    return matrix


warnings.simplefilter("ignore", FutureWarning)
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
with TemporaryDirectory() as folder:
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.local.dir": folder,
        "spark.log.level": "ERROR",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master(f"local[{threads}]").config(map=settings).getOrCreate()
    spark.sparkContext.setCheckpointDir(folder)  # or long runs overflow the stack
    file = str(Path(folder, "cells.parquet"))
    table = pd.DataFrame(split["pairs"].astype(np.int32), columns=["user", "item"])
    table.assign(rating=values.astype(np.float32)).to_parquet(file)
    cells = spark.read.parquet(file).repartition(threads).cache()
    cells.count()
    blocks = {"numUserBlocks": threads, "numItemBlocks": threads, "seed": 0}
    ALS(maxIter=2, **blocks).fit(cells.limit(200_000))

    for options in json.loads(sys.argv[2]):
        began = perf_counter()
        model = ALS(**options, **blocks).fit(cells)
        seconds = perf_counter() - began
        left = factor(model.userFactors, rows.max() + 1)[rows]
        right = factor(model.itemFactors, cols.max() + 1)[cols]
        predicted = np.nan_to_num(np.einsum("ij,ij->i", left, right), nan=values.mean())
        misses = predicted.clip(values.min(), values.max()) - split["test_values"]
        print(seconds, np.sqrt(np.mean(misses**2)), flush=True)
    spark.stop()
