"""Lazy answers for Dask frames."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import dask
import pandas as pd


def map_partitions(name: str, function: Callable[..., Any], frame: Any, shared: object) -> Any:
    """function(partition, shared), which is a Series or a frame with the partition's index.

    `shared` is one node of the graph, so it travels to each worker once. The function is called
    at once on the frame's empty sample, which checks the columns and gives the answer's types.
    """
    sample: pd.Series | pd.DataFrame = function(frame._meta, shared)
    node = dask.delayed(shared, name=f"boxnorm-model-{uuid4().hex}", traverse=False)
    return frame.map_partitions(function, node, meta=sample, token=f"boxnorm-{name}")
