"""Rubin's rules, which join the analyses of several completed tables."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from boxnorm.errors import InputError
from boxnorm.metrics.intervals import check_level


def pool(
    estimates: ArrayLike, variances: ArrayLike, level: float = 0.95, df: float | None = None
) -> pd.DataFrame:
    """Join the results of one analysis on each of m tables from `Imputer.sample`.

    With W the mean of the variances and B the variance of the estimates, the pooled estimate is
    their mean, and its variance is W + (1 + 1/m) B. The degrees of freedom are those of Barnard and
    Rubin (1999).

    Parameters
    ----------
    estimates : (m,) or (m, parameters)
        Each table's estimates. Series, or a frame's columns, name the parameters.
    variances : the same shape
        Their squared standard errors.
    level : float
        Of the confidence interval.
    df : float, optional
        The analysis's degrees of freedom on a table with no holes, such as rows less parameters.
        None stands for very many.

    Returns
    -------
    DataFrame
        For each parameter: its `estimate`, `std_error`, `df`, the interval from `low` to `high`,
        the `p_value` of a test for zero, and the share of `missing_information`.
    """
    check_level(level)
    if df is not None and not df > 0:
        raise InputError(f"df must be a number above 0; got {df}")
    try:
        values, squares = (pd.DataFrame(x).astype(float) for x in (estimates, variances))
    except (TypeError, ValueError):
        raise InputError(
            "estimates and variances must hold a row of numbers for each table"
        ) from None
    if values.shape != squares.shape or len(values) < 2:
        raise InputError(
            "pooling takes estimates and variances of one shape, from two tables or more; "
            f"got {values.shape} and {squares.shape}"
        )
    if values.columns.is_unique and set(values) == set(squares):
        squares = squares[values.columns]
    q, u, m = values.to_numpy(), squares.to_numpy(), len(values)
    if not (np.isfinite(q).all() and np.isfinite(u).all() and (u > 0).all()):
        raise InputError("estimates must be finite, and variances finite and above 0")
    between = (1 + 1 / m) * q.var(axis=0, ddof=1)
    total = u.mean(axis=0) + between
    share = between / total
    inverse_df = share**2 / (m - 1)
    if df is not None and np.isfinite(df):
        inverse_df += (df + 3) / ((df + 1) * df * (1 - share))
    with np.errstate(divide="ignore"):
        freedom = 1 / inverse_df
    mean, error = q.mean(axis=0), np.sqrt(total)
    margin = stats.t.ppf((1 + level) / 2, freedom) * error
    pooled = {
        "estimate": mean,
        "std_error": error,
        "df": freedom,
        "low": mean - margin,
        "high": mean + margin,
        "p_value": 2 * stats.t.sf(np.abs(mean) / error, freedom),
        "missing_information": share + (1 - share) * 2 / (freedom + 3),
    }
    return pd.DataFrame(pooled, values.columns)
