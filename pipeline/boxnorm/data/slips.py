"""Ids and values that may be slips. They are pointed out, and never changed."""

import logging

import numpy as np
import pyarrow.compute as pc

from boxnorm.data.cells import Floats
from boxnorm.data.ids import IdMap

log = logging.getLogger("boxnorm")

MAX_IDS = 1_000_000  # more than these were not typed, nor kept in a spreadsheet
NINES = [10**digits - 1 for digits in range(2, 10)]


def warn_of_doubles(ids: IdMap, what: str) -> None:
    if len(ids) > MAX_IDS or ids.numbers is not None:
        return
    if rounded := ids.text.filter(pc.match_substring_regex(ids.text, r"^\d[.,]\d+E\+\d\d$")):
        log.warning(f"{what} such as {rounded[0].as_py()!r} may have lost digits in a spreadsheet")
    folded = pc.utf8_lower(pc.utf8_normalize(ids.text, "NFKC"))
    codes = pc.replace_substring_regex(folded, r"\.0?$", "").dictionary_encode().indices.to_numpy()
    if (counts := np.bincount(codes)).max(initial=0) > 1:
        one, other = ids.text.filter(codes == counts.argmax())[:2].to_pylist()
        log.warning(
            f"{counts[counts > 1].sum():,} {what} differ from another only as {one!r} and "
            f"{other!r} do, in letter case, Unicode form or a final point; they stay apart"
        )


def likely_mark(values: Floats) -> float | None:
    """A value such as 99 or -999 that lies far from all the others."""
    for end in (np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)):
        if abs(end) in NINES:
            rest = values[(values != end) & ~np.isnan(values)]
            if len(rest) >= 5 and np.abs(rest - end).min() > 2 * np.ptp(rest) > 0:
                return float(end)
    return None
