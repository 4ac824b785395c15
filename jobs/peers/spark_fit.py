"""Spark's ALS, in local mode. See requests_loop.py for the usage.

It has no offsets of its own. With `centered` they are taken out of the ratings, and added back to
its predictions. It is timed from a cached DataFrame to a fitted model. Finding the offsets,
starting Java, warming it up and handing it the arrays are not timed.
"""

import os
import warnings
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from requests_loop import answer, offsets, split, threads, timing

rows, cols = split["test_pairs"].T
BLOCKS = {"numUserBlocks": threads, "numItemBlocks": threads, "seed": 0}


def factor(frame, height):
    """An id with no training cells gets NaN."""
    found = frame.toPandas()
    matrix = np.full((max(height, found.id.max() + 1), len(found.features[0])), np.nan, np.float32)
    matrix[found.id] = np.stack(found.features)
    return matrix


@cache
def prepared(centered: bool):
    """The ratings as a cached DataFrame, and what to add to the predictions."""
    taken, added = offsets() if centered else (0, 0)
    file = str(Path(folder, f"{centered}.parquet"))
    table = pd.DataFrame(split["pairs"].astype(np.int32), columns=["user", "item"])
    table.assign(rating=(split["values"] - taken).astype(np.float32)).to_parquet(file)
    cells = spark.read.parquet(file).repartition(threads).cache()
    cells.count()
    few = cells.limit(200_000).cache()
    for _ in range(3):
        ALS(maxIter=8, **BLOCKS).fit(few)
    return cells, added


def fit_and_predict(centered: bool, **options: float) -> np.ndarray:
    cells, added = prepared(centered)
    with timing():
        model = ALS(**options, **BLOCKS, checkpointInterval=15).fit(cells)
    left = factor(model.userFactors, rows.max() + 1)[rows]
    right = factor(model.itemFactors, cols.max() + 1)[cols]
    unknown = 0 if centered else split["values"].mean()
    return added + np.nan_to_num(np.einsum("ij,ij->i", left, right), nan=unknown)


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
    answer(fit_and_predict)
    spark.stop()
