"""Top lists from Gowalla and Yelp2018, beside iALS from `implicit` at its validated settings.

    python -m jobs.speed.clicks [--keep FOLDER]

iALS runs at the settings and the iterations that `jobs.accuracy.top_lists` has validated, which
`--keep` or BOXNORM_KEPT spares finding again. Our fixed settings are those of our search, at the
least rank whose validation NDCG is that of iALS. Our times start from a sparse matrix, as its do,
and end with one list, since our first list sets up the neighbours. Both have all the cores.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from boxnorm import Recommender
from jobs.accuracy.top_lists import peer_result
from jobs.click_sets import Clicks, click_set, lists_of
from jobs.harness import describe_machine, judge, timed
from jobs.peers import ials

SEARCHED = ("lam", "k", "a", "row_weighting", "col_weighting", "popularity")
RANKS = (16, 32, 64, 128)


def ready(clicks: Clicks, settings: dict) -> Recommender:
    model = Recommender(**settings).fit(clicks.train)
    model.recommend(0)
    return model


def race(name: str, folder: Path) -> bool:
    clicks = click_set(name)
    settings = peer_result("iALS", name, clicks, folder)[0]
    train, validation = ials.confidences(clicks.train, settings["weights"]), clicks.validation()
    theirs, peer = timed(ials.fitted, train, settings)
    target = clicks.scores(ials.lists_from(peer, train)).ndcg.mean()
    print(f"{name}: iALS {settings} takes {theirs:.1f} s to an NDCG of {target:.4f}")

    part = ials.confidences(validation.train, settings["weights"])
    lists = ials.lists_from(ials.fitted(part, settings), part)
    needed = validation.scores(lists, ials.VALIDATION_ROWS).ndcg.mean()
    ready(click_set("citeulike-a"), {})  # so that no time includes loading the compiled loops
    searching, model = timed(ready, clicks, {})
    for rank in RANKS:
        fixed = {one: getattr(model, f"{one}_") for one in SEARCHED} | {"rank": rank}
        lists = lists_of(ready(validation, fixed))
        if validation.scores(lists, ials.VALIDATION_ROWS).ndcg.mean() >= needed:
            break
    fitting, quick = timed(ready, clicks, fixed)
    reached = clicks.scores(lists_of(quick)).ndcg.mean()

    rows = np.arange(train.shape[0])
    all_rows = timed(model.recommend, None, 20)[0], timed(peer.recommend, rows, train, 20)[0]
    some = np.random.default_rng(0).choice(rows, 300).tolist()
    one_row = [
        np.median([timed(work, row)[0] for row in some])
        for work in (
            lambda row: model.recommend(row, 20),
            lambda row: peer.recommend(row, train[row], 20),
        )
    ]
    title = name.capitalize()
    fixed_fit = (
        f"{title}: iALS with {settings['factors']:,} factors takes {theirs:.1f} s to an NDCG@20 of "
        f"{target:.4f}. At fixed settings and rank {rank}, boxnorm reaches {reached:.4f} in "
        f"{fitting / theirs:.3f} of that time."
    )
    default_fit = f"{title}: a default fit, search included, takes {searching / theirs:.2f} of it."
    listing = (
        f"{title}: the top 20 for all rows take {all_rows[0]:.1f} s against iALS's "
        f"{all_rows[1]:.1f}, and one list {1e3 * one_row[0]:.2f} ms against {1e3 * one_row[1]:.2f}."
    )
    lists_are_quick = all_rows[0] <= all_rows[1] / 2 and one_row[0] <= one_row[1]
    return all(
        [
            judge(fixed_fit, reached >= target and fitting <= 0.015 * theirs, "at most 0.015"),
            judge(default_fit, searching <= 0.5 * theirs, "at most 0.5"),
            judge(
                listing,
                lists_are_quick,
                "half the time for all rows, and less for one",
            ),
        ]
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--keep", type=Path, default=os.environ.get("BOXNORM_KEPT"), metavar="FOLDER"
    )
    args = parser.parse_args()
    describe_machine()
    with TemporaryDirectory() as scratch:
        return all([race(name, args.keep or Path(scratch)) for name in ("gowalla", "yelp2018")])  # noqa: C419


if __name__ == "__main__":
    sys.exit(not main())
