"""100 million planted clicks, fitted with defaults on two Dask workers, beside iALS for as long.

    python -m jobs.reach.clicks [--scale 1]

Each of 2 million rows draws its clicks from three of 100 topics. A topic has its own power law over
a random tenth of the 200,000 columns, and the rows' counts follow one too. The first rows' test
clicks are drawn in the same way. The store is made in BOXNORM_SCRATCH, and kept.

iALS has 128 factors, more than there are topics. Its alpha and ridge are tuned on a problem of a
twentieth the size, at no charge. It then iterates until our fit's time is up.
"""

import argparse
import multiprocessing
import sys
from functools import cache
from time import perf_counter

import numpy as np
import scipy.sparse

from boxnorm import Recommender, local_cluster
from boxnorm.data.cells import Cells
from boxnorm.storage.store import ingest
from jobs.click_sets import Clicks, Matrix, climb, lists_of
from jobs.harness import describe_machine, judge, timed
from jobs.large_stores import FOLDER, peak_memory
from jobs.peers import ials

ROWS, COLS, CLICKS, TOPICS = 2_000_000, 200_000, 100_000_000, 100
TEST_ROWS, TEST_CLICKS, CHUNK = 5000, 10, 100_000


def planted(scale: float) -> Clicks:
    rng, height, width = np.random.default_rng(0), int(ROWS * scale), int(COLS * scale)
    orders = np.array([rng.permutation(width)[: width // 10] for _ in range(TOPICS)], np.int32)
    tastes = (TOPICS * rng.random((height, 3)) ** 1.5).astype(np.int32)
    sizes = np.minimum(rng.pareto(2.5, height) + 0.2, 50)
    sizes = np.ceil(sizes * (1.05 * CLICKS * scale / sizes.sum())).astype(int)  # some will repeat

    def drawn(first: int, counts: np.ndarray) -> Matrix:
        rows = np.repeat(np.arange(len(counts)), counts)
        topics = tastes[first + rows, rng.integers(3, size=len(rows))]
        places = 20 * (1 + orders.shape[1] / 20) ** rng.random(len(rows)) - 20
        cells = rows, orders[topics, places.astype(int)]
        return Matrix((np.ones(len(rows), bool), cells), (len(counts), width))

    parts = [drawn(first, sizes[first : first + CHUNK]) for first in range(0, height, CHUNK)]
    train = scipy.sparse.vstack(parts, "csr")
    test = drawn(0, np.full(TEST_ROWS, TEST_CLICKS)) > train[:TEST_ROWS]
    return Clicks(train.astype(np.float32), test.astype(np.float32))


def prepared(scale: float) -> tuple[str, Matrix]:
    """The store, and the test clicks."""
    path, test = FOLDER / f"clicks-{scale:g}.zarr", FOLDER / f"clicks-{scale:g}-test.npz"
    if not test.exists():
        clicks = planted(scale)
        ingest(Cells.from_sparse(clicks.train), path, None)
        scipy.sparse.save_npz(test, clicks.test)
    return str(path), scipy.sparse.load_npz(test)


def peer_ndcg(scale: float, seconds: float) -> tuple[float, int]:
    """The best NDCG of iALS within the time, and its number of iterations."""
    small, fixed = planted(scale / 20), {"factors": 128, "iterations": 4}

    @cache
    def trial(**settings: float) -> float:
        model = ials.fitted(small.train, fixed | settings)
        return small.scores(ials.lists_from(model, small.train)).ndcg.mean()

    groups = [("regularization",), ("alpha", "regularization")]
    best = climb(lambda own: trial(**own), {"alpha": 64.0, "regularization": 1024.0}, groups, 4)
    print(f"iALS: {best}")
    clicks, model, ndcgs, spent = planted(scale), None, [], 0.0
    while spent < seconds:
        began = perf_counter()
        model = ials.fitted(clicks.train, fixed | best | {"iterations": 2}, model)
        spent += perf_counter() - began
        ndcgs.append(clicks.scores(ials.lists_from(model, clicks.train)).ndcg.mean())
        print(f"iALS: {ndcgs[-1]:.4f} after {spent:.0f} s", flush=True)
    return max(ndcgs), 2 * len(ndcgs)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="Of the rows, columns and clicks.")
    args = parser.parse_args()
    describe_machine()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        store, test = pool.apply(prepared, (args.scale,))
    with local_cluster(2, "5GB") as client, peak_memory() as peaks:
        seconds, model = timed(Recommender(client=client, verbose=True).fit, store)
    ndcg = Clicks(test, test).scores(lists_of(model)).ndcg.mean()
    print(
        f"{model.n_cells_:,} clicks: NDCG {ndcg:.4f} in {seconds:.0f} s; peaks in GB: {peaks}",
        flush=True,
    )
    del model
    theirs, iterations = peer_ndcg(args.scale, seconds)
    return all(
        [
            judge(f"{seconds / 60:.1f} minutes (at most 7)", seconds <= 420),
            judge(f"all processes peak at {peaks['all']:.1f} GB (under 10)", peaks["all"] < 10),
            judge(
                f"NDCG {ndcg:.4f}, for {theirs:.4f} in {iterations} iterations of iALS",
                ndcg >= theirs,
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
