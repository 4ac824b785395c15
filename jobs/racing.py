"""A race between boxnorm and another solver of matrix completion, with settings chosen blind.

Both sides' settings are chosen on a tenth of the training cells, by one search:

1. The peer's lowest validation RMSE is found. The goal is `NEAR` times that.
2. Each side takes the settings and iterations that reach the goal in the least CPU time.

The peer is then timed at its choice, on all the training cells, and its test RMSE is the mark. We
are timed at our choice too, or with as many more iterations as it takes to reach that mark. The two
take turns, and their medians count. The peer's search is long, so each script has its result
written in it, and `--search` repeats it. Ours is repeated in every run.
"""

import json
import os
import subprocess
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any, NamedTuple

import numpy as np

from boxnorm import ConvergenceWarning, MatrixCompletion
from jobs.harness import ONE_THREAD, PEERS, Split, judge, keep_curve, timed

NEAR = 1.005
THREADS = {1: "one thread", 2: "two threads"}

Options = dict[str, Any]


class Outcome(NamedTuple):
    seconds: float
    cpu_seconds: float
    rmse: float


Solver = Callable[[Options], Outcome]


class Space(NamedTuple):
    """The values that a search may give each setting. `effort` names the one for iterations."""

    values: dict[str, Sequence[Any]]
    effort: str

    def middle(self) -> Options:
        return {name: values[len(values) // 2] for name, values in self.values.items()}

    def ladder(self, options: Options) -> list[Options]:
        return [options | {self.effort: value} for value in self.values[self.effort]]


class Choice(NamedTuple):
    """What a peer's search found: its options, and their validation RMSE."""

    options: Options
    rmse: float


class Peer(NamedTuple):
    name: str
    script: str
    spaces: Sequence[Space]  # more than one where a switch changes the other settings' scales
    least_ratio: float  # our target


OURS = Space(
    {
        "rank": (4, 6, 8, 10, 12, 14, 16, 22, 30),
        "lam": (3, 4, 5.5, 7, 9, 11, 14, 18, 23),
        "pattern": (0, 3, 7, 15, 31),
        "strength": (0.01, 0.03, 0.1),
        "work": ((1, 1), (1, 2), (1, 3), (1, 4), (1, 6), (2, 4), (2, 6), (3, 6)),  # rounds, sweeps
    },
    effort="work",
)


def our_solver(split: Split, threads: int) -> Solver:
    """Times a whole `fit` from raw ids."""

    def solve(options: Options) -> Outcome:
        settings = {name: options[name] for name in ("rank", "lam", "pattern")}
        settings["max_iter"], settings["refine"] = options["work"]
        if options["pattern"]:
            settings |= {f"{side}_pattern_strength": options["strength"] for side in ("row", "col")}
        model, began = MatrixCompletion(norm="trace", **settings, n_jobs=threads), process_time()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds, _ = timed(model.fit, split.pairs, split.values)
        cpu_seconds = process_time() - began
        misses = model.predict(split.test_pairs) - split.test_values
        return Outcome(seconds, cpu_seconds, float(np.sqrt(np.mean(misses**2))))

    return solve


@contextmanager
def peer_solver(peer: Peer, python: str, split: Split, threads: int) -> Iterator[Solver]:
    """A process that stays up between fits. jobs/peers/requests_loop.py is its side of this."""
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "split.npz"), **split._asdict())
        command = list(map(str, [python, PEERS / peer.script, file, threads]))
        env = os.environ | dict.fromkeys(ONE_THREAD, str(threads))
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=env, **pipes) as process:

            def solve(options: Options) -> Outcome:
                print(json.dumps(options), file=process.stdin, flush=True)
                if not (reply := process.stdout.readline()):
                    raise RuntimeError(f"{peer.name} stopped at {options}")
                return Outcome(*map(float, reply.split()))

            yield solve


def remembering(solve: Solver) -> Solver:
    known = cache(lambda items: solve(dict(items)))
    return lambda options: known(tuple(sorted(options.items())))


def descend(cost: Callable[[Options], float], start: Options, values: dict[str, Any]) -> Options:
    """Move one setting at a time to its next value, for as long as that lowers the cost."""
    best, before = start, None
    while best != before:
        before = best
        for name, allowed in values.items():
            for step in (-1, 1):
                while 0 <= (at := allowed.index(best[name]) + step) < len(allowed):
                    if not cost(near := best | {name: allowed[at]}) < cost(best):
                        break
                    best = near
    return best


def most_accurate(solve: Solver, space: Space) -> Options:
    return descend(lambda options: round(solve(options).rmse, 4), space.middle(), space.values)


def quickest(solve: Solver, space: Space, start: Options, goal: float) -> Options:
    """The options that reach the goal soonest or, if none is found that does, come nearest."""

    record = np.inf  # the least time so far, beyond which no more iterations are tried

    def sufficient(options: Options) -> Options:
        ladder = space.ladder(options)
        at = ladder.index(options)
        while at > 0 and solve(ladder[at]).rmse <= goal and solve(ladder[at - 1]).rmse <= goal:
            at -= 1
        while at + 1 < len(ladder) and solve(ladder[at]).rmse > goal:
            if solve(ladder[at]).cpu_seconds > record:
                break
            at += 1
        return ladder[at]

    def cost(options: Options) -> float:
        nonlocal record
        outcome = solve(sufficient(options))
        if outcome.rmse > goal:
            return 1e9 * outcome.rmse
        record = min(record, outcome.cpu_seconds)
        return outcome.cpu_seconds

    others = {name: values for name, values in space.values.items() if name != space.effort}
    return sufficient(descend(cost, sufficient(start), others))


def soonest(solve: Solver, candidates: Sequence[Options], goal: float) -> Options:
    return min(candidates, key=lambda x: (max(solve(x).rmse, goal), solve(x).cpu_seconds))


def search(peer: Peer, python: str, validation: Split) -> Choice:
    with peer_solver(peer, python, validation, threads=1) as fit:

        def logged(options: Options) -> Outcome:
            outcome = fit(options)
            print(f"{options}: {outcome.cpu_seconds:.2f} s, RMSE {outcome.rmse:.5f}", flush=True)
            return outcome

        solve = remembering(logged)
        starts = [most_accurate(solve, space) for space in peer.spaces]
        errors = [solve(start).rmse for start in starts]
        goal = NEAR * min(errors)
        solve = remembering(logged)  # afresh, since Java's first runs are slow
        found = [
            quickest(solve, space, start, goal)
            for space, start, error in zip(peer.spaces, starts, errors, strict=True)
            if error <= goal
        ]
        best = soonest(solve, found, goal)
        choice = Choice(best, round(solve(best).rmse, 5))
    print(f"{peer.name}'s goal is {goal:.5f}, and its search ends at {choice}")
    return choice


def our_choice(validation: Split, goal: float) -> Options:
    """From two starts, since the pattern features are either worth their cost or not."""
    fit = our_solver(validation, threads=1)
    fit(OURS.middle())  # which may compile the loops
    solve = remembering(fit)
    starts = OURS.middle(), OURS.middle() | {"pattern": 0}
    found = [quickest(solve, OURS, start, goal) for start in starts]
    best = soonest(solve, found, goal)
    print(f"boxnorm's search ends at {best}, with a validation RMSE of {solve(best).rmse:.5f}")
    return best


def median_outcome(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome(*np.median(outcomes, axis=0).tolist())


def race(
    data: str,
    split: Split,
    peer: Peer,
    python: str,
    choices: tuple[Options, Options],
    threads: int = 2,
    turns: int = 5,
    plotted: bool = True,
) -> bool:
    """`choices` has the peer's options and ours."""
    their_options, our_options = choices
    solve, ladder = our_solver(split, threads), OURS.ladder(our_options)
    rungs, theirs, ours = ladder[ladder.index(our_options) :], [], []
    with peer_solver(peer, python, split, threads) as peer_solve:
        if plotted:  # which also warms the peer up
            shorter = peer.spaces[0].ladder(their_options)
            curve = [peer_solve(options) for options in shorter[: shorter.index(their_options)]]
        for _ in range(turns):
            theirs.append(peer_solve(their_options))
            ours += [solve(our_options) for _ in range(3)]
    mark, reached = median_outcome(theirs), median_outcome(ours)
    for options in rungs[1:]:
        if reached.rmse > mark.rmse:
            reached = median_outcome([solve(options) for _ in range(5)])
    if plotted:
        own = [median_outcome([solve(options) for _ in range(3)]) for options in ladder]
        for name, outcomes in ((peer.name, [*curve, mark]), ("boxnorm", own)):
            runs = [(outcome.seconds, outcome.rmse) for outcome in outcomes]
            keep_curve(f"{data}, {THREADS[threads]}", "test RMSE", name, runs)

    print(f"{peer.name}: {mark}\nboxnorm: {reached}")
    ratio, is_matched = mark.seconds / reached.seconds, reached.rmse <= mark.rmse
    claim = (
        f"{data}, {THREADS[threads]}: {peer.name} takes {mark.seconds:.3g} s to a test RMSE of "
        f"{mark.rmse:.4f}. boxnorm takes {reached.seconds:.3g} s to {reached.rmse:.4f}, "
    )
    claim += (
        f"and is {ratio:.1f} times as fast."
        if is_matched
        else "and does not get there at the settings that were chosen."
    )
    met = is_matched and ratio >= peer.least_ratio
    return judge(claim, met, f"at least {peer.least_ratio} times, at no higher an RMSE")
