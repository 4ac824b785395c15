"""Default top lists on five logs of clicks, beside iALS and EASE.

    python -m jobs.accuracy.top_lists [NAME...] [--keep FOLDER] [--norms]

The peers are tuned on the validation cells of our default fit, and then fitted to all the training
cells. That takes about half an hour. `--keep` stores their settings and results, for a later run
and for `jobs.speed.clicks`. `--norms` compares our norms in place of the peers.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from boxnorm import Recommender
from jobs.click_sets import NAMES, Clicks, click_set, lists_of, most_popular
from jobs.harness import describe_machine, judge, timed
from jobs.peers import ease, ials

NORMS = {
    "box": {},
    "ridge alone": {"norm": "frobenius"},
    "a = 0, rank 128": {"norm": "k-support", "rank": 128},
    "a = 0, rank 1,024": {"norm": "k-support", "rank": 1024},
}


def peer_result(peer: str, name: str, clicks: Clicks, folder: Path) -> tuple[dict, pd.DataFrame]:
    """Its validated settings, and each test row's NDCG and recall."""
    path = folder / f"{name}-{peer}.json"
    if not path.exists():
        if peer == "EASE":
            settings = ease.tuned(clicks.validation())
            lists = ease.fitted(clicks.train, settings)
        else:
            settings = ials.tuned(clicks.validation())
            train = ials.confidences(clicks.train, settings["weights"])
            lists = ials.lists_from(ials.fitted(train, settings), train)
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([settings, clicks.scores(lists).to_dict("list")]))
    settings, scores = json.loads(path.read_text())
    return settings, pd.DataFrame(scores)


def show(label: str, scores: pd.DataFrame, note: object = "") -> None:
    print(f"{label:20}NDCG {scores.ndcg.mean():.4f}, recall {scores.recall.mean():.4f}  {note}")


def ours(label: str, clicks: Clicks, settings: dict) -> pd.DataFrame:
    seconds, model = timed(Recommender(**settings).fit, clicks.train)
    scores = clicks.scores(lists_of(model))
    names = "rank", "k", "a", "row_weighting", "col_weighting", "popularity", "count_power"
    chosen = (f"{name} {getattr(model, f'{name}_') or 0:.3g}" for name in names)
    show(label, scores, f"{seconds:.1f} s; {', '.join(chosen)}")
    return scores


def race(name: str, clicks: Clicks, folder: Path) -> tuple[float, bool]:
    """Our gain over the better peer, and whether the set's own targets are met."""
    show("popular", clicks.scores(most_popular(clicks.train)))
    peers = []
    for peer in ("iALS", "EASE"):
        settings, scores = peer_result(peer, name, clicks, folder)
        show(peer, scores, settings)
        peers.append(scores.ndcg)
    own, best = ours("boxnorm", clicks, {}).ndcg, max(peers, key=np.mean)
    gain, error = own.mean() / best.mean() - 1, (own - best).sem() / best.mean()
    met = judge(f"{name}: {gain:+.1%} +- {error:.1%} over the better peer", gain >= -error)
    if name == "yelp2018":
        met &= judge(f"{name}: NDCG {own.mean():.4f} (at least 0.059)", own.mean() >= 0.059)
    return gain, met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--norms", action="store_true")
    args = parser.parse_args()
    describe_machine()
    results = []
    with TemporaryDirectory() as scratch:
        for name in args.names:
            print(f"\n{name}", flush=True)
            clicks = click_set(name)
            if args.norms:
                for label, settings in NORMS.items():
                    ours(label, clicks, settings)
            else:
                results.append(race(name, clicks, args.keep or Path(scratch)))
    if len(results) < len(NAMES):
        return all(met for _, met in results)
    gains, met = zip(*results, strict=True)
    claim = f"{np.mean(gains):+.1%} over the better peer, on average (at least 3%)"
    return judge(claim, np.mean(gains) >= 0.03) and all(met)


if __name__ == "__main__":
    sys.exit(not main())
