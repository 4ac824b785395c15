"""Default fits to hard synthetic problems, beside simple baselines.

    python -m jobs.accuracy.hard_problems [PATTERN]    all families, or those whose name matches

Averaged over five seeds, no family's test error may be more than 10% above its best baseline's.
Every certificate must hold against a dense computation. Fits that stop unconverged are counted.
"""

import logging
import re
import sys

import pandas as pd

from jobs.accuracy import hard_completions, hard_supervised
from jobs.harness import judge

SEEDS = range(5)
MARGIN = 1.05


def main(pattern: str = "") -> bool:
    logging.disable(logging.WARNING)
    families = hard_completions.FAMILIES | hard_supervised.FAMILIES
    ratios, failures, unconverged = {}, 0, 0
    for name in filter(re.compile(pattern).search, families):
        errors, holds = zip(*map(families[name], SEEDS), strict=True)
        means = pd.DataFrame(errors).mean()
        baselines = means.drop("boxnorm")
        ratios[name] = means["boxnorm"] / baselines.min()
        failures += holds.count(False)
        unconverged += holds.count(None)
        remark = "; a certificate fails" if False in holds else ""
        print(f"{ratios[name]:6.3f} of {baselines.idxmin():33}{name}{remark}", flush=True)
    worst, fits = max(ratios, key=ratios.__getitem__), len(ratios) * len(SEEDS)
    claim = f"the worst of {len(ratios)} families, {worst}, has {ratios[worst]:.3f} of its baseline"
    print(f"{unconverged} of {fits} fits warn that they did not converge")
    return all(
        [
            judge(f"{claim} (at most {MARGIN})", ratios[worst] <= MARGIN),
            judge(f"{failures} of {fits} fits fail the dense check", not failures),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
